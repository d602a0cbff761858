"""A comparison finds its earlier runs by their job and data, whichever release wrote them."""

import json
import shutil
from pathlib import Path

import pytest

from ops_cli.compare.experiment import plan_arms, read_experiment
from ops_cli.compare.runs import Run, data_fingerprint
from tests.harness.command import protofed

RELEASED = Path(__file__).with_name("d447184")
ARMS = ["plain", "tuned", "pooled"]


def write_images(folder):
    """Uncompressed, so that their sizes depend on no library."""
    for shade, name in enumerate(("dark", "light")):
        (folder / name).mkdir(parents=True)
        for number in range(10):
            (folder / name / f"{number}.pgm").write_bytes(b"P5 16 16 255\n" + bytes([200 * shade + number]) * 256)
    return folder


@pytest.fixture
def data(tmp_path):
    return write_images(tmp_path / "data")


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "out")


def runs(out, data, *overrides, seed=0):
    arms = plan_arms(read_experiment(out / "trial.yaml"), overrides, data, None)
    return [Run.of(arm, seed, data_fingerprint(arm.plan), out) for arm in arms]


def found(*arguments, **options):
    return [run.arm.name for run in runs(*arguments, **options) if run.path.exists()]


def test_a_released_comparison_carries_on_without_repeating_a_run(out, data):
    stored = {file.parts[-3]: json.loads(file.read_text())["model_sha256"] for file in out.glob("runs/*/*/result.json")}
    result = protofed("compare", out / "trial.yaml", "--data", data, "--out", out, "--json")
    assert "3 of 3 runs are done, 0 to do" in result.stderr
    assert {arm["name"]: arm["runs"][0]["model_sha256"] for arm in json.loads(result.stdout)["arms"]} == stored


def test_an_unfinished_run_is_found_too(out, data):
    for file in out.glob("runs/*/*/result.json"):
        file.unlink()
    assert found(out, data) == ARMS


def test_another_job_seed_or_data_set_finds_no_released_run(out, data):
    assert found(out, data, "learner.scale=3") == found(out, data, seed=1) == []
    (data / "dark/0.pgm").unlink()
    assert found(out, data) == []


def test_a_run_that_recorded_its_data_is_found_under_any_name_though_its_job_lacks_keys(out, data):
    for run in runs(out, data):
        record, attempts = (json.loads((run.path / name).read_text()) for name in ("run.json", "attempts.json"))
        del record["job"]["scoring"], record["job"]["learner"]["encoder"]["gem_power"]
        (run.path / "run.json").write_text(json.dumps(record))
        (run.path / "attempts.json").write_text(json.dumps(attempts | {"data_sha256": run.data_sha256}))
        run.path.rename(run.path.with_name("seed-0-0123456789"))
    assert found(out, data) == ARMS
    (data / "dark/0.pgm").unlink()
    assert found(out, data) == []


@pytest.mark.parametrize("content", ['{"form', '{"format": 1}', '{"format": 1, "job": {"later_key": 1}}'])
def test_a_record_that_cannot_be_read_costs_only_its_own_run(out, data, content):
    next(out.glob("runs/tuned/*/run.json")).write_text(content)
    assert found(out, data) == ["plain", "pooled"]


def test_the_command_deletes_a_finished_runs_state_and_reading_its_result_does_not(out, data):
    run, *_ = runs(out, data)
    (state := run.path / "state").mkdir()
    assert (bool(run.result()), state.exists()) == (True, True)
    protofed("compare", out / "trial.yaml", "--data", data, "--out", out)
    assert not state.exists()
