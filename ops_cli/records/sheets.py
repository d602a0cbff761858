"""Writes the records as CSV or as a workbook, beside the export's own columns."""

import io
from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO

from edge_service.inputs.tables import StoredNumber
from ops_cli.records.findings import Findings
from ops_cli.records.linking import ASSEMBLY_SEPARATOR, Record
from ops_cli.spreadsheets import Cell, Rows, check_fits_a_sheet, write_csv, write_workbook
from protofed.names import folded

_FIELDS = ("part", "fault", "action", "assembly", "part_text", "fault_text", "action_text", "linked_by", "number")


def write_records_csv(findings: Findings, file: IO[bytes]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    write_csv(_record_rows(findings, typed=False), text)
    text.detach()


def write_records_workbook(findings: Findings, file: IO[bytes]) -> None:
    """Raises BadInput for what Excel cannot hold."""
    export = findings.export
    check_fits_a_sheet(_record_rows(findings, typed=False))
    nothing: Rows = [export.headings, *(_typed(order.row.cells) for order in findings.with_nothing)]
    write_workbook({"Records": _record_rows(findings, typed=True), "Nothing found": nothing}, file)


def _record_rows(findings: Findings, *, typed: bool) -> Iterator[list[Cell]]:
    """An order's costs stand in its first row alone, so that their columns still add up to what they did."""
    export = findings.export
    has_cost, has_date = "cost" in export.taken, "date" in export.taken
    yield [*export.headings, *_added_headings(export.headings, [*_FIELDS, *["month"] * has_date, *["cost"] * has_cost])]
    for order, shared in findings:
        first: Sequence[Cell] = _typed(order.row.cells) if typed else order.row.cells
        later = ["" if place in export.columns.money else cell for place, cell in enumerate(first)]
        for number, (record, share) in enumerate(shared, 1):
            ours = [*_cells(record), number, *[order.month] * has_date, *[share] * has_cost]
            yield [*(first if number == 1 else later), *ours]


def _cells(record: Record) -> list[Cell]:
    assembly = ASSEMBLY_SEPARATOR.join(record.assemblies)
    return [record.part, record.fault, record.action, assembly, *record.written, record.linked_by]


def _typed(cells: Sequence[str]) -> list[Cell]:
    """What a workbook held as a number is one again. The rest stays text, which keeps an order's leading zeros."""
    return [float(cell) if isinstance(cell, StoredNumber) else cell for cell in cells]


def _added_headings(headings: Sequence[str], fields: Sequence[str]) -> list[str]:
    taken = set(map(folded, headings))
    choices = ([f"record_{field}{f'_{n}' if n > 1 else ''}" for field in fields] for n in count(1))
    return next(filter(taken.isdisjoint, choices))
