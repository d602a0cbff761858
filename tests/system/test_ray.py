"""`protofed compare --ray`, on a cluster of two nodes on loopback."""

import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness.cloud import closed_port
from tests.harness.command import environment, protofed, protofed_json, start, wait_for

EXPERIMENT = """
job: digits
set: {rounds: 2, scenario.shares: 1, learner.episodes: 3, learner.encoder.width: 8}
seeds: [0, 1]
baselines: []
arms:
  first:
"""
TWO_NODES = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)  # as when a script starts the cluster in the background
from ray.cluster_utils import Cluster
cluster = Cluster()
cluster.add_node(wait=False, num_cpus=1, include_dashboard=False, no_monitor=True)
cluster.add_node(wait=False, num_cpus=1)
cluster.wait_for_nodes(timeout=180)
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0, "RAY_USAGE_STATS_ENABLED": 0}
LOOPBACK |= {"RAY_raylet_start_wait_time_s": 180, "RAY_agent_register_timeout_ms": 180_000}  # for a busy machine
LOOPBACK |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}


@pytest.fixture(scope="module")
def cluster():
    """Its address, its first process and its folder for temporary files."""
    with tempfile.TemporaryDirectory() as home:  # pytest's own paths are too long for Ray's sockets
        # Without this file, the head asks the metadata services of three clouds where it runs, usage stats or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        variables = environment(HOME=home, RAY_TMPDIR=home, TMPDIR=home, **LOOPBACK)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-P", "-c", TWO_NODES], env=variables, cwd=home, **pipes) as process:
            address = next(line.split()[1] for line in process.stdout if line.startswith("address"))
            assert address.startswith("127.0.0.1:")
            yield address, psutil.Process(process.pid), Path(home)


@pytest.fixture
def experiment(tmp_path):
    (tmp_path / "trial.yaml").write_text(EXPERIMENT)
    return tmp_path / "trial.yaml"


def edges_below(process):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] if {"edge", "serve"} <= set(child.cmdline()) else []
    return found


def test_runs_on_two_nodes_give_the_models_that_this_machine_does(cluster, experiment, tmp_path):
    here, there = (
        protofed_json("compare", experiment, "--out", tmp_path / name, "--threads", 1, *flags, **LOOPBACK)["arms"][0]
        for name, flags in (("here", ["--parallel", 2]), ("there", ["--ray", cluster[0]]))
    )
    hashes = [run["model_sha256"] for run in there["runs"]]
    assert (hashes, len(set(hashes))) == ([run["model_sha256"] for run in here["runs"]], 2)
    assert there["metrics"] == here["metrics"]
    files = ({path.relative_to(out) for path in out.rglob("*")} for out in (tmp_path / "here", tmp_path / "there"))
    assert next(files) == next(files)


def test_ctrl_c_ends_the_runs_on_both_nodes_and_leaves_nothing_there(cluster, experiment, tmp_path, request):
    address, head, scratch = cluster
    flags = ["--ray", address, "--out", tmp_path / "out", "--set", "rounds=5000"]
    process = start("compare", experiment, *flags, log=tmp_path / "log", **LOOPBACK)
    request.addfinalizer(process.kill)
    edges = wait_for(lambda: len(found := edges_below(head)) == 2 and found)
    assert len({edge.parent().environ()["RAY_RAYLET_PID"] for edge in edges}) == 2
    assert len(list(scratch.glob("protofed-*/run.json"))) == 2
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    wait_for(lambda: not edges_below(head) and not list(scratch.glob("protofed-*/run.json")))


def test_a_run_that_fails_on_a_node_names_its_cause(cluster, experiment, tmp_path):
    flags = ["--ray", cluster[0], "--out", tmp_path / "out", "--seed", 0, "--device", "cpu:9"]
    complaint = protofed("compare", experiment, *flags, status=1, **LOOPBACK).stderr.splitlines()[-1]
    assert "this machine has no device 'cpu:9'" in complaint
    assert Path(complaint.rpartition("(log: ")[2].rstrip(")")).is_file()


def test_a_cluster_that_is_not_there_is_named(experiment, tmp_path):
    address = f"127.0.0.1:{closed_port()}"
    result = protofed("compare", experiment, "--ray", address, "--out", tmp_path / "out", status=1, **LOOPBACK)
    assert f"cannot join the Ray cluster at {address}" in result.stderr
