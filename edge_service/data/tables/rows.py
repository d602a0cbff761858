"""A table's rows, and how its headings are matched."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from shared import limits
from shared.errors import BadInput
from shared.names import folded, some

_HEADINGS_WITHIN = 50  # rows that are not empty


class StoredNumber(str):
    """A cell that a workbook holds as a number: its point is a decimal point, whatever the user's language."""


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]

    @property
    def width(self) -> int:
        """Up to its last cell that is not blank."""
        width = len(self.cells)
        while width and not self.cells[width - 1].strip():
            width -= 1
        return width

    def cell(self, place: int) -> str:
        """A row may end early."""
        return self.cells[place] if place < len(self.cells) else ""

    def places(self, name: str | None) -> list[int]:
        return matches(name, self.cells) if name else []


def matches(name: str, choices: Sequence[str]) -> list[int]:
    """Where `name` stands among `choices`. Case and outer spaces count only to tell two of them apart."""
    wanted = folded(name)
    close = [place for place, choice in enumerate(choices) if folded(choice) == wanted]
    return [place for place in close if choices[place] == name] or close


def listed(names: Iterable[str]) -> str:
    return some([repr(name.strip()[:80]) for name in names if name.strip()], 60)


def check_size(source: str, rows: int, columns: int) -> None:
    if rows * columns > limits.TABLE_CELLS:
        raise BadInput(
            f"{source} is past the limit of {limits.TABLE_CELLS:,} cells: split it, or delete stray cells around it"
        )


def first_rows(rows: Iterable[Row], count: int = _HEADINGS_WITHIN) -> list[Row]:
    return list(islice((row for row in rows if row.width), count))
