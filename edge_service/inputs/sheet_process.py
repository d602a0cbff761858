"""The process that parses a workbook. The library cannot be told how much memory to take, and aborts if it gets none.

It writes lines of JSON: first the sheets; then, for each sheet's name that it is sent, the extent and the rows.
"""

import json
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum


def _answers(path: Path) -> Iterator[object]:
    try:
        # Given a path, the library would go by its suffix, and exports are often misnamed.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            yield [(sheet.name, sheet.visible == SheetVisibleEnum.Visible) for sheet in book.sheets_metadata]
            for request in sys.stdin:
                sheet = book.get_sheet_by_name(json.loads(request))
                yield sheet.start[0] + 1 if sheet.start else 1, sheet.height, sheet.width
                for cells in sheet.to_python():
                    yield [cell if isinstance(cell, float | bool) else str(cell) for cell in cells]
    except CalamineError as error:
        yield {"locked": isinstance(error, PasswordError), "cause": str(error)}


def _serve(path: str, memory: str, seconds: str) -> None:
    for kind, most in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, "0")):
        resource.setrlimit(kind, (int(most), int(most)))
    for answer in _answers(Path(path)):
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
