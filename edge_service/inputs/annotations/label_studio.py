"""Reads Label Studio's JSON and JSON-MIN exports."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

from edge_service.inputs.annotations import offsets
from edge_service.inputs.annotations.base import Fault, Quoted, Record, Relation, bare, checked_relations, locate
from edge_service.inputs.annotations.json_exports import Value, attempted, offset
from edge_service.inputs.base import Entity
from protofed.errors import BadInput
from protofed.names import some

_UNANNOTATED = "nobody has annotated the task (predictions and cancelled annotations do not count)"
_LINK = re.compile(r"[a-z][\w+.-]*://\S+|/data/.+|/[^\s/]+/\S+")
_SPANS_TRIED = 20  # enough to tell a task's fields apart

Object = dict[str, Any]


@dataclass(frozen=True)
class _Marked:
    """The spans on one of a task's texts."""

    task: Value
    spans: list[Quoted]
    labels: list[list[str]]
    fields: dict[str, str]
    """Those that the spans may lie in. The export names the tag that showed the text, but not the tag's field."""
    counting: str
    relations: Sequence[Relation] | str | None
    """As in a `Record`, which has a span for each of the `labels`."""


def is_task(record: object) -> bool:
    return isinstance(record, dict) and (
        isinstance(record.get("data"), dict) or "annotation_id" in record or bool(_min_regions(record))
    )


def read(values: Sequence[Value | Fault]) -> Iterator[Record | Fault]:
    """A record for each text that a task's annotation has spans on, or one without spans."""
    marked: list[_Marked | Fault] = []
    for value in _latest(values):
        found = value if isinstance(value, Fault) else attempted(value, _marked, value)
        marked += [found] if isinstance(found, Fault) else found
    usual = Counter(name for one in marked if isinstance(one, _Marked) and one.spans for name in one.fields)
    for one in marked:
        yield one if isinstance(one, Fault) else attempted(one.task, _record, one, usual)


def _latest(values: Sequence[Value | Fault]) -> Iterator[Value | Fault]:
    """JSON-MIN repeats a task for each of its annotations."""
    tasks: dict[object, list[Any]] = {}
    for place, value in enumerate(values):
        match value:
            case Value(content={"id": int() | str() as task, "annotation_id": int(), **rest}):
                text = rest.get("text")
                tasks.setdefault((task, isinstance(text, str) and text), []).append(value)
            case _:
                tasks[place] = [value]
    for copies in tasks.values():
        yield (
            copies[0] if len(copies) == 1 else max(copies, key=lambda v: (_rank(v.content), v.content["annotation_id"]))
        )


def _rank(annotation: Object) -> tuple[bool, str]:
    """Of several annotations, the ground truth counts, or else the latest."""
    time = annotation.get("updated_at") or annotation.get("created_at")
    return bool(annotation.get("ground_truth")), time if isinstance(time, str) else ""


def _marked(value: Value) -> list[_Marked]:
    if not isinstance(task := value.content, dict):
        raise BadInput("this is not a Label Studio task: export the project again as JSON")
    if isinstance(data := task.get("data"), dict):
        results = _results(task)
        regions = _regions(results)
    else:
        results = None  # JSON-MIN leaves relations out
        data, regions = task, {"": _min_regions(task)}
        if not regions[""] and not task.get("annotation_id"):
            raise BadInput(_UNANNOTATED)
    texts = {name: text for name, text in data.items() if isinstance(text, str) and not name.endswith("ated_at")}
    counting = texts.pop(offsets.KEY, "")
    if not texts:
        raise BadInput("the task holds no text: export a project that labels text")
    if len(regions) > min(len(texts), _SPANS_TRIED):
        raise BadInput("its spans lie on more texts than it holds: export a project that labels plain text")
    marked = []
    for tag, own in regions.items():
        marks = [_mark(region) for region in _without_attributes(own)]
        spans, labels = [span for span, _ in marks], [names for _, names in marks]
        relations = None if results is None else checked_relations(partial(_relations, results, tag, own, labels))
        marked.append(_Marked(value, spans, labels, _fields(texts, tag, spans), counting, relations))
    return marked


