import json
import time

import numpy as np
import pytest

from tests.harness.recordings import write_recording
from tests.harness.texts import linked_record, work_orders, write_orders

WINDOWS = {"name": "statistics", "encoder": {"name": "window-statistics", "columns": ["row"], "window": 8, "stride": 2}}
ENTITIES = {"name": "entities", "types": ["Part", "State", "Action"]}


def record(path, first, rows):
    """Each value is a row number of its own, so a window shows which rows it covers."""
    return write_recording(path, np.arange(first, first + rows, dtype=float)[None], ["row"])


def rows(samples):
    return {value for sample in samples for value in sample.source.flat}


def test_held_out_windows_share_no_row_with_taught_ones_even_as_a_recording_grows(site):
    site = site(learner=WINDOWS, held_out_per_class=12, samples_per_class=40)
    taught = []
    for length in (100, 130, 135, 400):
        record(site.folder / "leak/line.csv", 0, length)
        while task := site.round():
            taught += task
            assert 0 < len(site.held_out) <= 12
            assert not rows(taught) & rows(site.held_out)
    assert len(set(taught)) == len(taught) > 100
    assert max(rows(taught) | rows(site.held_out)) == 399


def test_short_recordings_are_held_out_whole(site):
    site = site(learner=WINDOWS)
    for number in range(20):
        record(site.folder / f"leak/{number}.csv", 100 * number, 12)
    taught, held_out = ({value // 100 for value in rows(part)} for part in (site.round(), site.held_out))
    assert (len(held_out), len(taught), taught & held_out) == (4, 16, set())


def test_a_moved_recording_corrects_all_its_windows_and_a_bad_one_is_named(site):
    site = site(learner=WINDOWS)
    file = record(site.folder / "leak/a.csv", 0, 100)
    write_recording(site.folder / "leak/b.csv", np.ones((1, 30)), ["flow"])
    taught = site.round()
    assert "row" in site.reasons["leak/b.csv"]
    (site.folder / "rattle").mkdir()
    file.rename(site.folder / "rattle/a.csv")
    assert {(s.key, s.was, s.label) for s in site.round()} == {(s.key, "leak", "rattle") for s in taught}
    assert {sample.label for sample in site.held_out} == {"rattle"}


def test_a_recording_that_has_grown_and_moved_is_corrected_too(site):
    site = site(learner=WINDOWS)
    first = record(site.folder / "leak/a.csv", 0, 30)
    taught = site.round()
    first.unlink()
    record(site.folder / "rattle/a.csv", 0, 32)
    assert {sample.key for sample in site.round() if sample.was == "leak"} == {sample.key for sample in taught}


def test_one_long_recording_does_not_keep_the_next_from_being_taught(site):
    site = site(learner=WINDOWS, held_out_per_class=20)
    record(site.folder / "leak/long.csv", 0, 1000)
    site.round()
    record(site.folder / "leak/next.csv", 2000, 46)
    assert len(site.round()) >= 13  # of 20


def test_the_latest_labels_hold_whatever_becomes_of_the_files(site):
    site = site(learner=ENTITIES)

    def put(name, text, end):
        (site.folder / name).write_text(json.dumps({"text": text, "label": [[0, end, "Part"]]}))
        return [(sample.text, sample.entities[0].end) for sample in site.round()]

    assert put("orders.jsonl", "air filter", 3) == [("air filter", 3)]
    assert put("corrected.jsonl", "air filter", 10) == [("air filter", 10)]
    (site.folder / "corrected.jsonl").unlink()
    assert put("more.jsonl", "pump", 4) == [("pump", 4)]
    assert put("copy-of-orders.jsonl", "air filter", 3) == []
    assert (put("more.jsonl", "pump", 2), put("more.jsonl", "pump", 4)) == ([("pump", 2)], [("pump", 4)])


def test_a_file_that_never_settles_keeps_no_other_waiting(site, monkeypatch):
    site = site(learner=ENTITIES, settle_seconds=2)
    write_orders(site.folder / "done.jsonl", 3)
    for now in (1, 5):
        monkeypatch.setattr(time, "monotonic", lambda now=now: now)
        write_orders(site.folder / "growing.jsonl", now, seed=1)
        task = site.round()
    assert {sample.text for sample in task} == {record["text"] for record in work_orders(3)}


def test_new_and_corrected_texts_are_the_next_task(site):
    site = site(learner=ENTITIES)
    records = list({record["text"]: record for record in work_orders(40)}.values())[:30]
    export = site.folder / "export.jsonl"
    export.write_text("\n".join(map(json.dumps, records)) + "\nnot json\n")
    task = site.round()
    assert (len(task), len(site.held_out)) == (24, 6)
    assert site.reasons["export.jsonl"].startswith("left out line 31: not valid JSON")

    changed = next(record for record in records if record["text"] == task[0].text)
    changed["label"].pop()
    export.write_text("\n".join(map(json.dumps, records)))
    assert [(sample.text, len(sample.entities)) for sample in site.round()] == [(task[0].text, 2)]
    export.unlink()
    assert (site.round(), len(site.held_out)) == ([], 6)


def test_texts_wait_for_a_broken_declaration_and_test_files_are_not_learnt(site):
    site = site(learner=ENTITIES)
    write_orders(site.folder / "orders.jsonl", 3)
    write_orders(site.folder / "pressure_test.jsonl", 3, seed=1)
    (site.folder / "types.txt").write_text("# none yet")
    assert site.round() == []
    assert "names no type" in site.reasons["orders.jsonl"]
    (site.folder / "types.txt").write_text("Part")
    assert [sample.annotated for sample in site.round()] == [{"Part"}] * 3
    assert list(site.reasons) == ["pressure_test.jsonl"]


def test_every_window_of_an_accepted_recording_is_in_one_of_the_counts(site):
    site = site(learner=WINDOWS, held_out_per_class=10)
    for number in range(60):
        record(site.folder / f"leak/{number}.csv", 100 * number, 24)
    site.round()
    (leak,) = site.status.classes
    assert leak.unused > 0
    assert leak.taught + leak.held_out + leak.waiting + leak.held_back + leak.unused == 60 * 9


def test_a_doccano_members_empty_file_erases_nothing_and_a_correction_does(site):
    site = site(learner=ENTITIES)

    def put(name, ids, label):
        lines = (json.dumps({"id": n, "text": f"fan {n}", "label": label}) for n in ids)
        (site.folder / name).write_text("\n".join(lines))
        return {sample.text: len(sample.entities) for sample in site.round()}

    assert put("ann.jsonl", range(3), [[0, 3, "Part"]]) == {"fan 0": 1, "fan 1": 1, "fan 2": 1}
    assert put("bo.jsonl", range(3), []) == {}
    assert put("fixed.jsonl", [1], []) == {"fan 1": 0}


@pytest.mark.parametrize("links", [[], ["has"]])
def test_a_change_of_links_is_taught_only_by_a_job_that_learns_them(site, links):
    site = site(learner=ENTITIES | {"links": links})
    (site.folder / "a.jsonl").write_text(json.dumps(linked_record((0, 1, "has"))))
    assert [len(sample.links) for sample in site.round()] == [len(links)]
    (site.folder / "a.jsonl").write_text(json.dumps(linked_record((1, 0, "has"))))
    assert [sample.links[0].head.start for sample in site.round()] == [5] * len(links)
