"""Finds how a tool counted characters, from the text that it quotes for each span."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, product

from edge_service.data.annotations.records import check_length, check_marked
from shared.errors import BadInput

Stretch = tuple[int, int]


@dataclass(frozen=True)
class Quoted:
    """A span in the tool's own offsets. It has several stretches if it is discontinuous."""

    stretches: Sequence[Stretch]
    quote: str
    line: int | None = None


class Misquoted(BadInput):
    def __init__(self, span: Quoted) -> None:
        super().__init__(
            f"the text from {span.stretches[0][0]} to {span.stretches[-1][1]} is not the quoted {span.quote[:40]!r}: "
            "if the text was edited after it was annotated, restore it"
        )
        self.line = span.line


def locate(text: str, spans: Sequence[Quoted]) -> list[list[Stretch]]:
    """Each span's stretches as indices of `text`, by the first way of counting that fits every quote."""
    check_length(len(text))
    check_marked(text, (stretch for span in spans for stretch in span.stretches))
    furthest = 0
    for indices in _countings(text):
        found = []
        for span in spans:
            stretches = [(indices.get(start, -1), indices.get(end, -1)) for start, end in span.stretches]
            if not _fits(text, stretches, span.quote):
                break
            found.append(stretches)
        else:
            return found
        furthest = max(furthest, len(found))
        if not any(span.quote for span in spans):  # nothing could confirm another way of counting
            break
    raise Misquoted(spans[furthest])


def _countings(text: str) -> Iterator[Mapping[int, int]]:
    """Maps from offset to index, the plain one first.

    A tool may have counted a byte-order mark, a line end as one or as two, and an emoji as two UTF-16 units.
    """
    yield {index: index for index in range(len(text) + 1)}
    units = re.findall("\r\n|.", text, re.DOTALL)
    for mark, line_end, astral in product((0, 1), (1, 2), (1, 2)):
        widths = (line_end if unit[-1] == "\n" else astral if unit > "\uffff" else 1 for unit in units)
        yield dict(zip(accumulate(widths, initial=mark), accumulate(map(len, units), initial=0), strict=True))


def _fits(text: str, stretches: Sequence[Stretch], quote: str) -> bool:
    if not all(0 <= start < end for start, end in stretches):
        return False
    return not quote or bare("".join(text[start:end] for start, end in stretches)) == bare(quote)


def bare(text: str) -> str:
    """Without whitespace, which tools do not quote faithfully. Label Studio spells a line end out."""
    return re.sub(r"\s|\\n", "", text)
