"""An export's orders with their records. Every output reads its costs from here, so that all of them agree."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from edge_service.inputs.term_lists import Term
from edge_service.serving.results import BY_NEAREST_PART
from ops_cli.asked_model import AskedModel
from ops_cli.output import progress_bar, say
from ops_cli.records.costs import ZERO, shares
from ops_cli.records.linking import NOTHING, Record, records_of
from ops_cli.records.orders import Export, Order
from protofed.errors import WrongState
from protofed.job.roles import Roles
from protofed.names import printable

Key = TypeVar("Key", bound=Hashable)

_CHUNK = 256  # texts
_PAUSE = 2  # seconds between lines of progress


@dataclass(slots=True)
class Tally:
    orders: int = 0
    cost: Decimal = ZERO
    """The shares of its records, and not the whole cost of its orders."""


@dataclass(frozen=True)
class Findings:
    export: Export
    records: Mapping[str, Sequence[Record]]
    """Those of each text. Empty if nothing was found in it."""
    model: str
    """Its job and its version."""
    links_by: str
    """As in `Extraction`. Even a model that has links leaves some faults and actions to the nearest part."""

    def __iter__(self) -> Iterator[tuple[Order, list[tuple[Record, Decimal | None]]]]:
        """Each order with its records and their shares of its cost. One with nothing found has the record NOTHING.

        The faults bear it: in "pump leaks, replace seal", all of it is what the leak has cost. Without a fault the
        actions do, and without either the parts.
        """
        for order in self.export.orders:
            records = self.records[order.text] or [NOTHING]
            if order.cost is None:
                yield order, [(record, None) for record in records]
                continue
            ranks = [2 if record.fault else bool(record.action) for record in records]
            highest = max(ranks)
            own = shares(order.cost, [rank == highest for rank in ranks])
            yield order, list(zip(records, own, strict=True))

    @property
    def title(self) -> str:
        """The export's name. A file that is passed on is not to tell where its author keeps things."""
        return printable(Path(self.export.source).name)

    @cached_property
    def with_nothing(self) -> list[Order]:
        return [order for order in self.export.orders if not self.records[order.text]]

    @cached_property
    def count(self) -> int:
        return sum(len(self.records[order.text]) for order in self.export.orders)

    @cached_property
    def by_nearest_part(self) -> int:
        """How many of the records that rule has linked."""
        records = (record for order in self.export.orders for record in self.records[order.text])
        return sum(record.linked_by == BY_NEAREST_PART for record in records)

    def tally(self, keys: Callable[[Order, Record], Iterable[Key]]) -> dict[Key, Tally]:
        """Count each record under its `keys`. An order counts once for a key, however many of its records have it."""
        tallies = defaultdict[Key, Tally](Tally)
        for order, shared in self:
            counted = set()
            for record, share in shared:
                for key in dict.fromkeys(keys(order, record)):
                    tallies[key].orders += key not in counted
                    tallies[key].cost += share or 0
                    counted.add(key)
        return dict(tallies)


def find_records(export: Export, asked: AskedModel, listed: Sequence[Term], roles: Roles) -> Findings:
    """Ask the model once for each distinct text. Only the records are kept of its answers, which take more memory."""
    records: dict[str, Sequence[Record]] = dict.fromkeys((order.text for order in export.orders), ())
    texts = list(filter(str.strip, records))
    model = links_by = ""
    with _progress(len(texts)) as done:
        extract = asked.extract_among([order.text for order in export.orders], listed)
        for start in range(0, len(texts), _CHUNK):
            chunk = texts[start : start + _CHUNK]
            for text, found in zip(chunk, extract(chunk), strict=True):
                if not found.links_by:
                    raise WrongState("the edge is too old to give links and terms: upgrade it, or export the model")
                records[text] = records_of(found, roles)
                model, links_by = f"{found.job} v{found.version}", found.links_by
            done(start + len(chunk))
    return Findings(export, records, model, links_by)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal. Elsewhere a line for each tenth, unless they come quickly."""
    last, tenths = time.monotonic(), 0
    say(f"finding parts, faults and actions in {total:,} distinct texts")
    with progress_bar() as bar:
        task = bar.add_task("loading the model", total=total)

        def done(count: int) -> None:
            nonlocal last, tenths
            line = f"{count:,} of {total:,} texts ({count * 100 // total}%)"
            bar.update(task, completed=count, description=line)
            if bar.disable and 10 * count // total > tenths and (count == total or time.monotonic() > last + _PAUSE):
                last, tenths = time.monotonic(), 10 * count // total
                say(line)

        yield done
