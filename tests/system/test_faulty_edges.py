"""Real edges, of which one is noisy, diverges, is slow or is gone."""

import time
from dataclasses import replace

import numpy as np

from benchmarks.faulty_edge import edges, run_digits
from edge_service.learners.seam import SEEDED
from tests.harness.cloud import LiveCloud

NAMES = ["berlin", "suzhou", "toledo"]
SMALL = {"episodes": 20, "encoder": {"image_size": 16, "channels": 1, "width": 8}}


def finish(cloud):
    return cloud.json("job", "watch", "job")


def test_an_edge_that_sends_noise_a_hundredfold_costs_under_two_points(tmp_path, caplog):
    runs = {}
    for fifth in ("absent", "noise-100"):
        (tmp_path / fifth).mkdir()
        with LiveCloud(tmp_path / fifth / "cloud") as cloud:
            runs[fifth] = run_digits(cloud.client, tmp_path / fifth, fifth, ["scoring.every=10"])
    (without, _), (noisy, rounds) = runs.values()
    assert abs(noisy.metrics["accuracy"] - without.metrics["accuracy"]) <= 0.02
    assert len(rounds) == 10
    for done in rounds:
        (absence,) = done.absent
        assert (absence.name, absence.kind) == ("edge-5", "refused")
        assert "bounds.norm_ratio" in absence.reason
        assert caplog.messages.count(absence.reason) == 1  # the edge's own log says the same


def test_an_edge_whose_training_diverges_is_refused_and_then_heard_again(cloud, tmp_path, caplog):
    def diverge(train, base, state, task, turn):
        trained = train(base, state, task, turn)
        name = next(name for name in trained.tensors if name.endswith("weight"))
        return {
            1: replace(trained, tensors={**trained.tensors, name: trained.tensors[name] * np.nan}),  # the cloud notices
            2: replace(trained, metrics={str(number): 0.0 for number in range(1000)}),  # the edge notices
        }.get(turn.round, trained)

    with edges(cloud.client, tmp_path, NAMES[:2], {"suzhou": diverge}):
        cloud.submit(2, rounds=3, learner=SMALL)
        rounds = finish(cloud)["rounds"]
    assert [[edge["name"] for edge in done["edges"]] for done in rounds] == [["berlin"], ["berlin"], NAMES[:2]]
    for done, cause in zip(rounds, ("weight", "limit"), strict=False):
        (absence,) = done["absent"]
        assert (absence["name"], absence["phase"], absence["kind"]) == ("suzhou", "training", "refused")
        assert cause in absence["reason"]
        assert absence["reason"] in caplog.messages
        assert absence["reason"] in cloud.command("round", "show", "job", done["round"]).stdout


def test_a_slow_edge_holds_nobody_up_is_named_and_still_teaches_its_own_classes(cloud, tmp_path):
    deadline = 4

    def dawdle(train, base, state, task, turn):
        def report(fraction):
            turn.report(fraction)
            if fraction:
                SEEDED.release()  # the other edges are threads of this process
                time.sleep(5 * deadline / SMALL["episodes"])
                SEEDED.acquire()

        return train(base, state, task, replace(turn, report=report))

    scenario = {"source": "digits", "shares": 3, "stream": "scattered", "classes_per_task": 4}
    with edges(cloud.client, tmp_path, NAMES, {"toledo": dawdle}):
        cloud.submit(rounds=5, scenario=scenario, learner=SMALL, quorum={"edges": 2, "deadline_seconds": deadline})
        job = finish(cloud)
    first, *later = job["rounds"]
    assert {"name": "toledo", "kind": "late"}.items() <= first["absent"][0].items()
    assert [edge["name"] for edge in first["edges"]] == NAMES[:2]
    assert job["shares"][2]["effort"] < 0.3
    shown = cloud.command("job", "show", "job").stdout
    assert "without: toledo (late)" in shown
    assert "toledo has been late" in shown

    heard = next(done["round"] for done in later if len(done["edges"]) == 3)
    *others, own = (edge["new_prototypes"].keys() for edge in cloud.json("round", "show", "job", heard)["edges"])
    assert own
    assert all(own.isdisjoint(classes) for classes in others)
    assert job["classes"] == list("0123456789")
