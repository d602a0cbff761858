"""Reads the rows of an Excel or OpenDocument workbook."""

import json
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from edge_service.data.tables import sheet_process
from edge_service.data.tables.rows import Row, StoredNumber, check_size
from shared import limits
from shared.errors import BadInput
from shared.names import printable

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_MEMORY_PER_BYTE = 16  # .xls keeps a number in 6 bytes


class Workbook:
    """Its sheets are parsed as they are asked for, by `sheet_process`."""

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
