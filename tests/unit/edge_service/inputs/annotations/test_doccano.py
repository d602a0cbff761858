import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_service.inputs.annotations.reading import read_annotations
from edge_service.inputs.texts import assemble
from protofed import limits

TEXT = "😀 pump\u2028leaks"
SPAN = {"id": 7, "label": "P", "start_offset": 2, "end_offset": 6}
GOOD = json.dumps({"text": "fan", "label": [[0, 3, "P"]]})


@pytest.mark.parametrize(
    "record",
    [
        {"text": TEXT, "label": [[2, 6, "P"]]},
        {"text": TEXT, "labels": [[2, 6, "P"]], "meta": {}},
        {"text": TEXT, "label": [[2.0, "6", "P"]]},
        {"data": TEXT, "label": [[2, 6, "P"]]},
        {"text": TEXT, "annotations": [SPAN]},
        {"text": TEXT, "entities": [SPAN], "relations": [], "label": []},
        {"text": TEXT, "label": [[2, 6, "P"]], "entities": [[0, 1, "stale"]], "confidence": [0.9]},
    ],
)
def test_every_layout_gives_the_same_text(marked, record):
    expected = ["😀 [P:pump]\u2028leaks"]
    assert marked("a.jsonl", json.dumps(record, ensure_ascii=False)) == expected
    assert marked("a.txt", json.dumps(record)) == expected
    assert marked("array.json", [record]) == expected
    assert marked("object.json", record) == expected


def test_the_longest_of_overlapping_spans_wins_and_then_the_earliest(read, marked):
    record = {"text": "abcdefghij", "label": [[0, 2, "A"], [1, 5, "B"], [7, 9, "C"], [6, 8, "D"], [5, 6, "E"]]}
    assert marked("a.json", record) == ["a[B:bcde][E:f][D:gh]ij"]
    assert read("a.json", record).overlaps == 2


