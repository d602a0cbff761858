"""examples/own-learner, installed as a researcher's own package is."""

import pytest

from tests.harness.command import ROOT, protofed, protofed_json, sets
from tests.harness.packages import install_package
from tests.harness.pictures import write_classes
from tests.harness.plants import settled

PACKAGE = ROOT / "examples/own-learner"
JOB = PACKAGE / "job.yaml"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return install_package(PACKAGE, tmp_path_factory.mktemp("packages"))


def test_its_job_learns_the_digits(installed, tmp_path):
    summary = protofed_json("run", JOB, "--out", tmp_path, PYTHONPATH=installed)
    assert sorted(summary["metrics_by_label"]) == list("0123456789")
    assert summary["metrics"]["accuracy"] >= 0.9


def test_it_skips_a_broken_image_and_its_model_predicts(installed, tmp_path):
    images = write_classes(tmp_path / "images", ("rows", "columns"))
    (broken := images / "rows/broken.png").write_text("not an image")
    options = ("--data", images, "--edges", 1, *sets("scenario.source=folder", "rounds=1"), "--out", tmp_path / "run")
    protofed("run", JOB, *options, PYTHONPATH=installed)

    asked = (images / "rows/0.png", images / "columns/0.png", broken)
    *named, unread = protofed_json("predict", "--model", tmp_path / "run/model", *asked, status=2, PYTHONPATH=installed)
    assert [result["label"] for result in named] == ["rows", "columns"]
    assert all(result["distance"] > 0 for result in named)
    assert "broken.png" in unread["error"]


def test_it_learns_from_inboxes_and_takes_a_correction(installed, monkeypatch, cloud, plants):
    monkeypatch.syspath_prepend(installed)
    berlin, suzhou = plants("berlin", "suzhou", learner={"name": "linear", "min_samples": 5}, aggregator="samples")
    berlin.drop("rows", 8)
    suzhou.drop("misnamed", 8, "columns")
    settled(cloud, [berlin, suzhou])

    (suzhou.inbox / "misnamed").rename(suzhou.inbox / "columns")
    berlin.serves("columns", "rows")
    assert berlin.names("columns") == ["columns"] * 5
    assert berlin.client.classify(berlin.drop("rows", 1)[0]).extra["distance"] > 0
