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


@pytest.mark.parametrize("step", [1, -1])
def test_of_a_tasks_rows_in_json_min_the_latest_counts(marked, step):
    rows = [
        {"id": 7, "text": "pump leaks", "ner": [spans], "annotation_id": number, "updated_at": time}
        for spans, number, time in [(PUMP, 1, "2025-03-01"), (LEAKS, 2, "2025-02-01")]
    ]
    assert marked("a.json", rows[::step]) == ["[P:pump] leaks"]


def test_a_taxonomy_gives_its_last_name_unless_it_refines_a_label(marked):
    pump, leaks = ({key: value[key] for key in ("start", "end", "text")} for value in (PUMP, LEAKS))
    regions = [pump | {"taxonomy": [["Part", "Pump"]]}, leaks | {"taxonomy": [["Bad"]]}, LEAKS]
    full = task("pump leaks", annotation(*regions, leaks | {"choices": ["sure"]}, {"taxonomy": [["Urgent"]]}))
    least = {"text": "pump leaks", "annotation_id": 1, "kind": regions[:2], "ner": [LEAKS]}
    assert marked("full.json", [full]) == marked("min.json", [least]) == ["[Pump:pump] [S:leaks]"]


def on(**regions):
    return {"result": [{"to_name": tag, "value": value} for tag, value in regions.items()]}


def test_spans_lie_on_the_field_that_their_tag_names(marked):
    data = {"title": "pump leaks", "body": "pump leaks at the seal"}
    tasks = [{"data": data, "annotations": [made]} for made in (on(title=PUMP), on())]
    assert marked("a.json", tasks) == ["[P:pump] leaks", "pump leaks"]
    both = {"data": data, "annotations": [on(title=PUMP, body=LEAKS)]}
    assert marked("a.json", [both]) == ["[P:pump] leaks", "pump [S:leaks] at the seal"]


def test_fields_that_fit_alike_are_told_apart_by_the_other_tasks_or_refused(read, marked):
    rows = [{"title": "pump", "body": body, "ner": [PUMP]} for body in ("pump leaks", "the pump")]
    assert marked("a.json", rows) == ["[P:pump]"] * 2
    assert "fit the fields 'title', 'body' alike" in read("a.json", rows[:1]).skipped[0].reason


@pytest.mark.parametrize("link", ["/data/local-files/?d=my orders/1.txt", "s3://orders/1.txt"])
@pytest.mark.parametrize("spans", [[], [span(0, 4, "", "P")], [PUMP]])
def test_a_link_is_not_taken_for_the_text(read, link, spans):
    reading = read("a.json", [{"data": {"text": link, "site": "Hall 2"}, "annotations": [annotation(*spans)]}])
    assert reading.texts == []
    assert "holds a link" in reading.skipped[0].reason
