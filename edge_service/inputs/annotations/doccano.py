"""Reads doccano's JSON Lines, and files that scripts write in its layouts."""

from collections.abc import Iterator, Sequence
from functools import partial

from edge_service.inputs.annotations import offsets
from edge_service.inputs.annotations.base import Fault, Record, Relation, checked_relations
from edge_service.inputs.annotations.json_exports import Value, attempted, offset
from edge_service.inputs.base import Entity
from protofed.errors import BadInput

_SPAN_KEYS = ("label", "labels", "entities", "annotations")


def read(values: Sequence[Value | Fault]) -> Iterator[Record | Fault]:
    return (value if isinstance(value, Fault) else attempted(value, _record, value) for value in values)


def ids(values: Sequence[Value | Fault]) -> frozenset[int | str]:
    """The records' ids, which are the same in each member's file of one export."""
    found = (
        value.content.get("id") for value in values if isinstance(value, Value) and isinstance(value.content, dict)
    )
    return frozenset(id_ for id_ in found if isinstance(id_, int | str))


def _record(value: Value) -> Record:
    match value.content:
        case {"text": str(text), **rest} | {"data": str(text), **rest}:
            # doccano exports the extra keys of what it imported, so the other keys may hold spans that are stale.
            for key in ("entities", *_SPAN_KEYS) if "relations" in rest else _SPAN_KEYS:
                if isinstance(spans := rest.get(key), list):
                    counting = str(rest.get(offsets.KEY, "")).lower()
                    entities, given = [_entity(span) for span in spans], rest.get("relations")
                    relations = None if given is None else checked_relations(partial(_relations, given, spans))
                    return Record(value.line, text, entities, value.prefix, counting, relations)
            raise BadInput('the text is not annotated: expected a list under "label", empty if it has no entities')
    raise BadInput('there is no text: expected a record such as {"text": "pump leaks", "label": [[0, 4, "Part"]]}')


def _relations(given: object, spans: Sequence[object]) -> Iterator[Relation]:
    places: dict[str, list[int]] = {}
    for place, span in enumerate(spans):
        if isinstance(span, dict) and isinstance(span.get("id"), int | float | str):
            places.setdefault(_id(span["id"]), []).append(place)
    for relation in given if isinstance(given, list) else [given]:
        match relation:
            case {
                "from_id": int() | float() | str() as head,
                "to_id": int() | float() | str() as tail,
                "type": str(name),
            }:
                ends = [places.get(_id(end), []) for end in (head, tail)]
                if any(len(found) != 1 for found in ends):
                    raise BadInput(f"a relation's from_id or to_id is not the id of one entity: redo {name[:40]!r}")
                yield ends[0][0], ends[1][0], name
            case _:
                raise BadInput("a relation lacks from_id, to_id or the name of its type: export it again")


def _id(value: float | str) -> str:
    """Data frames and spreadsheets write 4 as 4.0 or "4"."""
    return str(value).strip().removesuffix(".0")


def _entity(span: object) -> Entity:
    match span:
        case [start, end, label, *_] | {"start_offset": start, "end_offset": end, "label": label}:
            if isinstance(label, str):
                return Entity(offset(start), offset(end), label)
            if isinstance(label, int):  # each project has its own numbers, so sites would not agree on them
                raise BadInput(f'the label {str(label)[:40]} is a number, not a name: export as "JSONL (Text label)"')
    raise BadInput(f'{str(span)[:60]} is not a span: expected two offsets and a type, such as [0, 4, "Part"]')