def _objects(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _is_labelled(region: Object) -> bool:
    return any(key.endswith("labels") for key in region)


def _min_regions(task: Object) -> list[Object]:
    """JSON-MIN keeps them under a name that the project chose."""
    items = (item for value in task.values() for item in _objects(value))
    return [item for item in items if _is_labelled(item) or {"start", "taxonomy"} <= item.keys()]


def _results(task: Object) -> list[Object]:
    """The regions and relations of the annotation that counts."""
    made = _objects(task.get("annotations", task.get("completions")))
    if not (kept := [one for one in made if not one.get("was_cancelled") and not one.get("skipped")]):
        raise BadInput(_UNANNOTATED)
    return _objects(max(reversed(kept), key=_rank).get("result"))


def _regions(results: list[Object]) -> dict[str, list[Object]]:
    """By the name of the tag that showed their text."""
    regions: dict[str, list[Object]] = {}
    for result in results:
        if isinstance(region := result.get("value"), dict) and (_is_labelled(region) or "start" in region):
            regions.setdefault(str(result.get("to_name", "")), []).append(region)
    return regions or {"": []}


def _relations(results: list[Object], tag: str, regions: list[Object], labels: list[list[str]]) -> Iterator[Relation]:
    """Those within the text of that tag."""
    positions = dict(
        zip(map(_place, _without_attributes(regions)), accumulate(map(len, labels), initial=0), strict=False)
    )
    ends = {
        str(result.get("id")): positions.get(_place(region)) if str(result.get("to_name", "")) == tag else None
        for result in results
        if isinstance(region := result.get("value"), dict)
    }
    for result in (result for result in results if result.get("type") == "relation"):
        ids, names = [str(result.get(key)) for key in ("from_id", "to_id")], result.get("labels")
        if not all(id_ in ends for id_ in ids):
            raise BadInput("a relation names a region that the task lacks: redo it")
        if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
            raise BadInput("a relation has no label: give it one")
        head, tail, direction = ends[ids[0]], ends[ids[1]], result.get("direction")
        if head is not None and tail is not None:
            yield from ((head, tail, name) for name in names if direction != "left")
            yield from ((tail, head, name) for name in names if direction in ("left", "bi"))


def _place(region: Object) -> str:
    return f"{region.get('start')} {region.get('end')}"


def _without_attributes(regions: list[Object]) -> list[Object]:
    """A choice or a note on a span repeats its offsets, and so does a taxonomy that refines its label."""

    def strength(region: Object) -> int:
        return 2 if _is_labelled(region) else "taxonomy" in region

    strongest = {_place(region): strength(region) for region in sorted(regions, key=strength)}
    return [region for region in regions if strength(region) == strongest[_place(region)]]


def _mark(region: Object) -> tuple[Quoted, list[str]]:
    labels = region.get("labels")
    if isinstance(paths := region.get("taxonomy"), list) and not labels:
        labels = [path[-1] if isinstance(path, list) and path else None for path in paths]
    match region, labels:
        case {"start": start, "end": end}, [_, *_] if all(isinstance(label, str) for label in labels):
            return Quoted([(offset(start), offset(end))], str(region.get("text") or "")), list(labels)
    raise BadInput(f"{str(region)[:60]} is not a labelled span of plain text: give it a label, or remove it")


def _fields(texts: dict[str, str], tag: str, spans: list[Quoted]) -> dict[str, str]:
    """The fields that the spans fit, or of those the one that is named as the tag is."""
    links = {name: text for name, text in texts.items() if _LINK.fullmatch(text)}
    if not any(span.quote for span in spans):  # as for a text that was loaded from a link
        if tag in texts:
            return {tag: texts[tag]}
        if "text" in links or (links and spans and "text" not in texts):
            return links
    fitting = {name: text for name, text in texts.items() if len(texts) == 1 or _fit(text, spans[:_SPANS_TRIED])}
    if not fitting:  # the likeliest field, for the message
        name = max(texts, key=lambda name: (name == tag, name == "text", len(texts[name])))
        return {name: texts[name]}
    return {tag: texts[tag]} if tag in fitting else fitting


def _fit(text: str, spans: list[Quoted]) -> bool:
    whole = bare(text)
    try:
        return all(bare(span.quote) in whole for span in spans) and len(locate(text, spans)) == len(spans)
    except BadInput:
        return False


def _record(marked: _Marked, usual: Mapping[str, int]) -> Record:
    """Where the task leaves its field open, the one that most of the export's spans fit is taken."""
    ranks = {name: (usual[name], name == "text") for name in marked.fields}
    best = max(ranks.values())
    names = [name for name, rank in ranks.items() if rank == best]
    texts = [marked.fields[name] for name in names]
    text = max(texts, key=len)
    if _LINK.fullmatch(text) and not any(span.quote and span.quote in text for span in marked.spans):
        raise BadInput(
            f"the task holds a link, {text[:60]!r}, and not the text: "
            'put the text in its place, or import the texts themselves, without valueType="url"'
        )
    if marked.spans and len(set(texts)) > 1:
        raise BadInput(
            f"its spans fit the fields {some([repr(name[:40]) for name in names])} alike: "
            'export as JSON, or rename the field that was labelled to "text"'
        )
    if any(span.quote for span in marked.spans):
        stretches, counting = [found[0] for found in locate(text, marked.spans)], offsets.CHARACTERS
    else:
        stretches, counting = [span.stretches[0] for span in marked.spans], marked.counting
    spans = [Entity(*where, name) for where, names in zip(stretches, marked.labels, strict=True) for name in names]
    return Record(marked.task.line, text, spans, marked.task.prefix, counting, marked.relations)
