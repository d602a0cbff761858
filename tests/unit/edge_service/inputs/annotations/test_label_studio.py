import pytest


def span(start, end, text, *labels):
    return {"start": start, "end": end, "text": text, "labels": list(labels)}


def annotation(*spans, **fields):
    return {"result": [{"type": "labels", "value": value} for value in spans], **fields}


def task(text, *annotations, **fields):
    return {"data": {"text": text}, "annotations": list(annotations), **fields}


PUMP, LEAKS = span(0, 4, "pump", "P"), span(5, 10, "leaks", "S")


def test_json_min_gives_what_the_full_export_gives(marked):
    full = [task("pump leaks", annotation(PUMP, {"choices": ["urgent"]})), task("fine", annotation())]
    least = [{"text": "pump leaks", "ner": [PUMP], "annotation_id": 1}, {"text": "fine", "annotation_id": 2}]
    assert marked("full.json", full) == marked("min.json", least) == ["[P:pump] leaks", "fine"]


def test_predictions_and_cancelled_annotations_do_not_count(read):
    tasks = [task("pump", predictions=[annotation(PUMP)]), task("pump", annotation(PUMP, was_cancelled=True))]
    reading = read("a.json", [*tasks, {"text": "pump", "id": 3}])
    assert reading.texts == []
    assert [skip.reason[:28] for skip in reading.skipped] == [f"item {n}: nobody has annotated" for n in (1, 2, 3)]
    assert reading.skipped[0].line == 2


def test_the_ground_truth_counts_or_else_the_latest_annotation(marked):
    old, new = annotation(PUMP, updated_at="2025-01-01"), annotation(LEAKS, updated_at="2025-02-01")
    tasks = [task("pump leaks", new, old), task("pump leaks", new, {**old, "ground_truth": True})]
    assert marked("a.json", tasks) == ["pump [S:leaks]", "[P:pump] leaks"]


@pytest.mark.parametrize("start", [5, 7, 4, 6], ids=["characters", "UTF-16", "CRLF as one", "both"])
def test_the_quote_tells_how_offsets_were_counted(marked, start):
    tasks = [task("😀😀\r\n-pump leaks", annotation(span(start, start + 4, "pump", "P")))]
    assert marked("a.json", tasks) == ["😀😀\r\n-[P:pump] leaks"]


def test_a_quote_may_spell_out_its_line_end(marked):
    assert marked("a.json", [task("oil\npump", annotation(span(0, 8, "oil\\npump", "P")))]) == ["[P:oil\npump]"]


def test_the_text_is_the_field_that_holds_the_quotes(marked):
    fields = {"text": "something that is longer", "report": "pump leaks"}
    assert marked("a.json", [{"data": fields, "annotations": [annotation(PUMP)]}]) == ["[P:pump] leaks"]


def test_a_second_label_on_a_span_is_an_overlap(read):
    reading = read("a.json", [task("pump", annotation(span(0, 4, "pump", "P", "A")))])
    assert (reading.labels, reading.overlaps) == ({"P": 1}, 1)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (span(0, 4, "belt", "P"), "is not the quoted 'belt'"),
        (span(0, 4, "pump"), "give it a label"),
        (span("/p[1]", "/p[1]", "pump", "P"), "is not an offset"),
    ],
)
def test_a_faulty_span_costs_only_its_own_task(read, value, cause):
    reading = read("a.json", [task("pump", annotation(value)), task("pump", annotation(PUMP))])
    [skipped] = reading.skipped
    assert cause in skipped.reason
    assert len(reading.texts) == 1
