"""Writes the knowledge graph as GraphML: assets, parts, faults and actions, with the orders and cost of each edge."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import IO
from xml.sax.saxutils import escape

from ops_cli.records.findings import Findings, Tally
from ops_cli.records.linking import Record
from ops_cli.records.orders import Order
from ops_cli.spreadsheets import for_xml

Node = tuple[str, str]
"""Its kind and its label."""

_RELATIONS = {
    ("asset", "part"): "has_part",
    ("part", "part"): "has_part",
    ("asset", "fault"): "has_fault",
    ("part", "fault"): "has_fault",
    ("asset", "action"): "has_action",
    ("part", "action"): "has_action",
    ("fault", "action"): "treated_by",
}
_KEYS = {
    "graph": {"export": "string", "links_by": "string", "currency": "string", "orders": "long", "cost": "double"},
    "node": {"label": "string", "kind": "string", "orders": "long", "cost": "double"},
    "edge": {"relation": "string", "weight": "double", "orders": "long", "cost": "double"},
}


def write_graph(findings: Findings, file: IO[bytes]) -> None:
    file.writelines(f"{line}\n".encode() for line in _lines(findings))


def _lines(findings: Findings) -> Iterator[str]:
    export, nodes, edges = findings.export, findings.tally(_nodes), findings.tally(_edges)
    for node in (node for edge in edges for node in edge):
        nodes.setdefault(node, Tally())  # an assembly that is no record's own part
    ids = {node: f"n{number}" for number, node in enumerate(nodes)}  # a label may hold what an id must not

    def figures(tally: Tally) -> dict[str, object]:
        return {"orders": tally.orders} | ({"cost": float(tally.cost)} if "cost" in export.taken else {})

    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    for owner, keys in _KEYS.items():
        for name, kind in keys.items():
            yield f'<key id="{_key(owner, name)}" for="{owner}" attr.name="{name}" attr.type="{kind}"/>'
    yield '<graph edgedefault="directed">'
    about = {"export": findings.title, "links_by": findings.links_by, "currency": export.currency}
    yield _data("graph", {**about, **figures(Tally(len(export.orders), export.cost))})
    for (kind, label), tally in nodes.items():
        yield f'<node id="{ids[kind, label]}">{_data("node", {"label": label, "kind": kind, **figures(tally)})}</node>'
    for (source, target), tally in edges.items():
        data = _data("edge", {"relation": _RELATIONS[source[0], target[0]], "weight": tally.orders, **figures(tally)})
        yield f'<edge source="{ids[source]}" target="{ids[target]}">{data}</edge>'
    yield "</graph>"
    yield "</graphml>"


def _nodes(order: Order, record: Record) -> list[Node]:
    named = {"asset": order.asset, "part": record.part, "fault": record.fault, "action": record.action}
    return [(kind, label) for kind, label in named.items() if label]


def _edges(order: Order, record: Record) -> Iterator[tuple[Node, Node]]:
    """From the asset through the assemblies to the part, and from the last of those to the fault and the action."""
    places = [("asset", order.asset), *(("part", name) for name in (*record.assemblies, record.part))]
    places = [node for node in places if node[1]]
    events = [node for node in (("fault", record.fault), ("action", record.action)) if node[1]]
    yield from pairwise(places)
    yield from ((place, event) for place in places[-1:] for event in events)
    yield from pairwise(events)


def _key(owner: str, name: str) -> str:
    """Some programs know a node's label and an edge's weight by the key's id, and not by its name."""
    return name if name in ("label", "weight") else f"{owner}_{name}"


def _data(owner: str, values: Mapping[str, object]) -> str:
    texts = {name: escape(for_xml(str(value)), {"\r": "&#13;"}) for name, value in values.items()}
    return "".join(f'<data key="{_key(owner, name)}">{text}</data>' for name, text in texts.items() if text)
