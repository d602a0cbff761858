"""What the cloud makes of the edges' counts: the headline, the classes that it leaves out, and wrong labels."""

import pytest

from protofed.model.scores import TRANSFER, Tally, balanced_accuracy
from protofed.rounds import Phase
from tests.harness.command import protofed, protofed_json, wait_for
from tests.harness.scripted import begin, filled, prototypes

CLASSES = prototypes(dent=[0, 0], rust=[1, 0], chip=[0, 1], burr=[1, 1])


def counts(wrong):
    """Ten dents in five parts, of which so many look like rust, and a chip that cannot be scored."""
    dents = [Tally(metric, 10 - wrong, 10, "dent", {"rust": wrong}, 5) for metric in ("accuracy", TRANSFER)]
    return [*dents, Tally("accuracy", 90, 90, "rust"), Tally("accuracy", 0, 0, "chip")]


def play_round(cloud, edges, wrong):
    for edge in edges:
        edge.next(Phase.TRAINING).upload(filled(1), samples=9, old_prototypes=CLASSES, new_prototypes=CLASSES)
    for edge in edges:
        edge.next(Phase.SEALING).link.report_prototypes(edge.step, CLASSES)
    for edge in edges:
        edge.next(Phase.SCORING).link.report_scores(edge.step, counts(wrong.get(edge.name, 0)))
    wait_for(lambda: len(cloud.rounds()) == edges[0].step.round)
    return [(alert.kind, alert.edge) for alert in cloud.job().alerts if alert.kind != "held_back"]


def test_wrong_labels_clear_when_mended_and_a_finished_job_keeps_them_beside_its_scores(cloud, tmp_path):
    edges = begin(cloud, ["berlin", "lyon", "suzhou"], rounds=3)
    assert play_round(cloud, edges, {"lyon": 9}) == [("wrong_labels", "lyon")]
    assert play_round(cloud, edges, {}) == []
    assert play_round(cloud, edges, {"suzhou": 9}) == [("wrong_labels", "suzhou")]

    profile = ("--profile", cloud.profile)
    job = protofed_json("job", "show", "job", *profile)
    assert (job["state"], job["unscored_classes"]) == ("finished", ["burr", "chip"])
    assert list(job["metrics_by_label"]) == ["dent", "rust"]
    assert job["metrics"] == job["rounds"][-1]["metrics"]
    by_parts = balanced_accuracy([Tally("accuracy", 21, 30, parts=15), Tally("accuracy", 270, 270)])
    assert job["metrics"] == pytest.approx({"accuracy": 0.97, TRANSFER: 0.7, **by_parts})

    shown = protofed("job", "show", "job", *profile).stdout
    assert "9 of the 10 samples that suzhou labels dent look like rust" in shown
    protofed("model", "export", "job", "--out", tmp_path / "model", *profile)
    for text in (shown, (tmp_path / "model/model.md").read_text()):
        assert "85.0% (72.3 to 93.5)" in text
        assert "burr, chip" in text
        assert "accuracy low" not in text
