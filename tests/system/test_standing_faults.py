"""A standing job outlasts what goes wrong at its edges and at its cloud."""

import json
import shutil

from edge_service.agent.cloud_client import CloudClient
from protofed.errors import Fenced
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.plants import CONV4, INBOX, STATISTICS, Plant, settled
from tests.harness.plugins import install_plugins


def test_revoking_an_edge_keeps_its_totals_unless_they_are_withdrawn(cloud, plants):
    berlin, suzhou = everyone = plants("berlin", "suzhou")
    berlin.drop("rows", 8)
    alone = settled(cloud, everyone).model_sha256
    suzhou.drop("dots", 8)
    settled(cloud, everyone)
    cloud.command("edge", "revoke", "suzhou")
    cloud.rpc.UpdateJob(pb.UpdateJobRequest(job_json=cloud.job().job_json.replace('"retired":[]', '"retired":["x"]')))
    assert list(settled(cloud, [berlin]).classes) == ["dots", "rows"]
    assert cloud.json("edge", "revoke", "suzhou", "--withdraw")["withdrawn_from"] == ["job"]
    assert settled(cloud, [berlin]).model_sha256 == alone


def test_an_edge_without_the_encoder_sits_out_and_says_why_while_the_job_goes_on(cloud, plants, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (berlin,) = plants("berlin")
    (suzhou,) = plants("suzhou", models=tmp_path / "empty")
    wait_for(lambda: suzhou.status and suzhou.status["problem"])
    berlin.drop("rows", 5)
    job = settled(cloud, [berlin])
    assert (job.state, list(job.classes)) == (pb.JOB_STATE_RUNNING, ["rows"])
    assert "cannot get the model tiny-vision" in cloud.json("job", "show", "job")["problems"]["suzhou"]
    assert "protofed encoder fetch" in suzhou.status["problem"]


def test_an_edge_that_joins_again_carries_on_and_so_undoes_a_withdrawal_unless_it_has_forgotten_the_job(cloud, plants):
    (berlin,) = plants("berlin")
    berlin.drop("rows", 8)
    settled(cloud, [berlin])
    shutil.rmtree(berlin.inbox / "rows")
    cloud.command("edge", "revoke", "berlin")
    berlin.enrol_again(cloud).drop("dots", 6)
    berlin.serves("dots", "rows")
    settled(cloud, [berlin])
    cloud.command("edge", "revoke", "berlin", "--withdraw")
    berlin.enrol_again(cloud)
    wait_for(lambda: [part.samples for part in cloud.rounds()[-1].edges] == [14] and len(cloud.rounds()) > 3)
    assert list(settled(cloud, [berlin]).classes) == ["dots", "rows"]

    cloud.command("edge", "revoke", "berlin", "--withdraw")
    berlin.stop()
    cloud.command("edge", "forget", "job", "--state", berlin.state)
    berlin.enrol_again(cloud).serves("dots")
    assert [part.samples for part in cloud.rounds()[-1].edges] == [6]


def test_an_edge_that_has_lost_its_state_does_not_overwrite_what_it_taught(cloud, plants):
    (berlin,) = plants("berlin")
    berlin.drop("rows", 8)
    settled(cloud, [berlin])
    cloud.command("edge", "revoke", "berlin")
    berlin.stop()
    shutil.rmtree(berlin.state / "jobs")
    berlin.enrol_again(cloud).drop("dots", 6)
    assert "--replaces" in wait_for(lambda: "".join(share.problem for share in cloud.job().shares))
    assert list(cloud.job().classes) == ["rows"]


def test_an_edge_that_died_before_the_sealing_gets_its_class_served_when_it_is_back(cloud, plants, monkeypatch):
    def die(*_):
        raise Fenced

    (berlin,) = plants("berlin", learner=CONV4, promotion="gated")
    with monkeypatch.context() as patch:
        patch.setattr(CloudClient, "report_prototypes", die)
        berlin.drop("rows", 6)
        assert wait_for(lambda: cloud.job().held_back) == "no edge has scored it"
    berlin.stop()
    berlin.start().serves("rows")
    assert settled(cloud, [berlin]).round == 2


def test_a_first_edge_without_the_encoder_does_not_end_the_job(cloud, plants, tmp_path, vision_models, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("edge_service.agent.job_runner._REOPEN_SECONDS", 0)
    (berlin,) = plants("berlin", models=tmp_path / "later")
    berlin.drop("rows", 5)
    wait_for(lambda: cloud.job().waiting_for == "an edge that can build version 0")
    (tmp_path / "later").symlink_to(vision_models)
    assert berlin.serves("rows").version == 1


FAULTY = """
from cloud_service.aggregators.totals import TotalsAggregator

class Faulty(TotalsAggregator):
    def pool(self, state, updates, job, names, withdrawn):
        if names("dots"):
            raise RuntimeError("too many classes")
        return super().pool(state, updates, job, names, withdrawn)
"""


def test_an_error_at_the_cloud_pauses_the_job_and_loses_nothing(tmp_path, vision_models):
    packages = install_plugins(tmp_path / "packages", FAULTY, aggregator="faulty = Faulty")
    with LiveCloud(tmp_path / "cloud", PYTHONPATH=packages) as cloud:
        cloud.submit(rounds=1, scenario=INBOX, learner=STATISTICS, aggregator="faulty")
        berlin = Plant(cloud, "berlin", vision_models).start()
        try:
            berlin.drop("rows", 5)
            assert "too many classes" in wait_for(lambda: cloud.job().error)
            assert cloud.job().state == pb.JOB_STATE_PAUSED
            job = json.loads(cloud.job().job_json) | {"classes": {"retired": ["dots"]}}
            cloud.rpc.UpdateJob(pb.UpdateJobRequest(job_json=json.dumps(job)))
            assert cloud.json("job", "resume", "job")["error"] is None
            berlin.serves("rows")
        finally:
            berlin.stop()
