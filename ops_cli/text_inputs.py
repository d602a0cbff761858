"""The texts that `predict` is given: typed, in text files, or in a column of a table."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_service.inputs.annotations.base import check_length, lines
from edge_service.inputs.base import read_text
from edge_service.inputs.headings import first_rows, heading_row
from edge_service.inputs.tables import (
    WORKBOOK_SUFFIXES,
    Row,
    Workbook,
    check_size,
    is_workbook,
    listed,
    matches,
    open_workbook,
    read_rows,
)
from ops_cli.output import say
from protofed.errors import BadInput

_CSV = (".csv", ".tsv")
_SUFFIXES = (".txt", *_CSV, *WORKBOOK_SUFFIXES)
_IF_A_TEXT = "if it is a text, add --literal"


class SeveralColumns(BadInput):
    """No column of texts was named, and a table has these headings."""

    head: Row


@dataclass(frozen=True)
class Table:
    """Texts with the rest of their rows. A text file, or a text by itself, is a table of one column."""

    source: str
    headings: list[str]
    rows: list[Row]
    """Each has a cell under every heading."""
    column: int = 0
    """The one that holds the texts."""

    @property
    def texts(self) -> list[str]:
        return [row.cells[self.column] for row in self.rows]


def files_among(inputs: Sequence[str], literal: bool) -> list[str]:
    """The arguments that name a file of texts, rather than being a text."""
    return [] if literal else [name for name in inputs if name.lower().endswith(_SUFFIXES)]


def read_inputs(
    inputs: Sequence[str],
    column: str | None = None,
    sheet: str | None = None,
    literal: bool = False,
    encoding: str | None = None,
) -> list[Table]:
    """One table for each input, in order."""
    files = files_among(inputs, literal)
    for option, value, suffixes in (
        ("--column", column, _CSV + WORKBOOK_SUFFIXES),
        ("--sheet", sheet, WORKBOOK_SUFFIXES),
    ):
        if value and not any(name.lower().endswith(suffixes) for name in files):
            raise BadInput(f"{option} is for {' '.join(suffixes)} files, and no input is one: leave it out")
    return [
        _read_file(name, column, sheet, encoding) if name in files else _read_argument(number, name, literal)
        for number, name in enumerate(inputs, 1)
    ]


def _read_argument(number: int, text: str, literal: bool) -> Table:
    # Unlike Path.exists, this answers for a text that is too long to be a path.
    if not literal and os.path.exists(text):  # noqa: PTH110
        raise BadInput(
            f"{text} is a {'folder' if Path(text).is_dir() else 'file'}, but this model reads texts, "
            f"and files that end in {' '.join(_SUFFIXES)}: give one of those; {_IF_A_TEXT}"
        )
    if re.search("[\ud800-\udfff]", text):  # how Python keeps the bytes that it could not decode
        raise BadInput(f"text {number} is not UTF-8: set the terminal to UTF-8, or put the text in a .txt file")
    return _checked(Table("", ["text"], [Row(number, [text])]), "text")


def _read_file(name: str, column: str | None, sheet: str | None, encoding: str | None) -> Table:
    if not os.path.isfile(name):  # noqa: PTH113
        raise BadInput(f"there is no file {name}: check the path; {_IF_A_TEXT}")
    path = Path(name)
    if name.lower().endswith(".txt"):
        content = read_text(path, encoding)
        check_size(name, max(content.count("\n"), content.count("\r")), 1)
        rows = [Row(number, [line]) for number, line in enumerate(lines(content), 1) if line.strip()]
        return _checked(Table(name, ["text"], rows), f"{name}, line")
    table = _read_workbook(path, column, sheet) if is_workbook(path) else _read_csv(path, column, encoding)
    return _checked(table, f"{name}, row")


def _checked(table: Table, place: str) -> Table:
    if not table.rows:
        raise BadInput(f"{table.source} holds no texts")
    for row, text in zip(table.rows, table.texts, strict=True):
        try:
            check_length(len(text))
        except BadInput as error:
            raise BadInput(f"{place} {row.number}: {error}") from None
    return table


def _read_csv(path: Path, column: str | None, encoding: str | None) -> Table:
    _, rows = read_rows(path, lambda rows: _fit(rows, column), encoding=encoding)
    return _table(str(path), rows, column)


def _fit(rows: Iterable[Row], column: str | None) -> tuple[int, ...]:
    """How much these rows look like a table with this column, to choose among separators."""
    if not (first := first_rows(rows, recording=False)):
        return ()
    head = heading_row(first, [column] if column else None, recording=False)
    alike = sum(len(row.cells) == len(head.cells) for row in first)
    return bool(head.places(column)), len(head.cells) > 1, alike, len(head.cells)


def _read_workbook(path: Path, column: str | None, sheet: str | None) -> Table:
    with open_workbook(path) as book:
        name, rows = _choose_sheet(path, book, column, sheet)
        if not sheet and len(book.sheet_names) > 1:
            say(f"{path}: reading the sheet {name!r}; --sheet chooses from {listed(book.sheet_names)}")
    return _table(str(path), rows, column)


def _choose_sheet(path: Path, book: Workbook, column: str | None, sheet: str | None) -> tuple[str, list[Row]]:
    """The sheet that is named; or else the first visible one that has the column, or failing that any cells."""
    if not sheet:
        names = book.visible_sheets
    elif not (names := [book.sheet_names[place] for place in matches(sheet, book.sheet_names)]):
        raise BadInput(f"{path} has no sheet {sheet!r}: give --sheet one of {listed(book.sheet_names)}")
    filled = None
    for name in names:
        rows = book.rows(name)
        if first := first_rows(rows, recording=False):
            if not column or any(row.places(column) for row in first):
                return name, rows
            filled = filled or (name, rows)
    if not filled:
        raise BadInput(f"{path} has nothing in {listed(names)}: fill it, or choose another sheet with --sheet")
    return filled


def _table(source: str, rows: Sequence[Row], column: str | None) -> Table:
    if not (first := first_rows(rows, recording=False)):
        raise BadInput(f"{source} is empty")
    head = heading_row(first, [column] if column else None, recording=False)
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
    if column:
        raise BadInput(f"{source} has no column {column!r}: give --column one of {listed(head.cells)}")
    error = SeveralColumns(f"{source} has several columns: give --column one of {listed(head.cells)}")
    error.head = head
    raise error
