"""Writes the page. It holds every order and record, and its script adds them up, so any figure can open its orders."""

from collections import defaultdict
from decimal import Decimal
from importlib.resources import files
from itertools import count
from typing import IO

from cloud_service.reports.page import plain_page
from edge_service.serving.results import BY_NEAREST_PART
from ops_cli.records.costs import places_of
from ops_cli.records.findings import Findings

_SCRIPTS = ("words.js", "figures.js", "views.js")


def write_page(findings: Findings, file: IO[bytes]) -> None:
    web = files("ops_cli.records").joinpath("web")
    script = "\n".join(web.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    style = web.joinpath("style.css").read_text("utf-8")
    file.write(plain_page(findings.title, _report(findings), script, style).content)


def _report(findings: Findings) -> dict[str, object]:
    """What figures.js reads. A name is given by its position in `names`, and a cost in units of its last decimal."""
    export, columns = findings.export, findings.export.columns
    costs = [*(order.cost for order in export.orders), *(cost for _, cost in export.totals)]
    places = max((places_of(cost) for cost in costs if cost), default=2)
    names = defaultdict[str, int](count(1).__next__, {"": 0})

    def units(cost: Decimal | None) -> str | None:
        return None if cost is None else str(int(cost.scaleb(places)))

    orders = []
    for order, shared in findings:
        number, date = ("" if place is None else order.row.cells[place] for place in (columns.number, columns.date))
        records = [
            [
                *(names[name] for name in (record.part, record.fault, record.action)),
                units(share),
                int(record.linked_by == BY_NEAREST_PART),
                *(names[name] for name in record.assemblies),
            ]
            for record, share in shared
        ]
        own = [names[order.asset], names[order.month], units(order.cost)]
        orders.append([order.row.number, number, order.text, date, *own, records])
    return {
        "title": findings.title,
        "model": findings.model,
        "linksBy": findings.links_by,
        "records": findings.count,
        "byNearestPart": findings.by_nearest_part,
        "headings": {what: export.headings[place] for what, place in export.taken.items()},
        "numberHeading": None if columns.number is None else export.headings[columns.number],
        "currency": export.currency,
        "places": places,
        "totals": [[row.number, units(cost)] for row, cost in export.totals],
        "unreadable": {
            what: [[n, export.orders[n].row.cells[place]] for n in export.unreadable(what)]
            for what, place in export.taken.items()
            if what != "asset"
        },
        "names": list(names),
        "orders": orders,
    }
