"""protofed installed outside the checkout, with only the dependencies that it declares."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.command import ROOT, need_program, protofed_json, sets

UV = Path(sys.executable).with_name("uv")
SOURCES = "LICENSE README.md pyproject.toml examples shared cloud_service edge_service ops_cli"


def call(*command, cwd=None):
    subprocess.run(command, check=True, cwd=cwd)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    call(UV, "venv", "--python", sys.executable, folder)
    yield folder
    shutil.rmtree(folder)


def wheel(folder):
    call(UV, "build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    git = (need_program("git"), "--git-dir", folder, "--work-tree", ROOT)
    call("git", "init", "--quiet", "--bare", folder)
    call(*git, "add", *SOURCES.split(), cwd=ROOT)
    call(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--quiet", "--message", "Test")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_an_installed_protofed_runs_the_digits_example(tmp_path, venv, origin):
    options = ("--python", venv, "--constraint", ROOT / "requirements/edge.lock", "--reinstall-package", "protofed")
    call(UV, "pip", "install", *options, origin(tmp_path / "origin"))
    (elsewhere := tmp_path / "elsewhere").mkdir()
    there = {"program": venv / "bin/protofed", "cwd": elsewhere, "PYTHONDONTWRITEBYTECODE": ""}  # compile torch once

    examples = {example["name"] for example in protofed_json("example", "list", **there)}
    assert examples == {path.stem for path in (ROOT / "examples").glob("*.yaml")}
    summary = protofed_json("run", "examples/digits.yaml", "--edges", 1, *sets("rounds=2"), **there)
    assert summary["state"] == "finished"
    assert list(elsewhere.glob("runs/digits-*/model/model.safetensors"))
