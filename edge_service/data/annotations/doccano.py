"""Reads one record of a doccano export, in any of its layouts."""

from edge_service.data.annotations.json_values import offset
from edge_service.data.annotations.texts import Entity
from shared.errors import BadInput

_SPAN_KEYS = ("label", "labels", "entities", "annotations")


def read(record: object) -> tuple[str, list[Entity]]:
    match record:
        case {"text": str(text), **rest} | {"data": str(text), **rest}:
            # doccano exports the extra keys of what it imported, so the other keys may hold spans that are stale.
            for key in ("entities", *_SPAN_KEYS) if "relations" in rest else _SPAN_KEYS:
                if isinstance(spans := rest.get(key), list):
                    return text, [_entity(span) for span in spans]
            raise BadInput('the text is not annotated: expected a list under "label", empty if it has no entities')
    raise BadInput('there is no text: expected a record such as {"text": "pump leaks", "label": [[0, 4, "Part"]]}')


def _entity(span: object) -> Entity:
    match span:
        case [start, end, label, *_] | {"start_offset": start, "end_offset": end, "label": label}:
            if isinstance(label, str):
                return Entity(offset(start), offset(end), label)
            if isinstance(label, int):  # each project has its own numbers, so sites would not agree on them
                raise BadInput(f'the label {str(label)[:40]} is a number, not a name: export as "JSONL (Text label)"')
    raise BadInput(f'{str(span)[:60]} is not a span: expected two offsets and a type, such as [0, 4, "Part"]')
