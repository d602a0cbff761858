"""Finds the headings of a table, and the column that holds its texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from edge_service.data.tables.rows import Row as Row
from edge_service.data.tables.rows import check_size, first_rows, listed
from ops_cli.display.terminal import say
from shared.errors import BadInput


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
