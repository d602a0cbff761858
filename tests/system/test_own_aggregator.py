"""examples/own-aggregator, installed as a researcher's own package is."""

import runpy

import numpy as np
import pytest

from cloud_service.aggregators.seam import Update
from protofed.model.tensors import in_memory, whole
from tests.harness.command import ROOT, protofed, protofed_json, sets
from tests.harness.packages import install_package

PACKAGE = ROOT / "examples/own-aggregator"
TINY = sets("rounds=2", "scenario.shares=2", "learner.episodes=2", "learner.encoder.width=8")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install_package(PACKAGE, tmp_path_factory.mktemp("packages"))


def test_it_plugs_in_once_installed_and_runs_under_compare(installed, tmp_path):
    command = ("compare", PACKAGE / "experiment.yaml", "--arm", "trimmed", "--seed", 0, *TINY, "--out", tmp_path)
    assert "no aggregator named 'trimmed-mean'" in protofed(*command, status=2).stderr

    (arm,) = (arm for arm in protofed_json(*command, PYTHONPATH=installed)["arms"] if arm["runs"])
    (run,) = arm["runs"]
    assert (arm["name"], run["job"]["aggregator"]) == ("trimmed", {"name": "trimmed-mean", "trim": 1})
    assert run["metrics"]["accuracy"] > 0.1  # chance: the last round scores all ten classes


def test_its_own_setting_is_checked(installed, tmp_path):
    misspelt = ("run", "digits", *sets("aggregator={name: trimmed-mean, trimm: 1}"), "--out", tmp_path)
    assert "did you mean 'trim'" in protofed(*misspelt, status=2, PYTHONPATH=installed).stderr


@pytest.mark.parametrize(("trim", "mean", "counter"), [(0, 22, 100), (1, 3, 6), (2, 2, 2), (9, 2, 2)])
def test_it_drops_each_values_own_extremes(installed, trim, mean, counter):
    plugin = runpy.run_path(installed / "trimmed_mean.py")["TrimmedMean"]
    values = np.array([6, 100, 1, 2, 1])
    models = [
        in_memory({"w": np.float32([a, -b]), "n": np.array(a)}) for a, b in zip(values, values[::-1], strict=True)
    ]
    updates = [Update(f"edge-{number}", 1, {}, {}, model) for number, model in enumerate(models)]
    version = plugin(plugin.Settings(trim=trim)).aggregate(None, models[0], updates).version
    assert (whole(version, "w").tolist(), whole(version, "n")) == ([mean, -mean], counter)
