import json
import shutil
from collections import Counter

from protofed.job.spec import JobSpec
from tests.harness.plants import drop
from tests.unit.edge_service.tasks.test_inbox_recordings_and_texts import ENTITIES, WINDOWS, record, rows


def references(site):
    site.inbox.look()
    return dict(Counter(sample.label for sample in site.held_out if sample.reference))


def test_the_set_follows_the_folder_and_is_neither_taught_nor_fitted_on(site):
    site = site()
    dents = drop(site.folder / "test/dent", "dots", 6)
    drop(site.folder / "test/scratch", "rows", 1)
    assert (site.round(), references(site), site.tasks.thresholds(0)) == ([], {"dent": 6, "scratch": 1}, [])
    dents[0].unlink()
    dents[1].rename(site.folder / "test/scratch/moved.png")
    site.restart()
    assert references(site) == {entry.name: entry.reference for entry in site.status.classes}
    assert (references(site), site.status.files["reference"]) == ({"dent": 4, "scratch": 2}, 6)


def test_a_taught_file_is_no_reference(site):
    site = site()
    first, *_ = drop(site.folder / "dent", "dots", 5)
    site.round()
    (site.folder / "test/dent").mkdir(parents=True)
    shutil.copy(first, site.folder / "test/dent/copy.png")
    assert (references(site), site.status.files["accepted"]) == ({}, 5)
    assert "has been taught" in site.reasons["test/dent/copy.png"]


def test_a_copy_of_a_reference_is_taught_only_once_that_has_gone(site):
    site = site()
    drop(site.folder / "dent", "dots", 5)
    site.inbox.look()
    shutil.copytree(site.folder / "dent", site.folder / "test/dent")
    assert (site.round(), references(site)) == ([], {"dent": 5})
    assert ["never taught" in reason for reason in site.reasons.values()] == [True] * 5
    shutil.rmtree(site.folder / "test")
    assert (len(site.round()), references(site)) == (5, {})


def test_new_references_start_one_round_that_teaches_nothing(site):
    site = site()
    drop(site.folder / "dent", "dots", 5)
    site.round()
    drop(site.folder / "test/dent", "dots", 2)
    assert (site.round(), site.round(), site.done) == ([], [], 2)
    drop(site.folder / "dent", "dots", 5)
    assert len(site.round()) == 5


def test_a_stored_job_must_opt_in(site):
    site = site()
    stored = site.job.model_dump(mode="json")
    del stored["scenario"]["reference"]
    site.tasks.job = old = JobSpec.given_again(stored, JobSpec.from_stored(stored))
    drop(site.folder / "test/dent", "dots", 2)
    assert references(site) == {}
    assert "set scenario.reference to true" in "".join(site.reasons.values())
    for job, expected in ((site.job, {"dent": 2}), (old, {})):
        site.tasks.job = job
        site.inbox.look()
        assert references(site) == {entry.name: entry.reference for entry in site.status.classes} == expected


def test_the_set_is_bounded_and_a_recording_is_sampled_from_end_to_end(site):
    site = site(learner=WINDOWS)
    files = [record(site.folder / f"test/leak/{number}.csv", 1000 * number, 806) for number in range(6)]
    assert references(site) == {"leak": 1000}
    assert (max(rows(site.held_out)), list(site.reasons)) == (4803, ["test/leak/5.csv"])
    files[0].unlink()
    assert (references(site), site.reasons, max(rows(site.held_out))) == ({"leak": 1000}, {}, 5803)


def test_texts_under_test_are_scored_unless_they_have_been_taught(site):
    def write_orders(path, numbers):
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(json.dumps({"text": f"pump {n}", "label": [[0, 4, "Part"]]}) + "\n" for n in numbers))

    site = site(learner=ENTITIES, held_out_fraction=0)
    write_orders(site.folder / "first.jsonl", range(10))
    assert len(site.round()) == 10
    write_orders(site.folder / "test/orders.jsonl", range(8, 15))
    write_orders(site.folder / "second.jsonl", range(13, 21))
    assert (len(site.round()), references(site)) == (6, {"": 5})
    assert "2 test texts have been taught, so they are not scored as a reference" in site.status.warnings
    shutil.rmtree(site.folder / "test")
    assert references(site) == {}
