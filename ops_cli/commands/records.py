"""`protofed records`: turns an export of work orders into records, a knowledge graph and a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edge_service.serving.results import TEXTS
from ops_cli.asked_model import open_model
from ops_cli.commands.common import AsJson, AskedEdge, AskedExport, AskedJob, AskedSite, Device, ModelsFolder, TermLists
from ops_cli.output import print_json, say
from ops_cli.records import DateOrder
from protofed import storage
from protofed.errors import BadInput

if TYPE_CHECKING:
    from ops_cli.records.findings import Findings

# In the order in which they are written. A workbook is last, as only it can turn out to be too small.
_SUFFIXES = (".html", ".csv", ".graphml", ".xlsx")


def _column(holds: str) -> Any:
    return typer.Option(metavar="NAME", help=f"The column of {holds}, if it is not obvious, or none.")


def _types(role: str) -> Any:
    return typer.Option(metavar="TYPE", help=f"An entity type that is {role}, in place of the job's roles. Repeatable.")


def records(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An export of work orders, as CSV or a workbook.")],
    out: Annotated[
        list[Path], typer.Option(metavar="FILE", help="Write a .csv, .xlsx, .graphml or .html file. Repeatable.")
    ],
    model: AskedExport = None,
    state: AskedEdge = None,
    site: AskedSite = None,
    job: AskedJob = "",
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of texts, if it is not obvious.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet to read.")] = None,
    cost: Annotated[str | None, _column("costs")] = None,
    asset: Annotated[str | None, _column("assets")] = None,
    date: Annotated[str | None, _column("dates")] = None,
    decimal_mark: Annotated[
        str, typer.Option(metavar=".|,", help="How to read 1.234, if the other costs do not show it.")
    ] = "",
    date_order: Annotated[
        DateOrder | None,
        typer.Option(case_sensitive=False, help="How to read 01/02/24, if the other dates do not show it."),
    ] = None,
    terms: TermLists = None,
    part_type: Annotated[list[str] | None, _types("a part")] = None,
    fault_type: Annotated[list[str] | None, _types("a fault")] = None,
    action_type: Annotated[list[str] | None, _types("an action")] = None,
    models: ModelsFolder = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Say which part had which fault, how often and at what cost, from an export of work orders."""
    from ops_cli.records import summary
    from ops_cli.records.findings import find_records
    from ops_cli.records.linking import choose_roles
    from ops_cli.records.orders import read_orders, read_table
    from ops_cli.spreadsheets import check_fits_a_sheet
    from protofed.job.roles import Role

    if decimal_mark not in ("", ".", ","):
        raise BadInput(f"--decimal-mark is . or , and not {decimal_mark!r}")
    named = {"cost": cost, "asset": asset, "date": date}
    types = {Role.PART: part_type or [], Role.FAULT: fault_type or [], Role.ACTION: action_type or []}
    # Old orders are no news, so an edge is neither to count them nor to publish them.
    with open_model(model, state, site, job, lambda _: [TEXTS], device=device, models=models, trial=True) as chosen:
        if chosen.reads != TEXTS:
            raise BadInput(f"records needs a model of texts, and {chosen.title} classifies {chosen.reads}")
        roles = choose_roles(chosen.roles, chosen.classes, types, chosen.title)
        table = read_table(file, column, sheet, chosen.encoding, chosen.text_columns)
        listed = chosen.read_terms(terms or (), roles)
        outs = _destinations(out, [file, *(terms or ()), *chosen.own_files])
        export = read_orders(table, named, decimal_mark, date_order)
        if outs[-1].suffix.lower() == ".xlsx":
            check_fits_a_sheet(order.row.cells for order in export.orders)
        summary.say_what_was_read(export, roles, chosen.classes, [what for what in named if named[what] is not None])
        findings = find_records(export, chosen, listed, roles)
    for path in outs:
        _write(findings, path)
    if as_json:
        print_json(summary.summary_document(findings, outs))
    else:
        summary.print_summary(findings, outs)


def _destinations(outs: Sequence[Path], inputs: Sequence[Path]) -> list[Path]:
    from ops_cli.text_outputs import check_destination

    for out in outs:
        if out.suffix.lower() not in _SUFFIXES:
            raise BadInput(f"the name {out} implies no format: end it in one of {' '.join(_SUFFIXES)}")
        check_destination(out, inputs)
    distinct = {out.resolve(): out for out in outs}.values()
    return sorted(distinct, key=lambda out: _SUFFIXES.index(out.suffix.lower()))


def _write(findings: "Findings", out: Path) -> None:
    from ops_cli.records.graph import write_graph
    from ops_cli.records.page import write_page
    from ops_cli.records.sheets import write_records_csv, write_records_workbook

    writers = dict(zip(_SUFFIXES, (write_page, write_records_csv, write_graph, write_records_workbook), strict=True))
    say(f"writing {out}")
    with storage.writing(out.resolve()) as file:
        writers[out.suffix.lower()](findings, file)
