"""Reads a CSV or TSV file as a table."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from edge_service.data.text_files import read_text
from ops_cli.texts.tables import Row, Table, check_size, first_rows, heading_row, make_table
from shared import limits
from shared.errors import BadInput

# No text holds a NUL, so that one reads a single column, whose commas belong to its texts.
_SEPARATORS = "\0\t,;"


def read_csv(path: Path, column: str | None) -> Table:
    content = read_text(path)
    csv.field_size_limit(limits.TEXT_FILE_BYTES)  # the module's own limit would name no row
    if stated := re.match(r'"?sep=([^"\r\n])"?[,;\t]*(\r\n?|\n)', content, re.IGNORECASE):
        separator, content = stated[1], content[stated.end() :]
    else:
        separator = max(_SEPARATORS, key=lambda separator: _fit(content, separator, column))
    rows: list[Row] = []
    try:
        for row in _rows(content, separator, strict=True):
            rows.append(row)
            check_size(str(path), len(rows), len(row.cells) or 1)
    except csv.Error:
        raise BadInput(
            f"{path}, row {len(rows) + 1}: a cell opens with a double quote and does not end with one: "
            "put the whole cell in double quotes, and double those inside it"
        ) from None
    return make_table(str(path), rows, column)


def _rows(content: str, separator: str, *, strict: bool) -> Iterator[Row]:
    """Unless `strict`, a quote that is never closed swallows the rows below it."""
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=separator, strict=strict)
    return (Row(number, cells) for number, cells in enumerate(reader, 1))


def _fit(content: str, separator: str, column: str | None) -> tuple[int, ...]:
    """Texts are full of commas, which mislead csv.Sniffer. The headings are the better evidence."""
    if not (first := first_rows(_rows(content, separator, strict=False))):
        return ()
    head = heading_row(first, column)
    alike = sum(len(row.cells) == len(head.cells) for row in first)
    return bool(head.places(column)), len(head.cells) > 1, alike, len(head.cells)
