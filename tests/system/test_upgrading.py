"""What earlier releases stored, and their edges. docs/development.md says how tests/releases was made."""

import json
import shutil
from contextlib import ExitStack

import pytest
import yaml

from edge_service.serving.status import served_models
from protofed.errors import Busy
from protofed.job.spec import JobSpec
from protofed.model.exported import ExportedModel
from protofed.wire import codec
from protofed.wire.v1 import federation_pb2
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.command import ROOT, protofed_json, start, wait_for
from tests.harness.pictures import write_classes
from tests.harness.recordings import write_recordings
from tests.harness.releases import holds, readmit
from tests.harness.scripted import ScriptedEdge, revoke
from tests.harness.startup import at_startup

RELEASE = ROOT / "tests/releases/1"
RECORDED = json.loads((RELEASE / "recorded.json").read_text())
STANDING = ROOT / "tests/releases/2"
STANDING_RECORDED = json.loads((STANDING / "recorded.json").read_text())


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(RELEASE / "run", tmp_path / "run")


@pytest.fixture
def standing(tmp_path):
    return shutil.copytree(STANDING / "state", tmp_path / "state")


def test_an_exported_model_keeps_its_hash_and_its_answers(tmp_path):
    model = ExportedModel.read(RELEASE / "model")
    assert model.version.model_sha256 == RECORDED["rounds"][-1]["model_sha256"]
    assert model.job.learner.settings["recipe"] == "paper"
    write_classes(tmp_path / "asked", count=1)
    assert holds(protofed_json("predict", "--model", RELEASE / "model", "asked", cwd=tmp_path), RECORDED["predicted"])


def test_a_clouds_state_opens_whole(run, tmp_path):
    with LiveCloud(run / "state/cloud") as cloud:
        assert holds(cloud.json("job", "show", "digits")["rounds"], RECORDED["rounds"])
        assert [edge["name"] for edge in cloud.json("edge", "list")] == ["edge-1"]
        cloud.command("model", "export", "digits", "--out", tmp_path / "again")
    assert ExportedModel.read(tmp_path / "again").version.model_sha256 == RECORDED["rounds"][-1]["model_sha256"]


def test_an_interrupted_run_resumes_with_its_edges_memory(run):
    with LiveCloud(run / "state/cloud") as cloud:
        readmit(cloud, run / "state/edges/edge-1")

    summary = protofed_json("run", RELEASE / "job.yaml", "--out", run)
    assert holds(summary["rounds"][: len(RECORDED["rounds"])], RECORDED["rounds"])
    assert (summary["state"], summary["classes"]) == ("finished", list("0123456789"))


def test_a_job_of_the_release_keeps_the_papers_recipe_when_its_file_is_given_again(run):
    with LiveCloud(run / "state/cloud") as cloud:
        again = cloud.json("job", "submit", RELEASE / "job.yaml")
        assert [job["name"] for job in cloud.json("job", "list")] == [again["name"]]
        as_typed = json.dumps(yaml.safe_load((RELEASE / "job.yaml").read_text()))
        job = cloud.rpc.SubmitJob(pb.SubmitJobRequest(job_json=as_typed)).job
    assert JobSpec.from_json(job.job_json).learner.settings["recipe"] == "paper"


def test_a_standing_jobs_state_opens_whole(standing, tmp_path):
    assert holds(protofed_json("edge", "status", "--state", standing / "berlin")["jobs"], [STANDING_RECORDED["status"]])
    with LiveCloud(standing / "cloud") as cloud:
        job = cloud.json("job", "show", "pumps")
        assert holds(job["rounds"], STANDING_RECORDED["rounds"])
        assert (job["state"], job["phase"], job["promoted_version"]) == ("running", "idle", 3)
        assert [edge.name for edge in cloud.rpc.ListEdges(pb.ListEdgesRequest()).edges] == ["berlin", "suzhou"]
        for completed in STANDING_RECORDED["rounds"]:
            cloud.client.export("pumps", folder := tmp_path / str(completed["round"]), completed["round"])
            assert ExportedModel.read(folder).version.model_sha256 == completed["model_sha256"]