def test_spans_are_trimmed_before_they_are_compared(marked):
    assert marked("a.json", {"text": " oil leak ", "label": [[0, 5, "P"], [4, 10, "S"]]}) == [" [P:oil] [S:leak] "]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "pump", "label": [[0, 4, "P"]', "not valid JSON"),
        ('{"text": ' + "[" * 100_000, "too deep"),
        ("17", "no text"),
        ('{"text": "pump"}', "not annotated"),
        ('{"text": " ", "label": []}', "empty"),
        ('{"text": "\\ud83d", "label": []}', "half of a character"),
        ('{"text": "pump", "label": ["urgent"]}', "not a span"),
        ('{"text": "pump", "label": [[0, 3.5, "P"]]}', "'3.5' is not an offset"),
        ('{"text": "pump", "label": [[0, 5, "P"]]}', "0 to 5 is no part of a text of 4"),
        ('{"text": "pump", "label": [[-1, 2, "P"]]}', "no part of a text"),
        ('{"text": "a b", "label": [[1, 2, "P"]]}', "only whitespace"),
        ('{"text": "pump", "label": [[0, 4, "\\u001b[2J"]]}', "cannot be a class name"),
        ('{"text": "pump", "annotations": [{"start_offset": 0, "end_offset": 4, "label": 3}]}', "Text label"),
        (json.dumps({"text": "x" * (limits.TEXT_LENGTH + 1), "label": []}), "past the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_record_is_skipped_by_line(read, line, cause):
    reading = read("a.jsonl", f"{GOOD}\n\n{line}\n{GOOD}\n")
    [skipped] = reading.skipped
    assert (len(reading.texts), skipped.line) == (2, 3)
    assert cause in skipped.reason


@pytest.mark.parametrize(
    ("end", "cause"), [(',\n{"text": "pu', "not valid JSON"), ("\n", "not valid JSON"), ("\n][]", "more follows")]
)
def test_a_damaged_array_keeps_the_records_before_the_damage(read, end, cause):
    reading = read("a.json", f"[\n{GOOD}{end}")
    [skipped] = reading.skipped
    assert (len(reading.texts), skipped.line) == (1, 3)
    assert cause in skipped.reason


@settings(derandomize=True, deadline=None)
@given(st.text("a泵😀 \n\u3000", min_size=1, max_size=20), st.lists(st.tuples(st.integers(0, 19), st.integers(1, 6))))
def test_any_spans_come_out_sorted_apart_trimmed_and_accounted_for(tmp_path_factory, tail, stretches):
    text = f"a{tail}"
    spans = [[start, min(start + n, len(text)), "P"] for start, n in stretches if text[start : start + n].strip()]
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text(json.dumps({"text": text, "label": spans, "offsets": "characters"}))
    reading = read_annotations([path])
    [found] = reading.texts
    assert found.text == text
    assert len(found.entities) + reading.overlaps == len(spans)
    assert all(left.end <= right.start for left, right in pairwise(found.entities))
    assert {text[e.start : e.end] for e in found.entities} <= {text[start:end].strip() for start, end, _ in spans}


def record(text, *spans, **more):
    return {"text": text, "label": [[*span, "P"] for span in spans], **more}


@pytest.mark.parametrize("start", [9, 11, 6, 10], ids=["characters", "UTF-16", "graphemes", "UTF-16 and CRLF as one"])
def test_spans_are_counted_in_the_way_that_fits_the_words(marked, start):
    text = "👨\u200d🔧 at\r\n gearbox hums loudly"
    assert marked("a.json", record(text, (start, start + 7))) == [text.replace("gearbox", "[P:gearbox]")]


def test_other_texts_of_the_file_or_its_own_key_settle_a_text_without_spaces(read, marked):
    chinese = "🔥主电机过热停机"
    assert marked("a.json", [record(chinese, (3, 5)), record("🔥 fan", (3, 6))])[0] == "🔥主[P:电机]过热停机"
    assert marked("a.json", [record(chinese, (2, 4)), record("🔥 fan", (2, 5))])[0] == "🔥主[P:电机]过热停机"
    assert marked("a.json", record(chinese, (3, 5), offsets="utf-16")) == ["🔥主[P:电机]过热停机"]
    reading = read("a.json", record(chinese, (3, 5)))
    assert reading.texts == []
    assert '"offsets": "utf-16"' in reading.skipped[0].reason


def test_texts_without_entities_are_not_all_that_a_faulty_file_teaches(read):
    reading = read("a.json", [record("fan", (0, 9)), record("all fine")])
    assert reading.texts == []
    assert "would teach that there are none" in reading.skipped[-1].reason


def export(folder, name, labelled, ids=range(4)):
    records = (record(f"fan {n}", *[(0, 3)] * (n in labelled), id=n) for n in ids)
    (folder / name).write_text("\n".join(map(json.dumps, records)))
    return folder / name


def taught(folder, new=()):
    corpus = assemble(folder, read_annotations([folder]).by_file(), print, new=new)
    return sorted(int(sample.text[-1]) for sample in corpus.train if sample.entities)


def test_a_members_blank_copy_erases_nothing_whenever_it_arrives(tmp_path):
    files = [export(tmp_path, "ann.jsonl", {0, 1}), export(tmp_path, "bo.jsonl", {2}), export(tmp_path, "cy.jsonl", {})]
    assert [taught(tmp_path, new) for new in ([], files, files[1:], files[2:])] == [[0, 1, 2]] * 4
    assert [file.samples for file in read_annotations([tmp_path]).files] == [3, 2, 1]


@pytest.mark.parametrize("ids", [[3], range(4), range(5)], ids=["that text", "all texts", "more texts"])
def test_a_later_export_may_remove_a_texts_entities(tmp_path, ids):
    export(tmp_path, "first.jsonl", {0, 1, 2, 3})
    assert taught(tmp_path, [export(tmp_path, "second.jsonl", {0, 1, 2}, ids)]) == [0, 1, 2]
