"""CSV files and workbooks as rows of cells, whatever the cells mean."""

import csv
import io
import json
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from edge_service.inputs import sheet_process
from edge_service.inputs.base import read_text
from protofed import limits
from protofed.errors import BadInput
from protofed.names import folded, printable, some

# No text holds a NUL, so that one reads a single column, whose commas belong to its cells.
SEPARATORS = "\0\t,;"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_MEMORY_PER_BYTE = 16  # .xls keeps a number in 6 bytes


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


Fit = Callable[[Iterator[Row]], tuple[int, ...]]
"""How well the first few rows read. Cells that are full of commas mislead csv.Sniffer; headings are better evidence."""


def matches(name: str, choices: Sequence[str]) -> list[int]:
    """Where `name` stands among `choices`. Case and outer spaces count only to tell two of them apart."""
    wanted = folded(name)
    close = [place for place, choice in enumerate(choices) if folded(choice) == wanted]
    return [place for place in close if choices[place] == name] or close


def listed(names: Iterable[str]) -> str:
    """Headings or sheets, for a message."""
    return some([repr(name.strip()[:80]) for name in names if name.strip()], 60)


def check_size(source: str, rows: int, columns: int) -> None:
    if rows * columns > limits.TABLE_CELLS:
        raise BadInput(
            f"{source} is past the limit of {limits.TABLE_CELLS:,} cells: split it, or delete stray cells around it"
        )


def read_rows(
    path: Path, fit: Fit, separators: str = SEPARATORS, *, trim: bool = False, encoding: str | None = None
) -> tuple[str, list[Row]]:
    """Read a CSV or TSV file. Returns the separator that it states or that fits best, and its rows.

    `trim` drops the spaces before a cell.
    """
    content = read_text(path, encoding)
    csv.field_size_limit(limits.TEXT_FILE_BYTES)  # the module's own limit would name no row
    stated = re.match(r'"?sep=([^"\r\n])"?[,;\t]*(\r\n?|\n)', content, re.IGNORECASE)
    lines = io.StringIO(content[stated.end() :] if stated else content, newline="")

    def checked_lines(separator: str) -> Iterator[str]:
        lines.seek(0)
        for line in lines:
            check_size(str(path), 1, line.count(separator))  # before it is split
            yield line

    def rows_with(separator: str, *, strict: bool) -> Iterator[Row]:
        """Unless `strict`, a quote that is never closed swallows the rows below it."""
        reader = csv.reader(checked_lines(separator), delimiter=separator, strict=strict, skipinitialspace=trim)
        total = 0
        for number, cells in enumerate(reader, 1):
            check_size(str(path), total := total + (len(cells) or 1), 1)
            yield Row(number, cells)

    # Without quotes, counting is enough to refuse a huge file unread.
    plain, ends = '"' not in content, max(content.count("\n"), content.count("\r"))
    if plain:
        check_size(str(path), ends, 1)
    separator = stated[1] if stated else max(separators, key=lambda choice: fit(rows_with(choice, strict=False)))
    if plain and separator != " ":
        check_size(str(path), content.count(separator) + ends, 1)
    rows: list[Row] = []
    try:
        for row in rows_with(separator, strict=True):
            rows.append(row)
    except csv.Error:
        raise BadInput(
            f"{path}, row {len(rows) + 1}: a cell opens with a double quote and does not end with one: "
            "put the whole cell in double quotes, and double those inside it"
        ) from None
    return separator, rows


def is_workbook(path: Path) -> bool:
    """Many programs export text under the name .xls, as Excel opens that too."""
    if path.suffix.lower() == ".xls" and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            start = file.read(16).translate(None, b"\0\xef\xbb\xbf\xfe\xff")
            return not start or start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"<")) or min(start) < ord("\t")
    return path.suffix.lower() in WORKBOOK_SUFFIXES


class Workbook:
    """An open Excel or OpenDocument workbook. `sheet_process` parses its sheets as they are asked for."""

    def __init__(self, path: Path, requests: IO[bytes], answers: IO[bytes]) -> None:
        self._path = path
        self._requests = requests
        self._answers = answers
        sheets: list[tuple[str, bool]] = self._answer()
        self.sheet_names = [name for name, _ in sheets]
        self.visible_sheets = [name for name, visible in sheets if visible]

    def rows(self, sheet: str) -> list[Row]:
        self._requests.write(f"{json.dumps(sheet)}\n".encode())
        self._requests.flush()
        top, height, width = self._answer()
        check_size(str(self._path), height, width)
        return [Row(number, list(map(_as_text, self._answer()))) for number in range(top, top + height)]

    def _answer(self) -> Any:
        if not (line := self._answers.readline()).endswith(b"\n"):
            raise _unreadable(self._path, "it is damaged, or past the limit of memory or time for reading one")
        if isinstance(answer := json.loads(line), dict):
            if answer["locked"]:
                raise BadInput(f"{self._path} is protected by a password: save a copy without one")
            raise _unreadable(self._path, answer["cause"])
        return answer


@contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    try:
        memory = min(limits.WORKBOOK_BASE_MEMORY + _MEMORY_PER_BYTE * _unpacked_bytes(path), limits.WORKBOOK_MEMORY)
        command = [sys.executable, "-P", sheet_process.__file__, str(path), str(memory), str(limits.WORKBOOK_SECONDS)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            assert run.stdin
            assert run.stdout
            try:
                yield Workbook(path, run.stdin, run.stdout)
            finally:
                run.kill()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def _unpacked_bytes(path: Path) -> int:
    size = path.stat().st_size
    if not path.is_file():  # a pipe may never end
        raise BadInput(f"{path} is not a file")
    try:
        with path.open("rb") as file:
            if size <= limits.WORKBOOK_BYTES and zipfile.is_zipfile(file):
                with zipfile.ZipFile(file) as archive:
                    size = max(size, sum(part.file_size for part in archive.infolist()))
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:  # the second: an unknown zip version
        raise _unreadable(path, str(error)) from None
    if size > limits.WORKBOOK_BYTES:
        raise BadInput(f"{path} is past the limit of {limits.WORKBOOK_BYTES // 1024**2} MiB unpacked: split it")
    return size


def _unreadable(path: Path, cause: str) -> BadInput:
    return BadInput(
        f"{path} is not a workbook that can be read ({printable(cause[:200])}): "
        "open it, delete any stray cells far from the table, and save it as .xlsx or .csv"
    )


def _as_text(value: str | float) -> str:
    if isinstance(value, float):  # a spreadsheet shows 15 digits
        return StoredNumber(int(value) if value.is_integer() else f"{value:.15g}")
    return str(value).upper() if isinstance(value, bool) else str(value)
