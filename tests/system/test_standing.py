"""Standing jobs: a real cloud, and real edges that watch their inboxes."""

import json
import shutil
import time

import numpy as np
import pytest

from protofed.errors import WrongState
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import protofed_json, sets, wait_for
from tests.harness.plants import CONV4, INBOX, STATISTICS, drop, promote, settled
from tests.harness.recordings import COLUMNS, signal, write_recording, write_recordings
from tests.harness.texts import WORDS, work_orders, write_encoder, write_orders


def job_file(cloud, tmp_path):
    (path := tmp_path / "job.yaml").write_text(cloud.job().job_json)
    return path


def test_an_unknown_fault_is_kept_for_review_and_once_filed_every_plant_knows_it(cloud, plants):
    berlin, suzhou, toledo = everyone = plants("berlin", "suzhou", "toledo")
    (asked,) = drop(berlin.state / "asked", "rows", 1)
    with pytest.raises(WrongState, match="not ready"):
        berlin.client.classify(asked)
    berlin.drop("Rows", 30, "rows")
    suzhou.drop("rows ", 30, "rows")
    suzhou.drop("columns", 30)
    suzhou.drop("too few", 4, "dots")
    assert sorted(map(str.lower, settled(cloud, everyone).classes)) == ["columns", "rows"]
    assert [part.name for part in cloud.rounds()[-1].edges] == ["berlin", "suzhou"]  # toledo has nothing to give

    assert all(toledo.client.classify(path).unknown for path in drop(toledo.state / "line", "dots", 10))
    shutil.move(toledo.served.review_folder, toledo.inbox / "点")
    wait_for(lambda: "点" in berlin.served.classes)
    answers = [berlin.client.classify(path) for path in drop(berlin.state / "line", "dots", 10)]
    assert {answer.label for answer in answers} == {"点"}
    assert sum(answer.unknown for answer in answers) <= 3

    status = cloud.command("edge", "status", "--state", suzhou.state).stdout
    assert "needs 1 more new or moved in 'too few'" in status
    assert "waiting for new data" in cloud.command("job", "list").stdout


@pytest.mark.parametrize("source", ["inbox", "own-folder"])
def test_three_spellings_at_three_sites_are_one_class(cloud, plants, source):
    for site, spelling in (("a", "Crack"), ("b", "crack "), ("c", "crack")):
        drop(cloud.state.parent / site / "data/job" / spelling, "rows", 10)
        drop(cloud.state.parent / site / "data/job/dots", "dots", 10)
    scenario = INBOX if source == "inbox" else {"source": source, "shares": 3}
    everyone = plants("a", "b", "c", scenario=scenario, learner=CONV4)
    wait_for(lambda: {part.name for completed in cloud.rounds() for part in completed.edges} == {"a", "b", "c"})
    assert [name.lower() for name in wait_for(lambda: everyone[0].served).classes] == ["crack", "dots"]
    assert len(cloud.job().classes) == 2


def test_new_data_starts_the_set_rounds_no_more_often_than_the_interval(cloud, plants, tmp_path):
    (berlin,) = plants("berlin", rounds=2, scenario=INBOX | {"interval_seconds": 3600})
    berlin.drop("rows", 5)
    assert settled(cloud, [berlin]).round == 2
    berlin.drop("dots", 5)
    wait_for(lambda: "interval" in cloud.job().waiting_for)
    cloud.restart()
    assert cloud.job().round == 2
    assert cloud.json("job", "update", job_file(cloud, tmp_path), *sets("scenario.interval_seconds=0"))["changed"]
    assert (settled(cloud, [berlin]).round, berlin.served.classes) == (4, ("dots", "rows"))
    refusal = cloud.command("job", "update", job_file(cloud, tmp_path), *sets("learner.shrinkage=0.5"), status=2)
    assert "learner differs from the running job's" in refusal.stderr


def test_one_busy_plant_does_not_erode_the_classes_of_a_quiet_one(cloud, plants):
    busy, quiet = everyone = plants("busy", "quiet", learner=CONV4, rounds=2)
    quiet.drop("rows", 12)
    quiet.drop("columns", 12)
    first = settled(cloud, everyone).round
    for folder in quiet.inbox.iterdir():
        shutil.rmtree(folder)
    for _ in range(3):
        busy.drop("dots", 25)
        busy.drop("noise", 25)
        settled(cloud, everyone)
    later = cloud.rounds()[first:]
    assert len(later) >= 6
    for completed in later:
        part = next(part for part in completed.edges if part.name == "quiet")
        assert (part.samples, "loss" in part.training_metrics, part.weight > 0.3) == (20, True, True)
    assert [busy.names(kind) for kind in ("rows", "columns", "dots")] == [[k] * 5 for k in ("rows", "columns", "dots")]

    # Batch-norm statistics travel too, so the two answer alike to the last digit.
    (asked,) = drop(busy.state / "asked", "noise", 1)
    assert busy.client.classify(asked) == quiet.client.classify(asked)

    quiet.stop()  # a plant that is shut holds nothing up, and its classes stay
    busy.drop("dots", 10)
    assert list(settled(cloud, [busy]).classes) == ["columns", "dots", "noise", "rows"]


