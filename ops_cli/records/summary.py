"""What `records` prints: what it took the export to be, before the model is asked, and then what it found."""

from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from edge_service.serving.results import BY_MODEL
from ops_cli.output import print_fields, print_lines, print_table, say
from ops_cli.records.costs import CENT, spelt
from ops_cli.records.findings import Findings, Tally
from ops_cli.records.orders import Export
from protofed.job.roles import Role, Roles
from protofed.names import some

_TOP = 5


def say_what_was_read(export: Export, roles: Roles, types: Sequence[str], turned_off: Sequence[str]) -> None:
    taken = [f"{what}s from {export.headings[place]!r}" for what, place in export.taken.items()]
    say(", ".join([f"{export.source}: {len(export.orders):,} orders", *taken]))
    for what in ("cost", "asset", "date"):
        if what not in export.taken and what not in turned_off:
            say(f"no column of {what}s was recognised: if there is one, give --{what} NAME")
    for what in ("cost", "date"):
        if unread := [export.orders[position].row for position in export.unreadable(what)]:
            cells = some([f"{row.cells[export.taken[what]][:40]!r} in row {row.number}" for row in unread])
            say(f"warning: {len(unread):,} of the {what}s cannot be read, and count as none: {cells}", "yellow")
    if export.totals:
        say(f"left out as totals, and not orders: row {some([str(row.number) for row, _ in export.totals], 10)}")
        row, stated = export.totals[-1]
        if len(export.totals) == 1 and stated is not None and abs(stated - export.cost) >= CENT:
            sums = f"a total of {spelt(stated)}, and the orders add up to {spelt(export.cost)}"
            say(f"warning: row {row.number} states {sums}", "yellow")
    by_role = {role: [name for name in types if roles.of(name) == role] for role in (*Role, None)}
    say("; ".join(f"{f'{role}s' if role else 'not used'}: {', '.join(own)}" for role, own in by_role.items() if own))
    if types and not by_role[Role.FAULT]:
        say("warning: no type is known to be a fault: if one is, give --fault-type NAME", "yellow")


def print_summary(findings: Findings, files: Sequence[Path]) -> None:
    export, has_cost = findings.export, "cost" in findings.export.taken
    nearest = f"{findings.by_nearest_part:,} by the nearest part"
    links = f"by the model, and {nearest}" if findings.links_by == BY_MODEL else f"{nearest}: the model has no links"
    rows = some([str(order.row.number) for order in findings.with_nothing], 10)
    print_fields(
        {
            "orders": f"{len(export.orders):,}",
            "cost": has_cost and f"{spelt(export.cost)} {export.currency}".strip(),
            "records": f"{findings.count:,}",
            "linked": findings.links_by and links,
            "nothing found": f"{len(findings.with_nothing):,}" + (f", in row {rows}" if rows else ""),
            "written": ", ".join(map(str, files)),
        }
    )
    for title, ranked in _rankings(findings).items():
        if ranked:
            print_lines(["", f"{title.replace('_', ' ').capitalize()}:"])
            print_table(
                [
                    {"PART": part or "-", "FAULT": fault, "ORDERS": f"{tally.orders:,}"}
                    | ({"COST": spelt(tally.cost)} if has_cost else {})
                    for (part, fault), tally in ranked
                ]
            )


def summary_document(findings: Findings, files: Sequence[Path]) -> dict[str, object]:
    export = findings.export

    def money(cost: Decimal | None) -> float | None:
        return float(cost) if cost is not None and "cost" in export.taken else None

    def unreadable(what: str) -> list[dict[str, object]]:
        rows = (export.orders[position].row for position in export.unreadable(what))
        return [{"row": row.number, "cell": row.cells[export.taken[what]]} for row in rows]

    return {
        "orders": len(export.orders),
        "cost": money(export.cost),
        "currency": export.currency,
        "columns": {what: export.headings[place] for what, place in export.taken.items()},
        "records": findings.count,
        "links_by": findings.links_by,
        "by_nearest_part": findings.by_nearest_part,
        **{
            title: [
                {"part": part, "fault": fault, "orders": own.orders, "cost": money(own.cost)}
                for (part, fault), own in top
            ]
            for title, top in _rankings(findings).items()
        },
        "nothing_found": [{"row": order.row.number, "text": order.text} for order in findings.with_nothing],
        "unreadable_costs": unreadable("cost"),
        "unreadable_dates": unreadable("date"),
        "total_rows": [{"row": row.number, "cost": money(cost)} for row, cost in export.totals],
        "files": list(map(str, files)),
    }


def _rankings(findings: Findings) -> dict[str, list[tuple[tuple[str, str], Tally]]]:
    """The top pairs of a part and a fault."""
    pairs = findings.tally(lambda _, record: [(record.part, record.fault)] if record.fault else []).items()
    costly = sorted((pair for pair in pairs if pair[1].cost > 0), key=lambda pair: (-pair[1].cost, -pair[1].orders))
    frequent = sorted(pairs, key=lambda pair: (-pair[1].orders, -pair[1].cost))
    return {"most_frequent": frequent[:_TOP], "most_costly": costly[:_TOP]}
