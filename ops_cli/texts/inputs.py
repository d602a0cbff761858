"""Tells texts from files among the arguments, and reads each as a table."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from edge_service.data.annotations.records import check_length, lines
from edge_service.data.tables.rows import check_size
from edge_service.data.tables.sheets import WORKBOOK_SUFFIXES
from edge_service.data.text_files import read_text
from ops_cli.texts.csv_files import read_csv
from ops_cli.texts.tables import Row, Table
from ops_cli.texts.workbooks import read_workbook
from shared.errors import BadInput

_CSV = (".csv", ".tsv")
_SUFFIXES = (".txt", *_CSV, *WORKBOOK_SUFFIXES)
_IF_A_TEXT = "if it is a text, add --literal"


def files_among(inputs: Sequence[str], literal: bool) -> list[str]:
    return [] if literal else [name for name in inputs if name.lower().endswith(_SUFFIXES)]


def read_inputs(
    inputs: Sequence[str], column: str | None = None, sheet: str | None = None, literal: bool = False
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
        _read_file(name, column, sheet) if name in files else _read_argument(number, name, literal)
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


def _read_file(name: str, column: str | None, sheet: str | None) -> Table:
    if not os.path.isfile(name):  # noqa: PTH113
        raise BadInput(f"there is no file {name}: check the path; {_IF_A_TEXT}")
    path = Path(name)
    if name.lower().endswith(".txt"):
        content = read_text(path)
        check_size(name, max(content.count("\n"), content.count("\r")), 1)
        rows = [Row(number, [line]) for number, line in enumerate(lines(content), 1) if line.strip()]
        return _checked(Table(name, ["text"], rows), f"{name}, line")
    table = read_csv(path, column) if name.lower().endswith(_CSV) else read_workbook(path, column, sheet)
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
