"""Reads one sheet of an Excel or OpenDocument workbook as a table."""

import zipfile
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

from ops_cli.display.terminal import say
from ops_cli.texts.tables import Row, Table, check_size, first_rows, listed, make_table, matches
from shared import limits
from shared.errors import BadInput


def read_workbook(path: Path, column: str | None, sheet: str | None) -> Table:
    try:
        _check_bytes(path)
        # Given a path, the library would go by its suffix, and exports are often misnamed.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            name, rows = _choose_sheet(path, book, column, sheet)
            if not sheet and len(book.sheet_names) > 1:
                say(f"{path}: reading the sheet {name!r}; --sheet chooses from {listed(book.sheet_names)}")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except PasswordError:
        raise BadInput(f"{path} is protected by a password: save a copy without one") from None
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise BadInput(
            f"{path} is not a workbook that can be read ({error}): "
            "open it, delete any stray cells far from the table, and save it as .xlsx or .csv"
        ) from None
    return make_table(str(path), rows, column)


def _check_bytes(path: Path) -> None:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = max(size, sum(part.file_size for part in archive.infolist()))
    if size > limits.WORKBOOK_BYTES:
        raise BadInput(f"{path} is past the limit of {limits.WORKBOOK_BYTES // 1024**2} MiB unpacked: split it")


def _choose_sheet(path: Path, book: CalamineWorkbook, column: str | None, sheet: str | None) -> tuple[str, list[Row]]:
    """The sheet that is named; or else the first visible one that has the column, or failing that any cells."""
    if not sheet:
        names = [found.name for found in book.sheets_metadata if found.visible == SheetVisibleEnum.Visible]
    elif not (names := [book.sheet_names[place] for place in matches(sheet, book.sheet_names)]):
        raise BadInput(f"{path} has no sheet {sheet!r}: give --sheet one of {listed(book.sheet_names)}")
    filled = None
    for name in names:
        rows = _rows(path, book, name)
        if first := first_rows(rows):
            if not column or any(row.places(column) for row in first):
                return name, rows
            filled = filled or (name, rows)
    if not filled:
        raise BadInput(f"{path} has nothing in {listed(names)}: fill it, or choose another sheet with --sheet")
    return filled


def _rows(path: Path, book: CalamineWorkbook, name: str) -> list[Row]:
    sheet = book.get_sheet_by_name(name)
    check_size(str(path), sheet.height, sheet.width)
    top = sheet.start[0] + 1 if sheet.start else 1
    return [Row(number, list(map(_as_text, cells))) for number, cells in enumerate(sheet.to_python(), top)]


def _as_text(value: object) -> str:
    if isinstance(value, float):  # a spreadsheet shows 15 digits
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return str(value).upper() if isinstance(value, bool) else str(value)
