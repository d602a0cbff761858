"""Gives the entities and links of texts as a table, JSON, CSV, a workbook or doccano's JSON Lines."""

import io
import json
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path
from typing import Any

from edge_service.inputs.annotations import offsets
from edge_service.inputs.tables import Row
from edge_service.serving.results import BY_MODEL
from ops_cli.output import Format, print_json, print_lines, print_table, say
from ops_cli.spreadsheets import Cell, as_csv, as_workbook
from ops_cli.text_inputs import Table
from protofed import storage
from protofed.errors import BadInput
from protofed.names import folded, printable

Results = Sequence[Mapping[str, Any]]  # one for each row of each table, in order

_BY_SUFFIX = {
    ".txt": Format.TABLE,
    ".json": Format.JSON,
    ".csv": Format.CSV,
    ".xlsx": Format.CSV,  # the same rows, in a workbook
    ".jsonl": Format.DOCCANO,
}
_FIELDS = ("type", "text", "start", "end", "confidence", "term", "links", "links_by")


def choose_format(named: Format | None, as_json: bool, out: Path | None) -> Format:
    """The format that --format, --json or the suffix of --out asks for."""
    if as_json and named not in (None, Format.JSON):
        raise BadInput(f"--json and --format {named} disagree: give one of them")
    if chosen := Format.JSON if as_json else named or (_BY_SUFFIX.get(out.suffix.lower()) if out else Format.TABLE):
        return chosen
    raise BadInput(f"the name {out} implies no format: end it in one of {' '.join(_BY_SUFFIX)}, or give --format")


def check_destination(out: Path, inputs: Sequence[Path]) -> None:
    """Refuse an --out that cannot or must not be written. Call it before predicting, which can take long."""
    folder = out.resolve().parent
    if out.exists() and not out.is_file():
        raise BadInput(f"--out {out} is not a plain file: name a file to write")
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise BadInput(f"--out {out} is one of the inputs: choose another name")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise BadInput(f"cannot write {out}: {folder} is not a folder that you can write to; create it or choose one")


def write_results(format_: Format, tables: Sequence[Table], results: Results, out: Path | None) -> None:
    """Write the results to `out`, whole or not at all, or else print them."""
    if out and format_ == Format.CSV and out.suffix.lower() == ".xlsx":
        storage.write_bytes(out.resolve(), as_workbook(list(_sheet_rows(tables, results, typed=True))))
        return
    with redirect_stdout(io.StringIO()) as printed:
        match format_:
            case Format.TABLE:
                print_table(list(_table_rows(tables, results)))
            case Format.JSON:
                print_json(results)
            case Format.CSV:
                printed.write(as_csv(_sheet_rows(tables, results, typed=False)))
            case Format.DOCCANO:
                print_lines(map(_doccano_line, results))
    if format_ == Format.DOCCANO and any(result["links"] and result["links_by"] != BY_MODEL for result in results):
        say("the model has learnt no links, and those of the nearest-part rule are no labels, so they are left out")
    content = printed.getvalue()
    if out:
        storage.write_bytes(out.resolve(), content.encode())
    elif sys.stdout.isatty():
        print_lines(map(printable, re.split("\r?\n", content)[:-1]))
    else:
        sys.stdout.buffer.write(content.encode())


def _entities(tables: Sequence[Table], results: Results) -> Iterator[tuple[int, Row, Mapping[str, Any]]]:
    """Each entity with its table's index and its row. A text without any has one whose fields are empty.

    An entity's `links` are those that it is the head of, each with the text and the start of its tail.
    """
    rows = ((index, row) for index, table in enumerate(tables) for row in table.rows)
    for (index, row), result in zip(rows, results, strict=True):
        entities, links = result["entities"], defaultdict(list)
        for link in result["links"]:
            tail = entities[link["tail"]]
            links[link["head"]].append(f"{link['type']}: {tail['text']} ({tail['start']})")
        for at, entity in enumerate(entities):
            yield index, row, {**entity, "links": "; ".join(links[at]), "links_by": result["links_by"]}
        if not entities:
            yield index, row, dict.fromkeys(_FIELDS, "")


def _table_rows(tables: Sequence[Table], results: Results) -> Iterator[dict[str, object]]:
    for index, row, entity in _entities(tables, results):
        source = tables[index].source
        confidence = f"{entity['confidence']:.1%}" if entity["confidence"] else "-"  # a plug-in may give none
        shown = {"CONFIDENCE": confidence} if entity["type"] else {"TYPE": "-"}
        place = f"{source}:{row.number}" if source else row.number
        yield {"INPUT": place} | {field.upper().replace("_", " "): entity[field] for field in _FIELDS} | shown


def _sheet_rows(tables: Sequence[Table], results: Results, *, typed: bool) -> Iterator[list[Cell]]:
    """The user's own cells stay text, which keeps an order number's leading zeros. `typed` gives ours as numbers."""
    keys = [list(_column_keys(table)) for table in tables]
    columns = dict.fromkeys(key for own in keys for key in own)
    headings = [heading for heading, _ in columns]
    yield [*headings, *_added_headings(headings)]
    for index, row, entity in _entities(tables, results):
        cells = dict(zip(keys[index], row.cells, strict=True))
        confidence = f"{entity['confidence']:.4f}" if entity["confidence"] else ""
        found = {**entity, "confidence": float(confidence) if typed and confidence else confidence}
        yield [*(cells.get(key, "") for key in columns), *(found[field] for field in _FIELDS)]


def _column_keys(table: Table) -> Iterator[tuple[str, int]]:
    """Several tables share the columns that they name alike, while a heading repeated in one stays two columns."""
    seen: Counter[str] = Counter()
    for heading in table.headings:
        seen[heading] += 1
        yield heading, seen[heading]


def _added_headings(headings: Sequence[str]) -> list[str]:
    taken = set(map(folded, headings))
    choices = ([f"entity_{field}{f'_{n}' if n > 1 else ''}" for field in _FIELDS] for n in count(1))
    return next(filter(taken.isdisjoint, choices))


def _doccano_line(result: Mapping[str, Any]) -> str:
    """doccano's page counts UTF-16 units. Where that makes a difference the line says so, to be read back.

    The rule's links are left out: once corrected, the line is a label, and would teach them.
    """
    text = result["input"]
    units = offsets.in_utf_16(text)
    spans = [[units[entity["start"]], units[entity["end"]], entity["type"]] for entity in result["entities"]]
    counting = {offsets.KEY: offsets.UTF_16} if offsets.depends_on_counting(text) else {}
    labels = _with_relations(spans, result["links"]) if result["links_by"] == BY_MODEL else {"label": spans}
    line = json.dumps({"text": text} | labels | counting, ensure_ascii=False)
    # JSON allows U+0085, U+2028 and their kin unescaped, but many programs end a line at them.
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)


def _with_relations(spans: Sequence[Sequence[object]], links: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """As a doccano project with relations imports and exports them."""
    return {
        "entities": [
            {"id": at, "label": name, "start_offset": start, "end_offset": end}
            for at, (start, end, name) in enumerate(spans)
        ],
        "relations": [
            {"id": at, "from_id": link["head"], "to_id": link["tail"], "type": link["type"]}
            for at, link in enumerate(links)
        ],
    }
