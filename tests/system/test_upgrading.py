"""What earlier releases stored. docs/development.md says how tests/releases was made."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from shared.job.spec import JobSpec
from shared.model.exported import ExportedModel
from tests.harness.cloud import LiveCloud
from tests.harness.command import ROOT, protofed_json
from tests.harness.pictures import write_classes

RELEASE = ROOT / "tests/releases/1"
RECORDED = json.loads((RELEASE / "recorded.json").read_text())


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RELEASE / "run", tmp_path / "run")


def holds(found, recorded):
    """Later releases may add keys."""
    if isinstance(recorded, dict):
        return all(holds(found[key], value) for key, value in recorded.items())
    if isinstance(recorded, list):
        return len(found) == len(recorded) and all(map(holds, found, recorded))
    return found == (pytest.approx(recorded, abs=1e-4) if isinstance(recorded, float) else recorded)


def test_an_exported_model_keeps_its_hash_and_its_answers(tmp_path):
    assert ExportedModel.read(RELEASE / "model").version.model_sha256 == RECORDED["rounds"][-1]["model_sha256"]
    write_classes(tmp_path / "asked", count=1)
    assert holds(protofed_json("predict", "--model", RELEASE / "model", "asked", cwd=tmp_path), RECORDED["predicted"])


def test_a_clouds_state_opens_whole(run, tmp_path):
    with LiveCloud(run / "state/cloud") as cloud:
        assert holds(cloud.json("job", "show", "digits")["rounds"], RECORDED["rounds"])
        assert [edge["name"] for edge in cloud.json("edge", "list")] == ["edge-1"]
        cloud.command("model", "export", "digits", "--out", tmp_path / "again")
    assert ExportedModel.read(tmp_path / "again").version.model_sha256 == RECORDED["rounds"][-1]["model_sha256"]


def test_an_interrupted_run_resumes_with_its_edges_memory(run):
    # The release's keys are not kept, so the edge gets a new credential for its old membership.
    with LiveCloud(run / "state/cloud") as cloud:
        cloud.enrol("new").write(run / "state/edges/edge-1/edge.profile")
    with closing(sqlite3.connect(run / "state/cloud/cloud.db")) as database, database:
        ((token,),) = database.execute("DELETE FROM members WHERE name = 'new' RETURNING token_sha256").fetchall()
        database.execute("UPDATE members SET token_sha256 = ? WHERE name = 'edge-1'", [token])

    summary = protofed_json("run", RELEASE / "job.yaml", "--out", run)
    assert holds(summary["rounds"][: len(RECORDED["rounds"])], RECORDED["rounds"])
    assert (summary["state"], summary["classes"]) == ("finished", list("0123456789"))


def test_an_edge_of_the_release_is_sent_no_key_that_it_does_not_know():
    job = json.loads((RELEASE / "run/run.json").read_text())["job"]
    assert json.loads(JobSpec.check(job).json_for_peers()) == job
