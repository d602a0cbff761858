"""The examples learn. The slower ones are cut short here, and run whole in benchmarks/examples.py."""

import json

from tests.harness.command import ROOT, protofed, protofed_json, sets


def test_the_digits_job_learns_all_ten_classes_and_needs_its_replay(tmp_path):
    result = protofed("run", ROOT / "examples/digits.yaml", "--out", tmp_path / "with")
    summary = json.loads((tmp_path / "with/summary.json").read_text())
    assert (summary["state"], sorted(summary["metrics_by_label"])) == ("finished", list("0123456789"))
    assert summary["metrics"]["accuracy"] >= 0.9
    assert result.stderr.count("weights: edge-1") == len(summary["rounds"])

    without = protofed_json("run", "digits", *sets("learner.replay=false"), "--out", tmp_path / "without")
    assert without["metrics"]["accuracy"] <= summary["metrics"]["accuracy"] - 0.08


def test_steel_defects_are_named_as_they_were_scored(tmp_path, public_data):
    third = sets("rounds=8", "scoring.every=8")
    summary = protofed_json("run", "steel-defects", "--data", public_data / "neu", *third, "--out", tmp_path)
    assert summary["metrics"]["accuracy"] >= 0.75
    images = sorted((public_data / "neu/test").glob("*/*.jpg"))
    results = protofed_json("predict", "--model", tmp_path / "model", *images)
    hits = [result["label"] == image.parent.name for result, image in zip(results, images, strict=True)]
    assert abs(sum(hits) / len(hits) - summary["metrics"]["accuracy"]) < 0.01


def test_partial_labels_beat_fedavg_on_maintie(tmp_path, public_data, hub):
    def f1(method):
        options = sets("rounds=12", "scenario.score_on=validation", "scoring.every=12", f"learner.method={method}")
        summary = protofed_json(
            "run", "maintie", "--data", public_data / "maintie", *options, "--out", tmp_path / method
        )
        return summary["metrics"]["f1"]

    assert f1("partial-labels") >= max(0.8, f1("fedavg") + 0.1)


def test_a_pretrained_encoder_forgets_nothing_in_a_strict_stream(tmp_path, public_data, hub):
    summary = protofed_json("run", "steel-defects-pretrained", "--data", public_data / "neu", "--out", tmp_path)
    assert (len(summary["metrics_by_label"]), summary["metrics"]["accuracy"] >= 0.99) == (6, True)


def test_tennessee_eastmans_22_classes_are_learnt_from_three_edges(tmp_path, public_data):
    summary = protofed_json("run", "tennessee-eastman", "--data", public_data / "tep.tar.xz", "--out", tmp_path)
    assert (len(summary["metrics_by_label"]), summary["metrics"]["accuracy"] >= 0.74) == (22, True)
