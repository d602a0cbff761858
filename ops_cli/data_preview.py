"""What `data check --show` adds: the values that were read, whole as JSON, and abridged for a person."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edge_service.inputs.base import DataSet, Entity, LazyList, TextSample
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.matching import Matcher
from edge_service.inputs.orders import PlantFiles
from edge_service.inputs.recordings import Recordings
from edge_service.inputs.term_lists import Term
from edge_service.serving.results import IMAGES, RECORDINGS
from ops_cli.output import print_lines, print_table
from protofed.names import folded, printable

_ENTRIES = 20
_END_ROWS = 5  # at either end of a series
_COLUMNS = 12
_CHARACTERS = 300

Entry = Mapping[str, Any]
Files = Mapping[Path, str | None]
"""Each with its folder's class, if it is in a data set or an inbox."""


def files_document(kind: InputKind, files: Files) -> dict[str, Any]:
    """The key that --show adds to the report on these files."""
    key = {RECORDINGS: "series", IMAGES: "images"}.get(kind.name, "shown")
    return {key: list(map(_plain, _entries(kind, files)))}


def text_entries(data: DataSet[TextSample], plant: PlantFiles) -> list[Entry]:
    """Each text with the labels that are learnt from it or scored, in the form that `predict` gives.

    It has `links` if it was labelled for some, and `matches` if it is a raw order or has any.
    """
    entries: list[Entry] = []
    samples = [*data.train, *data.validation, *data.test]
    if all(sample.annotated for sample in samples):  # the orders wait for a list
        samples += Matcher([]).raw(plant.texts, (sample.text for sample in samples))
    for sample in samples:
        annotated = set(map(folded, sample.annotated))
        places = {e: n for n, e in enumerate(e for e in sample.entities if folded(e.type) in annotated)}
        entry = {"text": sample.text, "entities": [_span(sample, e) | {"confidence": 1.0} for e in places]}
        if sample.linked:
            entry["links"] = [{"type": x.type, "head": places[x.head], "tail": places[x.tail]} for x in sample.links]
        if sample.matches or (plant.orders and not annotated):
            entry["matches"] = [_span(sample, match) for match in sample.matches]
        entries.append(entry)
    return entries


def _span(sample: TextSample, span: Entity) -> dict[str, Any]:
    return {"type": span.type, "text": sample.text[span.start : span.end], "start": span.start, "end": span.end}


def print_files(kind: InputKind, files: Files) -> None:
    entries = _entries(kind, files)
    first = islice(entries, _ENTRIES)
    if kind.name == RECORDINGS:
        for series in first:
            _print_series(series)
    else:
        print_lines([""])
        rows = [{key.upper(): _abridged(str(value)) for key, value in entry.items()} for entry in first]
        print_table(rows, f"The reader of {kind.name} has nothing to show.")
    if next(entries, None):
        print_lines(["and more, which --json lists"])


def print_texts(entries: Sequence[Entry], terms: Sequence[Term]) -> None:
    if terms:
        print_lines([""])
        shown = terms[:: -(-len(terms) // _ENTRIES)]  # some of each list
        print_table(
            [{"TERM": term.text, "TYPE": term.type or "-", "PREFERRED": term.preferred or "-"} for term in shown]
        )
        print_lines([f"and {len(terms) - len(shown)} more, which --json lists"] * (len(terms) > len(shown)))
    print_lines([""] * bool(entries))
    for entry in entries[:_ENTRIES]:
        words = [entity["text"] for entity in entry["entities"]]
        links = [f"  {words[x['head']]} -{x['type']}-> {words[x['tail']]}" for x in entry.get("links", ())[:_ENTRIES]]
        print_lines([printable(_abridged(line)) for line in (_marked(entry), *links)])
    if (more := len(entries) - _ENTRIES) > 0:
        print_lines([f"and {more} more, which --json lists"])


def _entries(kind: InputKind, files: Files) -> Iterator[Entry]:
    for file, label in files.items():
        entries = kind.shown(file, label) if isinstance(kind, Recordings) else kind.shown(file)
        yield from ({"file": str(file), **entry} for entry in entries)


def _plain(value: Any) -> Any:
    """The value as JSON can hold it. A missing reading becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | LazyList):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print_series(series: Entry) -> None:
    columns = dict(islice(series["columns"].items(), _COLUMNS))
    count = max(map(len, columns.values()), default=0)
    title = f"{series['file']}{', ' + series['name'] if series['name'] else ''}: {count} rows, oldest first"
    if len(columns) < len(series["columns"]):
        title += f"; {len(columns)} of {len(series['columns'])} columns"
    print_lines(["", printable(title)])

    def rows(numbers: range) -> list[dict[str, object]]:
        return [{"": n + 1} | {name: _reading(values[n]) for name, values in columns.items()} for n in numbers]

    if count <= 2 * _END_ROWS + 1:
        print_table(rows(range(count)))
    else:
        gap = dict.fromkeys(["", *columns], "...")
        print_table([*rows(range(_END_ROWS)), gap, *rows(range(count - _END_ROWS, count))])
    if stretches := series.get("labels"):
        print_lines([""])
        shown = ({key: value for key, value in own.items() if value is not None} for own in stretches[:_ENTRIES])
        print_table([{key.upper().replace("_", " "): value for key, value in own.items()} for own in shown])
        print_lines([f"and {len(stretches) - _ENTRIES} more, which --json lists"] * (len(stretches) > _ENTRIES))


def _reading(value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.12g}"


def _marked(entry: Entry) -> str:
    """Such as: replace the [air filter](Part). A match has braces in place of the brackets."""
    pieces, end = [], 0
    spans = [
        (span, marks)
        for key, marks in (("entities", ("[", "]")), ("matches", ("{", "}")))
        for span in entry.get(key, ())
    ]
    for entity, (opening, closing) in sorted(spans, key=lambda pair: pair[0]["start"]):
        pieces.append(f"{entry['text'][end : entity['start']]}{opening}{entity['text']}{closing}({entity['type']})")
        end = entity["end"]
    return "".join([*pieces, entry["text"][end:]])


def _abridged(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}..."
