"""Finds the headings of a table, and the column that holds its texts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from ops_cli.display.terminal import say
from shared import limits
from shared.errors import BadInput
from shared.names import folded

_HEADINGS_WITHIN = 50  # rows that are not empty


@dataclass(frozen=True)
class Row:
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]

    @property
    def width(self) -> int:
        """Up to its last cell that is not blank."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell.strip()), default=0)

    def places(self, name: str | None) -> list[int]:
        return matches(name, self.cells) if name else []


@dataclass(frozen=True)
class Table:
    """Every row has a cell under each heading. A text file, or a text by itself, is a table of one column."""

    source: str
    headings: list[str]
    rows: list[Row]
    column: int = 0

    @property
    def texts(self) -> list[str]:
        return [row.cells[self.column] for row in self.rows]


def matches(name: str, choices: Sequence[str]) -> list[int]:
    """Where `name` stands among `choices`. Case and outer spaces count only to tell two of them apart."""
    close = [place for place, choice in enumerate(choices) if folded(choice) == folded(name)]
    return [place for place in close if choices[place] == name] or close


def listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name.strip()[:80]) for name in names if name.strip())


def check_size(source: str, rows: int, columns: int) -> None:
    if rows * columns > limits.TABLE_CELLS:
        raise BadInput(
            f"{source} is past the limit of {limits.TABLE_CELLS:,} cells: split it, or delete stray cells around it"
        )


def first_rows(rows: Iterable[Row]) -> list[Row]:
    return list(islice((row for row in rows if row.width), _HEADINGS_WITHIN))


def heading_row(first: Sequence[Row], column: str | None) -> Row:
    """The row that names the column, or else the first that is as wide as most, since titles are narrower."""
    if naming := [row for row in first if row.places(column)]:
        return next((row for row in naming if row.width > 1), naming[0])  # a title may be the same word
    widths = Counter(row.width for row in first)
    usual = max(widths, key=lambda width: (widths[width], width))
    return next(row for row in first if row.width >= usual)


def make_table(source: str, rows: Sequence[Row], column: str | None) -> Table:
    if not (first := first_rows(rows)):
        raise BadInput(f"{source} is empty")
    head = heading_row(first, column)
    place = _text_column(source, head, column)
    # In a single column, an empty row is a row with an empty text.
    last = next(row.number for row in reversed(rows) if row.width)
    body = [row for row in rows if head.number < row.number <= last and (head.width == 1 or row.width)]
    width = max(row.width for row in (head, *body))
    check_size(source, len(body), width)
    if width > len(head.cells):
        long = next(row for row in body if row.width > len(head.cells))
        say(
            f"warning: {source}, row {long.number} is the first with more cells than there are headings: "
            "if a text was split at a separator, put it in double quotes",
            "yellow",
        )
    head, *body = (Row(row.number, (row.cells + [""] * width)[:width]) for row in (head, *body))
    return Table(source, head.cells, body, place)


def _text_column(source: str, head: Row, column: str | None) -> int:
    places = head.places(column) if column else [place for place, cell in enumerate(head.cells) if cell.strip()]
    if len(places) == 1:
        if not column:  # a file without headings would otherwise lose its first text unnoticed
            say(f"{source}: row {head.number}, {listed(head.cells)}, is taken as the heading")
        return places[0]
    if column and places:
        raise BadInput(f"{source} has {len(places)} columns named {column!r}: rename all but one")
    cause = f"has no column {column!r}" if column else "has several columns"
    raise BadInput(f"{source} {cause}: give --column one of {listed(head.cells)}")
