"""A package adds a kind of input and its encoder, and every command reads those files."""

import json

import numpy as np
import pytest

from edge_service.client import SiteClient
from edge_service.serving.status import served_models
from tests.harness.command import protofed, protofed_json, start, wait_for
from tests.harness.plugins import install_plugins

PLUGIN = """
import numpy as np
from torch import nn

from edge_service.encoders.seam import InputKind
from protofed.errors import BadInput
from protofed.job.settings import Settings


class VectorSettings(Settings):
    length: int = 3


class Vectors(InputKind):
    name = "vectors"
    suffixes = (".vec",)

    def read(self, path):
        values = np.array(path.read_text().split(), np.float32)
        if len(values) != self.settings.length:
            raise BadInput(f"{path} has {len(values)} numbers, not {self.settings.length}")
        return values

    def blank(self):
        return np.zeros(self.settings.length, np.float32)


class VectorEncoder:
    Settings = VectorSettings
    input_kind = Vectors

    def __init__(self, settings, host):
        self.length = settings.length

    def prepare(self, source):
        return source

    def build(self):
        return nn.Linear(self.length, self.length)
"""
CENTRES = {"ok": (9, 0, 0, 0), "leak": (0, 9, 0, 0), "wear": (0, 0, 9, 0)}
ENCODER = {"name": "vector", "length": 4}


def write_vectors(folder, count, seed=0):
    random = np.random.default_rng(seed)
    for label, centre in CENTRES.items():
        (folder / label).mkdir(parents=True)
        for number in range(count):
            np.savetxt(folder / label / f"{number}.vec", random.normal(centre, 0.3))
    return folder


def write_job(folder, scenario, learner):
    job = {"name": "job", "rounds": 1, "scenario": scenario, "learner": {"name": learner, "encoder": ENCODER}}
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


@pytest.fixture
def packages(tmp_path):
    return install_plugins(tmp_path / "packages", PLUGIN, encoder="vector = VectorEncoder")


@pytest.fixture
def data(tmp_path):
    """Twelve good files of each class, and three that cannot be used."""
    data = write_vectors(tmp_path / "data/job", 12)
    (data / "ok/short.vec").write_text("1 2")
    (data / "ok/words.vec").write_text("one two three four")
    (data / "ok/photo.png").touch()
    return data


@pytest.fixture
def asked(tmp_path):
    asked = write_vectors(tmp_path / "asked", 1, seed=1)
    (asked / "photo.png").touch()
    return asked


def test_data_check_reads_the_files_as_the_job_would(tmp_path, packages, data):
    job = write_job(tmp_path, {"source": "folder"}, "statistics")
    (data / "ok/copy.vec").write_text((data / "ok/0.vec").read_text().replace("\n", " "))
    report = protofed_json("data", "check", data, "--job", job, PYTHONPATH=packages)
    assert (report["kind"], report["labels"]) == ("vectors", dict.fromkeys(CENTRES, 12))
    assert report["duplicates"] == [[str(data / "ok/0.vec"), str(data / "ok/copy.vec")]]
    assert {skipped["file"].rpartition("/")[2]: skipped["reason"] for skipped in report["skipped"]} == {
        "photo.png": "not named as vectors are, such as crack/001.vec",
        "short.vec": "it has 2 numbers, not 4",
        "words.vec": "could not convert string to float: 'one'",
    }
    assert "no encoder named 'vector' is installed" in protofed("data", "check", data, "--job", job, status=2).stderr


def test_a_run_learns_from_the_files_and_its_model_classifies_them(tmp_path, packages, data, asked):
    job = write_job(tmp_path, {"source": "folder", "shares": 1}, "prototypes")
    run = protofed("run", job, "--data", data, "--out", tmp_path / "out", "--json", PYTHONPATH=packages)
    assert json.loads(run.stdout)["metrics"]["accuracy"] == 1
    assert "short.vec has 2 numbers, not 4; skipped" in run.stderr

    model = tmp_path / "out/model"
    *results, missing = protofed_json("predict", "--model", model, asked, "gone.vec", status=2, PYTHONPATH=packages)
    assert [result["label"] for result in results] == sorted(CENTRES)
    assert missing["error"] == "cannot read the vector gone.vec: No such file or directory"
    assert "Input: the files that the plug-in vector reads" in (model / "model.md").read_text()


def test_an_edge_learns_from_its_inbox_and_answers_callers_without_the_package(tmp_path, cloud, packages, data, asked):
    scenario = {"source": "inbox", "interval_seconds": 0, "poll_seconds": 0.05, "settle_seconds": 0.1}
    cloud.command("job", "submit", write_job(tmp_path, scenario, "statistics"))
    state = tmp_path / "edge"
    arguments = ("edge", "serve", "--state", state, "--data", data.parent, "--invite", cloud.invite("berlin"))
    edge = start(*arguments, log=tmp_path / "edge.log", PYTHONPATH=packages)
    try:
        wait_for(lambda: [model.classes for model in served_models(state)] == [tuple(sorted(CENTRES))])
        results = protofed_json("predict", "--state", state, asked)
        assert [result["label"] for result in results] == sorted(CENTRES)

        with SiteClient.local(state) as client:
            assert [(model.reads, model.suffixes) for model in client.models()] == [("vectors", (".vec",))]
            assert client.classify(b"1 2", name="cut.vec").error == "cut.vec has 2 numbers, not 4"
            assert client.classify(b"40 40 40 40").unknown
        assert ".vec" in {path.suffix for path in (state / "review/job").iterdir()}

        (status,) = protofed_json("edge", "status", "--state", state)["jobs"]
        assert {note["file"]: note["reason"] for note in status["notes"]} == {
            "ok/photo.png": "it is not named as a vector is: expected one of .vec",
            "ok/short.vec": "short.vec has 2 numbers, not 4",
            "ok/words.vec": "cannot read the vector words.vec: could not convert string to float: 'one'",
        }
    finally:
        edge.kill()
        edge.wait()
