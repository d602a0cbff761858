"""What `protofed run` teaches of real sites' recordings, and what it says of the rest."""

import json

import numpy as np
import pytest

from tests.harness.command import protofed, protofed_json, sets
from tests.harness.recordings import COLUMNS, KINDS, signal, write_recording, write_recordings


@pytest.fixture
def command(tmp_path):
    write_recordings(tmp_path / "sites/berlin", KINDS, count=10)
    learner = {"name": "statistics", "encoder": {"name": "window-statistics", "columns": COLUMNS}}
    job = {"name": "pumps", "rounds": 1, "scenario": {"source": "sites"}, "learner": learner}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    return "run", tmp_path / "job.yaml", "--data", tmp_path / "sites", "--out", tmp_path / "out"


def test_one_round_teaches_everything_but_a_glitch_and_a_class_of_one_window(command, tmp_path):
    values = signal("leak", np.random.default_rng(7))
    values[0, 50] = 65535
    glitched = write_recording(tmp_path / "sites/berlin/leak/0.csv", values)
    write_recording(tmp_path / "sites/berlin/rare/0.csv", signal("steady", np.random.default_rng(8), 40))
    run = protofed(*command, "--json")
    summary = json.loads(run.stdout)
    assert (summary["classes"], summary["untaught_classes"]) == (sorted(KINDS), ["rare"])
    assert summary["unscored_classes"] == ["rare"]
    assert (summary["rounds"][0]["edges"][0]["samples"], summary["metrics"]["accuracy"]) == (160, 1)
    assert "leak/0.csv: an impossible reading is left out (row 52, column 'temperature': 65535.0)" in run.stderr
    assert (
        "was not taught rare, of which no edge trained on 5 samples" in (tmp_path / "out/logs/berlin.log").read_text()
    )
    (answer,) = protofed_json("predict", "--model", tmp_path / "out/model", glitched)
    assert {window["label"] for window in answer["windows"]} == {"leak"}


def test_a_class_that_no_task_brought_is_named_and_counts_as_wrong(command, tmp_path):
    run = protofed(*command, *sets("scenario.classes_per_task=3"))
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["metrics"]["accuracy"] == 0.75
    (untaught,) = summary["untaught_classes"]
    assert f"{untaught} (the model knows 3 of 4 classes; the scores count" in run.stdout
    assert f"was not taught {untaught}, which no task brought" in run.stderr
