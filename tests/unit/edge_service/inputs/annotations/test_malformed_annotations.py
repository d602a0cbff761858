import json
import sys

import pytest
from hypothesis import example, given

from edge_service.inputs.annotations.base import declared_types
from edge_service.inputs.annotations.reading import read_annotations
from protofed import limits
from protofed.names import check_class_name
from tests.harness.bounds import attempt
from tests.harness.mutations import spoilt_json, spoilt_text

TEXT = "pump leaks\n水泵 😀"
SPAN = {"start": 0, "end": 4, "text": "pump", "labels": ["Part"]}
DOCCANO = {"text": TEXT, "label": [[0, 4, "Part"], {"start_offset": 5, "end_offset": 10, "label": "State"}]}
TASK = {"data": {"text": TEXT}, "annotations": [{"updated_at": "2026", "result": [{"value": SPAN}]}]}
MIN_TASK = {"text": TEXT, "annotation_id": 1, "label": [SPAN]}
CONLL = "-DOCSTART- O\n\n# id = 1\npump\tB-Part\nleaks\tO\n\n水 B-Part\n泵 E-Part\n"
BRAT = "T1\tPart 0 4\tpump\nT2\tState 5 7;8 10\tle ks\nR1\tHas Arg1:T1 Arg2:T2\n"


def read(path, **bounds):
    """Every text that is kept is sound, and every other has its reason."""
    found = attempt(read_annotations, [path], **bounds)
    assert found.texts or found.skipped
    assert all(skipped.file == str(path) and 10 < len(skipped.reason) < 1000 for skipped in found.skipped)
    for text in found.texts:
        assert text.text.encode().strip()
        assert all(0 <= e.start < e.end <= len(text.text) and check_class_name(e.type) for e in text.entities)
    return found


@given(spoilt_json(DOCCANO))
@example(json.dumps({"text": "pump", "label": [[0, 4, 10**2000]]}).encode())
def test_spoilt_doccano_records_are_read_or_skipped(saved, content):
    read(saved("orders.jsonl", content))


@given(spoilt_json([TASK, MIN_TASK]))
def test_spoilt_label_studio_tasks_are_read_or_skipped(saved, content):
    read(saved("orders.json", content))


@given(spoilt_text(CONLL, ["B-", "I-Part", "O", "-DOCSTART-", '""', "\u3000", "\x1c"]))
def test_spoilt_conll_is_read_or_skipped(saved, content):
    read(saved("orders.conll", content))


@given(spoilt_text(BRAT))
def test_spoilt_brat_spans_are_read_or_skipped(saved, content):
    saved("order.txt", TEXT)
    read(saved("order.ann", content))


@given(spoilt_text(TEXT))
def test_a_spoilt_brat_text_is_read_or_skipped(saved, content):
    saved("order.txt", content)
    read(saved("order.ann", BRAT))


@given(spoilt_text('# ours\n- Part\n"State", 动作\n'))
def test_a_spoilt_declaration_is_read_or_refused_by_name(saved, content):
    attempt(declared_types, saved("types.txt", content).parent, naming="types.txt")


@pytest.mark.parametrize(
    "record", [DOCCANO | {"label": [["HERE", 4, "Part"]]}, MIN_TASK | {"label": [SPAN | {"text": "HERE"}]}]
)
def test_no_depth_of_nesting_gets_past_the_decoder_to_fail_later(saved, record):
    depths = range(sys.getrecursionlimit() - 150, sys.getrecursionlimit())
    lines = [json.dumps(record).replace('"HERE"', "[" * depth + "]" * depth) for depth in depths]
    assert len(read_annotations([saved("deep.jsonl", "\n".join(lines))]).skipped) == len(depths)


def test_a_long_text_that_is_marked_over_and_over_is_skipped_cheaply(saved):
    text, count = "x" * limits.TEXT_LENGTH, 2000
    saved("order.txt", text)
    for name, content in {
        "order.ann": f"T1\tPart {';'.join(['0 99999'] * count)}\tx",
        "orders.jsonl": json.dumps({"text": text, "label": [[0, 99999, "Part"]] * count}),
    }.items():
        (skipped,) = read(saved(name, content)).skipped
        assert "overlap" in skipped.reason


def test_a_task_of_many_fields_and_spans_is_read_quickly(saved):
    task = MIN_TASK | {f"field{number}": "" for number in range(2000)} | {"label": [SPAN | {"text": ""}] * 2000}
    assert read(saved("orders.json", json.dumps([task]))).labels == {"Part": 1}


@pytest.mark.parametrize(
    ("name", "start", "junk"),
    [
        ("orders.jsonl", json.dumps(DOCCANO) + "\n", "no\n"),
        ("orders.json", f"[{json.dumps(DOCCANO)}", ",10"),
        ("orders.conll", "pump B-P\n" * 2000, "\nno\n"),
    ],
    ids=["lines", "array", "conll"],
)
def test_reading_stops_in_a_file_of_endless_faults(saved, monkeypatch, name, start, junk):
    monkeypatch.setattr(limits, "FILE_FAULTS", 100)
    found = read(saved(name, start + junk * 500_000))
    assert (len(found.texts), len(found.skipped)) == (1, 101)
    assert "the rest is not read" in found.skipped[-1].reason


def test_a_conll_text_without_end_is_not_held_whole(saved, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_LENGTH", 3000)
    (skipped,) = read(saved("orders.conll", "a O\n" * 100_000), mib=6).skipped
    assert "past the limit" in skipped.reason
