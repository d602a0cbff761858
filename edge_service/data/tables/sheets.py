"""Reads the rows of an Excel or OpenDocument workbook."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

from edge_service.data.tables.rows import Row, StoredNumber, check_size
from shared import limits
from shared.errors import BadInput

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


@contextmanager
def open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    """Sheets are parsed as they are asked for, so whatever goes wrong inside the block is explained too."""
    try:
        _check_bytes(path)
        # Given a path, the library would go by its suffix, and exports are often misnamed.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            yield book
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except PasswordError:
        raise BadInput(f"{path} is protected by a password: save a copy without one") from None
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise BadInput(
            f"{path} is not a workbook that can be read ({error}): "
            "open it, delete any stray cells far from the table, and save it as .xlsx or .csv"
        ) from None


def visible_sheets(book: CalamineWorkbook) -> list[str]:
    return [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]


def sheet_rows(path: Path, book: CalamineWorkbook, name: str) -> list[Row]:
    sheet = book.get_sheet_by_name(name)
    check_size(str(path), sheet.height, sheet.width)
    top = sheet.start[0] + 1 if sheet.start else 1
    return [Row(number, list(map(_as_text, cells))) for number, cells in enumerate(sheet.to_python(), top)]


def _check_bytes(path: Path) -> None:
    size = path.stat().st_size
    if not path.is_file():  # a pipe may never end
        raise BadInput(f"{path} is not a file")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = max(size, sum(part.file_size for part in archive.infolist()))
    if size > limits.WORKBOOK_BYTES:
        raise BadInput(f"{path} is past the limit of {limits.WORKBOOK_BYTES // 1024**2} MiB unpacked: split it")


def _as_text(value: object) -> str:
    if isinstance(value, float):  # a spreadsheet shows 15 digits
        return StoredNumber(int(value) if value.is_integer() else f"{value:.15g}")
    return str(value).upper() if isinstance(value, bool) else str(value)
