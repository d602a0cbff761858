"""Reads one task of a Label Studio export, in JSON or JSON-MIN."""

from collections.abc import Mapping
from typing import Any

from edge_service.data.annotations.json_values import offset
from edge_service.data.annotations.offsets import Quoted, bare, locate
from edge_service.data.annotations.texts import Entity
from shared.errors import BadInput

_UNANNOTATED = "nobody has annotated the task (predictions and cancelled annotations do not count)"


def is_task(record: object) -> bool:
    return isinstance(record, dict) and (
        isinstance(record.get("data"), dict) or "annotation_id" in record or bool(_min_spans(record))
    )


def read(task: object) -> tuple[str, list[Entity]]:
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
                return Quoted([(offset(start), offset(end))], str(rest.get("text") or "")), list(labels)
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
