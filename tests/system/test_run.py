"""`protofed run`: a whole federation as separate processes."""

import json
import signal

import psutil
import pytest

from tests.harness.command import protofed, protofed_json, sets, start, wait_for
from tests.harness.pictures import write_classes
from tests.harness.plugins import install_plugins

QUICK = ["digits", "--edges", 2, *sets("rounds=5", "learner.episodes=15", "learner.encoder.width=16")]


@pytest.fixture(scope="module")
def quick_hash(tmp_path_factory):
    return protofed_json("run", *QUICK, "--out", tmp_path_factory.mktemp("quick"))["model_sha256"]


def started(tmp_path, *arguments):
    """A run that has got as far as round 2, and its child processes."""
    run = start("run", *arguments, "--out", tmp_path / "out", log=tmp_path / "log")
    wait_for(lambda: "weights:" in (tmp_path / "log").read_text())
    return run, psutil.Process(run.pid).children(recursive=True)


def alive(processes):
    return [p for p in psutil.wait_procs(processes, timeout=0)[1] if p.status() != psutil.STATUS_ZOMBIE]


def test_another_seed_gives_another_model(tmp_path, quick_hash):
    assert protofed_json("run", *QUICK, *sets("seed=1"), "--out", tmp_path)["model_sha256"] != quick_hash


def test_8_bit_uploads_are_under_a_third_of_the_model_and_still_teach_it(tmp_path):
    job = "job: digits\nset: {rounds: 3, scenario.shares: 1, scenario.classes_per_task: 10}"
    (tmp_path / "trial.yaml").write_text(f"{job}\nseeds: 0\nbaselines: []\narms: {{packed: {{uploads.bits: 8}}}}")
    ((run,),) = (arm["runs"] for arm in protofed_json("compare", tmp_path / "trial.yaml", "--out", tmp_path)["arms"])
    model = (tmp_path / run["folder"] / "model/model.safetensors").stat().st_size
    assert 3 * model / run["metrics"]["bytes_sent"] > 3
    assert run["metrics"]["accuracy"] > 0.8


def test_ctrl_c_leaves_no_process_and_the_resumed_run_gives_the_seeds_model(tmp_path, quick_hash):
    run, children = started(tmp_path, *QUICK)
    run.send_signal(signal.SIGINT)
    assert (run.wait(60), len(children), alive(children)) == (130, 3, [])

    resumed = protofed("run", *QUICK, "--out", tmp_path / "out")
    assert "Resuming" in resumed.stderr
    assert json.loads((tmp_path / "out/summary.json").read_text())["model_sha256"] == quick_hash
    assert [log.name for log in (tmp_path / "out/logs").iterdir() if "leaked" in log.read_text()] == []
    assert "holds an earlier run" in protofed("run", *QUICK, "--out", tmp_path / "out", status=2).stderr


def test_a_killed_run_takes_its_processes_with_it(tmp_path):
    run, children = started(tmp_path, *QUICK, "--edges", 1, *sets("rounds=1000"))
    run.kill()
    run.wait()
    assert wait_for(lambda: not alive(children))


def test_an_edge_that_dies_ends_the_run_and_is_named(tmp_path):
    run, children = started(tmp_path, *QUICK, *sets("rounds=1000"))
    next(child for child in children if "--name=edge-2" in child.cmdline()).kill()
    assert (run.wait(60), alive(children)) == (1, [])
    assert "error: edge-2 was killed by SIGKILL" in (tmp_path / "log").read_text()


PLUGIN = """
from edge_service.encoders.conv4 import Conv4

class Faulty(Conv4):
    def prepare(self, source):
        raise RuntimeError("the camera driver is missing")
"""


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [("faulty", "RuntimeError: the camera driver is missing"), ("{name: faulty, widht: 1}", "did you mean 'width'")],
)
def test_a_plug_ins_error_ends_the_run_with_that_error(tmp_path, encoder, cause):
    packages = install_plugins(tmp_path / "packages", PLUGIN, encoder="faulty = Faulty")
    arguments = ["digits", "--edges", 1, *sets(f"learner.encoder={encoder}"), "--out", tmp_path / "out"]
    last_line = protofed("run", *arguments, status=1, PYTHONPATH=packages).stderr.splitlines()[-1]
    assert last_line.startswith("error: the job failed: edge-1: ")
    assert cause in last_line


def test_real_sites_learn_each_others_classes_and_one_bad_file_stops_nothing(tmp_path):
    write_classes(tmp_path / "sites/berlin", ["rows", "columns"])
    write_classes(tmp_path / "sites/苏州", ["rows", "dots"], seed=1)
    (tmp_path / "sites/苏州/rows").rename(tmp_path / "sites/苏州/Rows ")
    (tmp_path / "sites/berlin/rows/3.png").write_bytes(b"broken")
    small = sets("rounds=3", "learner.encoder.image_size=24", "learner.encoder.width=16")
    run = protofed("run", "sites", "--data", tmp_path / "sites", *small, "--out", tmp_path / "out", "--json")
    assert "warning: cannot read the image" in run.stderr
    assert [share["edge"] for share in json.loads(run.stdout)["shares"]] == ["berlin", "苏州"]
    assert json.loads(run.stdout)["classes"] == ["columns", "dots", "rows"]

    fresh = write_classes(tmp_path / "fresh", count=1, seed=2)
    inputs = [str(fresh / name) for name in ("rows/0.png", "missing.png", "dots/0.png", "columns/0.png")]
    results = protofed_json("predict", "--model", tmp_path / "out/model", *inputs, status=2)
    assert [(r["input"], r["label"]) for r in results] == list(
        zip(inputs, ["rows", None, "dots", "columns"], strict=True)
    )
    assert all(0 <= result["confidence"] <= 1 and "unknown" in result for result in results)
