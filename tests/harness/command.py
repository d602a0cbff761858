"""Runs `protofed` and other programs as a user would."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROTOFED = Path(sys.executable).with_name("protofed")


def environment(**more):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PROTOFED_")}
    return inherited | {key: str(value) for key, value in more.items()}


def protofed(*arguments, status=0, cwd=None, program=PROTOFED, **variables):
    command = [program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment(**variables))
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def protofed_json(*arguments, **options):
    return json.loads(protofed(*arguments, "--json", **options).stdout)


def start(*arguments, log, **variables):
    with log.open("a") as output:
        command = [PROTOFED, *map(str, arguments)]
        return subprocess.Popen(command, stdout=output, stderr=output, env=environment(**variables))


def sets(*overrides):
    return [part for override in overrides for part in ("--set", override)]


def wait_for(condition, seconds=180):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def unavailable(reason):
    """Skip, unless everything must run."""
    (pytest.fail if os.environ.get("PROTOFED_TEST_ALL") else pytest.skip)(reason)


def need_program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")
