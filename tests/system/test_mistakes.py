"""Each common mistake gives one short line that names the cause."""

import socket

import pytest

from protofed.wire.credentials import Profile
from tests.harness.cloud import closed_port
from tests.harness.command import protofed
from tests.harness.pictures import write_classes


def error(*arguments, status, **options):
    result = protofed(*arguments, status=status, **options)
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("Starting ")]
    assert (result.stdout, line[:7]) == ("", "error: ")
    return line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run digits --set learner.replai=false", "unknown key 'replai'; did you mean 'replay'?"),
        ("run digits --set aggregator=margins", "did you mean 'margin'?"),
        ("run missing.yaml", "cannot read the job file missing.yaml"),
        ("run steel-defects", "pass --data"),
        ("run steel-defects --data nowhere", "the data folder nowhere does not exist"),
        ("run maintie --data . --set start_from=earlier", "pass --start-from"),
        ("run maintie --data .", "holds no annotation files"),
        ("job submit digits --set learner.name=prototype", "did you mean 'prototypes'?"),
        ("job list", "pass --profile"),
        ("job list --profile nothing", "cannot read the profile nothing"),
        ("edge serve --state state --invite hello", "not an invite"),
        ("predict --model . image.png", "not an exported model"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, cause):
    assert cause in error(*arguments.split(), status=2, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["cloud serve --state state", "run digits"])
def test_a_busy_port(tmp_path, command):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        message = error(*command.split(), "--listen", address, status=1, cwd=tmp_path)
    assert f"cannot listen on {address}: Address already in use" in message


@pytest.mark.parametrize("command", ["job list", "job watch digits", "invite plant"])
def test_an_unreachable_cloud(cloud, command):
    address = f"127.0.0.1:{closed_port()}"
    assert Profile.read(cloud.profile).address != address
    message = error(*command.split(), "--profile", cloud.profile, "--cloud", address, status=1)
    assert f"cannot reach the cloud at {address}: nothing is listening there" in message


def test_classes_too_small_for_any_prototype(tmp_path):
    data = write_classes(tmp_path / "data", count=10)
    message = error("run", "steel-defects", "--data", data, status=2, cwd=tmp_path)
    assert "no edge would train on more than 3 images of a class" in message


def test_a_run_that_cannot_start_keeps_the_model_that_it_was_to_replace(tmp_path):
    error("run", "digits", "--edges", 1, "--device", "gpu", "--out", tmp_path, status=1)
    (tmp_path / "model").mkdir()
    for _ in range(2):
        assert "no device 'gpu'" in error(
            "run", "digits", "--edges=1", "--device=gpu", "--out", tmp_path, "--overwrite", status=1
        )
    assert (tmp_path / "replaced-model").is_dir()