def test_an_edge_that_missed_two_classes_catches_up_and_a_rollback_has_fewer(cloud, plants):
    berlin, suzhou = everyone = plants("berlin", "suzhou")
    berlin.drop("rows", 8)
    berlin.drop("columns", 8)
    old = settled(cloud, everyone).promoted_version
    suzhou.stop()
    for name in ("dots", "noise"):
        berlin.drop(name, 8)
        settled(cloud, [berlin])
    suzhou.start().serves("columns", "dots", "noise", "rows")
    assert suzhou.names("dots") == ["dots"] * 5

    assert cloud.json("model", "promote", "job", old)["pinned"]
    assert suzhou.serves("columns", "rows").version == old
    assert set(suzhou.names("dots")) <= {"columns", "rows"}
    cloud.kill()
    suzhou.stop()
    suzhou.start().drop("rows", 5)
    assert suzhou.names("rows") == ["rows"] * 5
    wait_for(lambda: suzhou.status["classes"])
    cloud.restart()
    job = settled(cloud, everyone)
    assert (job.promoted_version, [part.name for part in cloud.rounds()[-1].edges][-1]) == (old, "suzhou")
    assert promote(cloud, None).promoted_version == job.round
    berlin.serves("columns", "dots", "noise", "rows")
    assert "has no sealed version 99" in cloud.command("model", "promote", "job", 99, status=2).stderr


def test_the_gate_keeps_a_mislabelled_folder_from_the_lines_until_it_is_corrected(cloud, plants, tmp_path):
    berlin, suzhou = everyone = plants("berlin", "suzhou", promotion="gated")
    berlin.drop("rows", 60)
    berlin.drop("columns", 60)
    good = settled(cloud, everyone).promoted_version
    suzhou.drop("stripes", 19, "rows")
    job = settled(cloud, everyone)
    assert (job.promoted_version, suzhou.served.classes) == (good, ("columns", "rows"))
    assert job.held_back.startswith("recall falls: 'rows' at berlin from 12 to")
    assert cloud.json("model", "list", "job")[-1]["held_back"] == job.held_back
    assert (
        "held version"
        in cloud.command("model", "export", "job", "--out", tmp_path / "model", "--version", job.round).stderr
    )
    assert "| stripes | 19 |" in (tmp_path / "model/model.md").read_text()

    (suzhou.inbox / "stripes").rename(suzhou.inbox / "rows")
    wait_for(lambda: cloud.job().round > job.round)
    job = settled(cloud, everyone)
    assert (job.promoted_version, job.held_back, list(job.classes)) == (job.round, "", ["columns", "rows"])


@pytest.mark.parametrize("learner", [STATISTICS, CONV4], ids=["statistics", "prototypes"])
def test_classes_are_mapped_and_retired_while_the_job_runs_and_that_can_be_undone(cloud, plants, learner):
    berlin, suzhou = everyone = plants("berlin", "suzhou", learner=learner, promotion="manual")
    berlin.drop("scratch", 25, "rows")
    berlin.drop("dots", 8)
    berlin.drop("noise", 8)
    suzhou.drop("划伤", 25, "rows")
    before = settled(cloud, everyone)
    assert (before.promoted_version, suzhou.served) == (0, None)

    def update(**keys):
        job = json.loads(before.job_json) | keys
        cloud.rpc.UpdateJob(pb.UpdateJobRequest(job_json=json.dumps(job)))
        return settled(cloud, everyone)

    job = update(classes={"same": {"划伤": "Scratch"}, "retired": ["NOISE"]}, promotion="automatic")
    assert (suzhou.served.classes, suzhou.names("rows")) == (("Scratch", "dots"), ["Scratch"] * 5)
    assert dict(job.metrics_by_label).keys() == ({"Scratch", "dots"} if learner is STATISTICS else {"Scratch"})
    assert list(update().classes) == ["Scratch", "dots", "noise", "划伤"]


