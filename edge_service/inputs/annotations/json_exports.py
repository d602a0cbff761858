"""Reads the JSON that doccano and Label Studio export."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from edge_service.inputs.annotations.base import Fault, Quoted, bare, lines, locate, with_plain_ends
from edge_service.inputs.base import Entity
from protofed.errors import BadInput

_DECODER = json.JSONDecoder(strict=False)  # a tab typed into a text is only a tab
_GAP = re.compile(r"[\s,]*")
_SPAN_KEYS = ("label", "labels", "entities", "annotations")  # doccano's, in its several layouts
_UNANNOTATED = "nobody has annotated the task (predictions and cancelled annotations do not count)"


@dataclass(frozen=True)
class Value:
    line: int
    content: object
    prefix: str = ""


def json_values(content: str) -> Iterator[Value | Fault]:
    """The records of a JSON array or of JSON Lines, each with its place in the file."""
    if re.match(r"\s*(\[|\{[ \t]*[\r\n])", content):
        return _document(with_plain_ends(content))
    # Files that were joined end to end keep their byte-order marks.
    rows = (line.lstrip("\ufeff").strip() for line in lines(content))
    return (_line(number, row) for number, row in enumerate(rows, 1) if row)


def _offset(value: object) -> int:
    """Data frames and spreadsheets write 4 as 4.0 or "4"."""
    if not (match := re.fullmatch(r"(-?[0-9]{1,9})(\.0+)?", str(value).strip())):
        raise BadInput(f"{str(value)[:40]!r} is not an offset: expected a whole number of characters")
    return int(match[1])


def _line(number: int, row: str) -> Value | Fault:
    try:
        return Value(number, _DECODER.decode(row))
    except (ValueError, RecursionError) as error:
        return _fault(number, error)


def _document(content: str) -> Iterator[Value | Fault]:
    """An array is decoded an item at a time, which gives each its line and keeps those before a damaged one."""
    array = content.lstrip().startswith("[")
    position, counted, line, item = content.index("[") + 1 if array else 0, 0, 1, 0
    while gap := _GAP.match(content, position):
        line += content.count("\n", counted, gap.end())
        counted, item = gap.end(), item + 1
        if content[counted : counted + 1] == ("]" if array else ""):
            if content[counted + 1 :].strip():
                yield Fault(line, "more follows the end of the JSON array: keep one export in a file")
            return
        try:
            value, position = _DECODER.raw_decode(content, counted)
        except (ValueError, RecursionError) as error:
            yield _fault(getattr(error, "lineno", line), error, " from here on")
            return
        yield Value(line, value, f"item {item}: ")


def _fault(line: int, error: Exception, extent: str = "") -> Fault:
    cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else "too deep or too large"
    return Fault(line, f"not valid JSON{extent} ({cause}): correct it or export it again")


def read_doccano(record: object) -> tuple[str, list[Entity]]:
    """The text and spans of one record of a doccano export, in any of its layouts."""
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
                return Entity(_offset(start), _offset(end), label)
            if isinstance(label, int):  # each project has its own numbers, so sites would not agree on them
                raise BadInput(f'the label {str(label)[:40]} is a number, not a name: export as "JSONL (Text label)"')
    raise BadInput(f'{str(span)[:60]} is not a span: expected two offsets and a type, such as [0, 4, "Part"]')


def is_label_studio_task(record: object) -> bool:
    return isinstance(record, dict) and (
        isinstance(record.get("data"), dict) or "annotation_id" in record or bool(_min_spans(record))
    )


def read_label_studio(task: object) -> tuple[str, list[Entity]]:
    """The text and spans of one task of a Label Studio export, in JSON or JSON-MIN."""
    if not isinstance(task, dict):
        raise BadInput("this is not a Label Studio task: export the project again as JSON")
    if isinstance(fields := task.get("data"), dict):
        values = _spans(task)
    else:
        fields, values = task, _min_spans(task)
        if not values and not task.get("annotation_id"):
            raise BadInput(_UNANNOTATED)
    marks = [_mark(value) for value in values]
    spans = [span for span, _ in marks]
    text = _text(fields, spans)
    located = zip(locate(text, spans), marks, strict=True)
    return text, [Entity(*stretches[0], label) for stretches, (_, labels) in located for label in labels]


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _min_spans(task: Mapping[str, object]) -> list[object]:
    """JSON-MIN keeps them under a name that the project chose."""
    return [item for value in task.values() for item in _objects(value) if "labels" in item]


def _spans(task: Mapping[str, object]) -> list[object]:
    """Of several annotations, the ground truth counts, or else the latest."""
    made = _objects(task.get("annotations", task.get("completions")))
    if not (kept := [one for one in made if not one.get("was_cancelled") and not one.get("skipped")]):
        raise BadInput(_UNANNOTATED)
    chosen = max(reversed(kept), key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at") or "")))
    values = [result.get("value") for result in _objects(chosen.get("result"))]
    return [value for value in values if isinstance(value, dict) and value.keys() & {"labels", "hypertextlabels"}]


def _mark(value: object) -> tuple[Quoted, list[str]]:
    match value:
        case {"start": start, "end": end, "labels": [_, *_] as labels, **rest}:
            if all(isinstance(label, str) for label in labels):
                return Quoted([(_offset(start), _offset(end))], str(rest.get("text") or "")), list(labels)
    raise BadInput(f"{str(value)[:60]} is not a labelled span of plain text: give it a label, or remove it")


def _text(fields: Mapping[str, object], spans: list[Quoted]) -> str:
    """The export does not say which field was shown: take one that holds the quotes, "text" before the longest."""
    texts = {name: text for name, text in fields.items() if isinstance(text, str) and not name.endswith("ated_at")}
    if not texts:
        raise BadInput("the task holds no text: export a project that labels text")
    quotes = {bare(span.quote) for span in spans}

    def rank(name: str) -> tuple[bool, bool, int]:
        whole = bare(texts[name])
        return all(quote in whole for quote in quotes), name == "text", len(whole)

    return texts[max(texts, key=rank)]
