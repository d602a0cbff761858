"""Reads a CSV or TSV file as a table."""

from collections.abc import Iterable
from pathlib import Path

from edge_service.data.tables.rows import Row, first_rows
from edge_service.data.tables.separated import read_rows
from ops_cli.texts.tables import Table, heading_row, make_table


def read_csv(path: Path, column: str | None) -> Table:
    _, rows = read_rows(path, lambda rows: _fit(rows, column))
    return make_table(str(path), rows, column)


def _fit(rows: Iterable[Row], column: str | None) -> tuple[int, ...]:
    if not (first := first_rows(rows)):
        return ()
    head = heading_row(first, column)
    alike = sum(len(row.cells) == len(head.cells) for row in first)
    return bool(head.places(column)), len(head.cells) > 1, alike, len(head.cells)