def test_recordings_teach_and_are_classified_window_by_window(cloud, plants):
    encoder = {"name": "window-statistics", "columns": COLUMNS, "window": 20}
    berlin, suzhou = everyone = plants("berlin", "suzhou", learner={"name": "statistics", "encoder": encoder})
    write_recordings(berlin.inbox, ["steady", "leak"], rows=400)
    write_recordings(suzhou.inbox, ["rattle"], rows=400)
    assert settled(cloud, everyone).metrics["accuracy"] == 1
    random = np.random.default_rng(7)
    turning = np.hstack([signal("steady", random, 40), signal("rattle", random, 100)])
    answer = berlin.client.classify(write_recording(berlin.state / "a.csv", turning))
    assert (answer.label, answer.unknown) == ("rattle", False)
    assert [(w.first_row, w.label) for w in answer.windows[::12]] == [(2, "steady"), (122, "rattle")]
    assert berlin.client.classify(write_recording(berlin.state / "b.csv", signal("overheat", random))).unknown


def test_annotations_in_one_inbox_teach_every_plant_to_extract(cloud, plants, tmp_path):
    models = write_encoder(tmp_path / "models/tiny").parent
    learner = {"name": "entities", "types": ["Part", "State", "Action"], "encoder": "tiny", "trained_layers": "all"}
    learner |= {"learning_rate": 0.003, "head_learning_rate": 0.01, "lstm_width": 16, "epochs": 2}
    berlin, suzhou = everyone = plants("berlin", "suzhou", models=models, learner=learner, rounds=3)
    write_orders(berlin.inbox / "week-1.jsonl", 100)
    (berlin.inbox / "spellings.csv").write_text("term,preferred\npump,Kreiselpumpe\n")
    assert settled(cloud, everyone).metrics["f1"] > 0.9
    (found,) = suzhou.client.extract(["replace the pump"])
    assert [(entity.type, entity.text) for entity in found.entities] == [("Action", "replace"), ("Part", "pump")]
    assert ([(link.head, link.tail) for link in found.links], found.links_by) == ([(0, 1)], "nearest-part")
    terms = [plant.client.extract(["replace the pump"])[0].entities[1].term for plant in everyone]
    assert terms == ["Kreiselpumpe", "pump"]  # a list stays at its plant
    (tmp_path / "export.csv").write_text("text,cost\npump leaks,5\nreplace the pump,7\n")
    asked = ("--state", suzhou.state, "export.csv", "--column", "text", "--out", "records.csv")
    top = protofed_json("records", *asked, cwd=tmp_path)["most_costly"]
    assert [(line["part"], line["cost"]) for line in top] == [("pump", 5)]


def test_a_term_list_and_raw_orders_alone_get_a_version_past_the_gate(cloud, plants, tmp_path):
    models = write_encoder(tmp_path / "models/tiny").parent
    learner = {"name": "entities", "types": ["Part", "State"], "encoder": "tiny", "trained_layers": "all"}
    learner |= {"learning_rate": 0.003, "head_learning_rate": 0.01, "lstm_width": 16, "epochs": 2}
    (berlin,) = plants("berlin", models=models, learner=learner, rounds=3, promotion="gated")
    berlin.inbox.mkdir(parents=True, exist_ok=True)
    (berlin.inbox / "orders.txt").write_text("\n".join(order["text"] for order in work_orders(100)))
    (berlin.inbox / "parts.txt").write_text("\n".join(WORDS["Part"]))
    job = settled(cloud, [berlin])
    assert (job.promoted_version, dict(job.metrics), list(job.alerts)) == (3, {}, [])
    (found,) = berlin.client.extract(["replace the pump"])
    assert ("Part", "pump") in [(entity.type, entity.text) for entity in found.entities]
    swapped = json.loads(job.job_json) | {"roles": {"part": "State", "fault": "Part"}}
    cloud.rpc.UpdateJob(pb.UpdateJobRequest(job_json=json.dumps(swapped)))
    wait_for(lambda: "State" in berlin.client.models()[0].roles_json)


def test_an_idle_job_writes_nothing(cloud, plants):
    (berlin,) = plants("berlin")
    berlin.drop("rows", 5)
    settled(cloud, [berlin])

    def written():
        return {path: path.stat().st_mtime_ns for state in (cloud.state, berlin.state) for path in state.rglob("*")}

    def stays_the_same():
        before = written()
        time.sleep(20 * INBOX["poll_seconds"])
        return written() == before

    assert wait_for(stays_the_same, 60)


def test_a_reference_set_scores_the_model_without_teaching_it(cloud, plants):
    (plant,) = plants("berlin")
    plant.drop("rows", 10)
    plant.drop("dots", 10)
    before = settled(cloud, [plant]).promoted_version
    plant.drop("test/dots", 4, "rows")  # mislabelled, so that it shows in the scores
    wait_for(lambda: cloud.job().promoted_version > before, 60)
    settled(cloud, [plant])
    assert plant.taught() == {"dots": 10, "rows": 10}
    shown = json.loads(cloud.command("job", "show", "job", "--json").stdout)
    assert shown["metrics"]["balanced_accuracy"] == 0.5
    assert "REFERENCE" in cloud.command("edge", "status", "--state", plant.state).stdout