def test_a_standing_job_predicts_as_recorded_and_learns_on_with_its_old_totals_counted_once(standing, tmp_path):
    berlin, log = standing / "berlin", tmp_path / "log"
    with LiveCloud(standing / "cloud") as cloud, ExitStack() as stack:
        # The job then does not wait for suzhou, whose totals only the cloud's state holds.
        cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name="suzhou"))
        readmit(cloud, berlin)
        edge = start("edge", "serve", "--state", berlin, log=log)
        stack.callback(edge.wait)
        stack.callback(edge.kill)
        wait_for(lambda: "still trying" in log.read_text() or edge.poll() is not None)
        predicted = protofed_json("predict", "--state", berlin, "asked", cwd=STANDING)
        assert holds(predicted, STANDING_RECORDED["predicted"])

        cloud.restart()
        wait_for(lambda: len(cloud.rounds("pumps")) == 4)  # the file that the release had not yet taught
        write_recordings(berlin / "data/pumps", ["overheat"], count=1, rows=64)
        wait_for(lambda: any("overheat" in model.classes for model in served_models(berlin)))
        cloud.client.export("pumps", tmp_path / "model")
        write_recordings(tmp_path / "asked", ["overheat"], count=1, rows=16, seed=1)
        predicted = protofed_json("predict", "--state", berlin, STANDING / "asked", tmp_path / "asked")

    assert [result["label"] for result in predicted] == ["leak", "rattle", "steady", "overheat"]
    waiting = {entry["name"]: entry["waiting"] for entry in STANDING_RECORDED["status"]["classes"]}
    expected = {name: samples + waiting.get(name, 0) for name, samples in STANDING_RECORDED["samples"].items()}
    classifier = ExportedModel.read(tmp_path / "model").version.classifier
    assert {name: prototype.samples for name, prototype in classifier.items()} == expected | {"overheat": 8}


def alerts(cloud, name=None):
    return [(alert.kind, alert.edge, "upgrade" in alert.message) for alert in cloud.job(name).alerts]


@pytest.mark.parametrize("call", ["OpenSession", "NextAssignment"])
def test_an_edge_that_states_no_protocol_is_told_to_upgrade_and_is_an_alert_until_it_has(cloud, call):
    """An edge that runs on while the cloud is upgraded opens no new session, so its poll is refused too."""
    edge = ScriptedEdge(cloud, "plant")
    cloud.submit()
    session = {"session": edge.session} if call == "NextAssignment" else {}
    with pytest.raises(Busy, match=r"plant is too old for this cloud.*upgrade"), edge.stub() as stub:
        getattr(stub, call)(getattr(federation_pb2, f"{call}Request")(**session), timeout=60)
    assert alerts(cloud) == [("sits_out", "plant", True)]
    assert [share.edge for share in cloud.job().shares] == [""]

    edge.next()
    assert alerts(cloud) == []


def test_an_edge_that_is_too_old_does_not_count_as_online_for_reporting_its_alerts(cloud):
    edge = ScriptedEdge(cloud, "plant")
    cloud.restart()
    with pytest.raises(Busy), edge.stub() as stub:
        stub.NextAssignment(federation_pb2.NextAssignmentRequest(session=edge.session), timeout=60)
    with edge.stub() as stub:
        stub.ReportStatus(federation_pb2.ReportStatusRequest(session=edge.session), timeout=60)
    assert [listed["online"] for listed in cloud.json("edge", "list")] == [False]


def test_revoking_an_edge_that_is_too_old_ends_its_alert(cloud):
    edge = ScriptedEdge(cloud, "plant")
    cloud.submit(scenario={"source": "inbox"})
    with pytest.raises(Busy), edge.stub() as stub:
        stub.OpenSession(federation_pb2.OpenSessionRequest(protocol=codec.PROTOCOL - 1), timeout=60)
    assert alerts(cloud) == [("sits_out", "plant", True)]
    revoke(cloud, edge)
    assert alerts(cloud) == []


def test_an_edge_that_is_too_old_keeps_serving_and_logs_that_it_must_be_upgraded(standing, tmp_path):
    berlin, log = standing / "berlin", tmp_path / "log"
    older = at_startup(tmp_path, "from protofed.wire import codec\ncodec.PROTOCOL -= 1")
    with LiveCloud(standing / "cloud") as cloud, ExitStack() as stack:
        readmit(cloud, berlin)
        cloud.restart()
        edge = start("edge", "serve", "--state", berlin, log=log, **older)
        stack.callback(edge.wait)
        stack.callback(edge.kill)
        wait_for(lambda: "berlin is too old for this cloud" in log.read_text() or edge.poll() is not None)
        predicted = protofed_json("predict", "--state", berlin, "asked", cwd=STANDING)
        assert holds(predicted, STANDING_RECORDED["predicted"])
        assert edge.poll() is None
        assert alerts(cloud, "pumps") == [("sits_out", "berlin", True)]
