"""Reads one sheet of an Excel or OpenDocument workbook as a table."""

from pathlib import Path

from edge_service.data.tables.rows import Row, first_rows, listed, matches
from edge_service.data.tables.sheets import Workbook, open_workbook
from ops_cli.display.terminal import say
from ops_cli.texts.tables import Table, make_table
from shared.errors import BadInput


def read_workbook(path: Path, column: str | None, sheet: str | None) -> Table:
    with open_workbook(path) as book:
        name, rows = _choose_sheet(path, book, column, sheet)
        if not sheet and len(book.sheet_names) > 1:
            say(f"{path}: reading the sheet {name!r}; --sheet chooses from {listed(book.sheet_names)}")
    return make_table(str(path), rows, column)


def _choose_sheet(path: Path, book: Workbook, column: str | None, sheet: str | None) -> tuple[str, list[Row]]:
    """The sheet that is named; or else the first visible one that has the column, or failing that any cells."""
    if not sheet:
        names = book.visible_sheets
    elif not (names := [book.sheet_names[place] for place in matches(sheet, book.sheet_names)]):
        raise BadInput(f"{path} has no sheet {sheet!r}: give --sheet one of {listed(book.sheet_names)}")
    filled = None
    for name in names:
        rows = book.rows(name)
        if first := first_rows(rows):
            if not column or any(row.places(column) for row in first):
                return name, rows
            filled = filled or (name, rows)
    if not filled:
        raise BadInput(f"{path} has nothing in {listed(names)}: fill it, or choose another sheet with --sheet")
    return filled
