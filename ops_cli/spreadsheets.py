"""Writes rows as CSV or as an Excel workbook. Users' text stays text: no spreadsheet runs it as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, islice
from typing import IO

from ops_cli.output import inert
from protofed.errors import BadInput

Cell = str | float | Decimal | bool | datetime | None
Rows = Iterable[Sequence[Cell]]

_SHEET_ROWS, _CELL_LENGTH = 1_048_576, 32_767
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def as_csv(rows: Rows) -> str:
    text = io.StringIO()
    write_csv(rows, text)
    return text.getvalue()


def write_csv(rows: Rows, file: IO[str]) -> None:
    file.write("\ufeff")  # without the mark, Excel reads the system's legacy encoding
    csv.writer(file).writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(cell: Cell) -> str | float | None:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, datetime):
        return cell.isoformat()
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return inert(cell) if isinstance(cell, str) else cell


def for_xml(text: str) -> str:
    """The text, with the control characters that XML cannot hold spelt out."""
    return _NOT_IN_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def check_fits_a_sheet(rows: Rows) -> None:
    """Raises BadInput for what Excel cannot hold."""
    for number, row in enumerate(rows, 1):
        if number > _SHEET_ROWS or any(len(cell) > _CELL_LENGTH for cell in row if isinstance(cell, str)):
            raise BadInput(
                f"a workbook holds {_SHEET_ROWS:,} rows, and {_CELL_LENGTH:,} characters in a cell, "
                "which is too little: give --out a name that ends in .csv"
            )


def as_workbook(rows: Sequence[Sequence[Cell]]) -> bytes:
    """One sheet. Raises BadInput for what Excel cannot hold."""
    check_fits_a_sheet(rows)
    content = io.BytesIO()
    write_workbook({"Results": rows}, content)
    return content.getvalue()


def write_workbook(sheets: Mapping[str, Rows], file: IO[bytes]) -> None:
    """Each sheet's first row stays in view. Its rows must have passed `check_fits_a_sheet`."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    def written(value: Cell) -> object:
        if not isinstance(value, str):
            return value
        text = for_xml(_LIKE_AN_ESCAPE.sub("_x005F_", value))
        if not text.startswith(("=", "#")):
            return text or None
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # openpyxl takes =A1 for a formula, and #N/A for an error
        return cell

    book = Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.freeze_panes = "A2"
        first = list(islice(rest := iter(rows), 100))
        for number, column in enumerate(zip(*first, strict=True), 1):
            width = max(len(str(cell)) for cell in column) + 2
            sheet.column_dimensions[get_column_letter(number)].width = min(width, 60)
        for row in chain(first, rest):
            sheet.append(list(map(written, row)))
    book.save(file)
