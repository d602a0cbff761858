"""`protofed compare`, with real clouds and edges."""

import json
import signal

import psutil

from ops_cli.report import gather
from tests.harness.command import protofed, protofed_json, start, wait_for

EXPERIMENT = """
job: digits
set: {rounds: 12, scenario.shares: 2, learner.episodes: 3, learner.encoder.width: 8, scenario.stream: scattered}
seeds: 0
arms:
  first:
"""


def test_a_comparison_resumes_in_mid_run_grows_by_an_arm_and_shows_the_gain_from_joining(tmp_path):
    (file := tmp_path / "trial.yaml").write_text(EXPERIMENT)
    command = ["compare", file, "--out", (out := tmp_path / "out")]
    process = start(*command, "--arm", "first", log=tmp_path / "log")
    wait_for(lambda: "This will take about" in (tmp_path / "log").read_text())
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), len(children), [child for child in children if child.is_running()]) == (130, 3, [])

    (first,) = protofed_json(*command, "--arm", "first")["arms"]
    (run,) = first["runs"]
    log = (out / run["folder"] / "logs/edge-1.log").read_text()
    assert (log.count("round 1: trained"), log.count("connected to"), run["seconds"]) == (1, 2, None)
    assert (run["job"]["learner"]["memory_per_class"], len(run["code"]["sha256"])) == (10, 64)
    model = (out / run["folder"] / "model/model.safetensors").stat().st_size
    assert 24 * model < run["metrics"]["bytes_sent"] < 24 * (model + 2000)

    file.write_text(f"{EXPERIMENT}  again:\n")
    result = protofed(*command, "--arm", "again", "--arm", "alone-edge-2", "--parallel", 2)
    assert "1 of 5 runs are done, 2 to do" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()[:4]] == ["ARM", "first", "again", "alone-edge-2"]
    reused, again, alone = json.loads((out / "comparison.json").read_text())["arms"]
    assert reused == first
    assert gather(str(out), None, None).classes.confusion
    if again["runs"][0]["hardware"] == run["hardware"]:  # on many cores, --parallel leaves each edge fewer threads
        assert again["runs"][0]["model_sha256"] == run["model_sha256"]
    assert sum(label["accuracy"]["mean"] == 0 for label in alone["metrics_by_label"].values()) >= 5
    assert alone["metrics"]["accuracy"]["mean"] < first["metrics"]["accuracy"]["mean"]


def test_an_arm_that_fails_is_named_and_its_other_seeds_are_not_tried(tmp_path):
    (tmp_path / "trial.yaml").write_text(
        "job: digits\nset: {scenario.shares: 1}\nbaselines: []\narms: {odd: {learner.encoder: no-such-encoder}}"
    )
    result = protofed("compare", "trial.yaml", cwd=tmp_path, status=1)
    assert "error: the arm odd did not finish" in result.stderr
    assert "no-such-encoder" in result.stderr.splitlines()[-1]
    assert len(list(tmp_path.glob("runs/trial/runs/odd/*"))) == 1
