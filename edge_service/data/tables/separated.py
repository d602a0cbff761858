"""Reads the rows of a CSV or TSV file."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from edge_service.data.tables.rows import Row, check_size
from edge_service.data.text_files import read_text
from shared import limits
from shared.errors import BadInput

# No text holds a NUL, so that one reads a single column, whose commas belong to its cells.
SEPARATORS = "\0\t,;"

Fit = Callable[[Iterator[Row]], tuple[int, ...]]
"""How well the first few rows read. Cells that are full of commas mislead csv.Sniffer; headings are better evidence."""


def read_rows(path: Path, fit: Fit, separators: str = SEPARATORS, *, trim: bool = False) -> tuple[str, list[Row]]:
    """The separator that the file states or that fits best, and the rows. `trim` drops the spaces before a cell."""
    content = read_text(path)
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
