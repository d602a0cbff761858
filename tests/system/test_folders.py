"""No name that crosses the network makes the cloud, an edge or the CLI leave its own folders."""

import json
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import grpc
import pytest
import torch

from edge_service.agent.agent import Agent
from edge_service.agent.cloud_client import CloudClient
from edge_service.hardware import Host
from edge_service.serving.model_cache import ModelCache
from edge_service.state import EdgeStore
from protofed import limits, storage
from protofed.errors import BadInput
from protofed.wire.credentials import Address
from protofed.wire.listening import open_port
from protofed.wire.v1 import federation_pb2 as pb
from protofed.wire.v1 import model_pb2
from protofed.wire.v1.federation_pb2_grpc import FederationServiceServicer, add_FederationServiceServicer_to_server
from tests.harness.pictures import write_classes
from tests.harness.plants import settled

JOB = {"name": "job", "rounds": 1, "scenario": {"source": "folder", "shares": 1}}
JOB_ID = "0" * 32


def paths_to(outside):
    return ["..", "../outside", "../../outside", "a/../../../outside", str(outside), "..\\outside", "outside\0"]


def jobs_naming(path):
    """A job for each key that names a folder or another job."""
    changes = [
        {"name": path},
        {"data": path},
        {"start_from": path},
        {"learner": {"name": "statistics", "encoder": {"name": "pretrained", "model": path}}},
        {"learner": {"name": "Statistics", "encoder": {"name": "Pretrained", "model": f"a/{path}"}}},
        {"learner": {"name": "entities", "types": ["Part"], "encoder": path}, "scenario": {"source": "texts"}},
    ]
    return [JOB | change for change in changes]


def test_the_cloud_takes_no_job_and_no_edge_that_names_a_path(cloud, tmp_path):
    for path in [*paths_to(tmp_path / "outside"), "n" * (limits.NAME_LENGTH + 1)]:
        for job in jobs_naming(path):
            with pytest.raises(grpc.RpcError, match=r"cannot be a name|names no path"):
                cloud.submit(**job)
        with pytest.raises(grpc.RpcError, match="cannot be a name"):
            cloud.invite(path)


class FalseCloud(FederationServiceServicer):
    """Hands out whatever it is told to."""

    def __init__(self):
        self.news, self.failures = {}, []

    def NextAssignment(self, request, context):  # noqa: N802
        return pb.NextAssignmentResponse(**self.news)

    def Heartbeat(self, request, context):  # noqa: N802
        return pb.HeartbeatResponse()

    def ReportFailure(self, request, context):  # noqa: N802
        self.failures.append(request.reason)
        return pb.ReportFailureResponse()


@pytest.fixture
def false_cloud(tmp_path_factory):
    cloud, server = FalseCloud(), grpc.server(ThreadPoolExecutor(2))
    add_FederationServiceServicer_to_server(cloud, server)
    _, profile = open_port(
        server, tmp_path_factory.mktemp("ca"), Address("127.0.0.1", 0), None, log=logging.getLogger()
    )
    cloud.credential = replace(profile, token="token")
    server.start()
    yield cloud
    server.stop(0).wait()


def test_no_cloud_can_send_an_edge_out_of_its_folders(false_cloud, tmp_path, caplog):
    outside, state = write_classes(tmp_path / "outside", count=1), storage.make_folder(tmp_path / "edge")
    host = Host(torch.device("cpu"), storage.make_folder(state / "models"))
    with closing(CloudClient(false_cloud.credential)) as link:
        agent = Agent(
            link, EdgeStore(state), host, storage.make_folder(state / "data"), lambda: 1, ModelCache(state, host)
        )
        storage.make_folder(EdgeStore(state).job_folder(JOB_ID))
        before = set(tmp_path.rglob("*"))

        def tell(job_id=JOB_ID, job=JOB, **assignment):
            step = {"job_id": job_id, "phase": model_pb2.PHASE_INITIALISING}
            standing = job if job.get("learner") else job | {"scenario": {"source": "inbox"}}
            false_cloud.news = {
                "assignment": {"step": step, "job_json": json.dumps(job), "share": 1, **assignment},
                "memberships": {"jobs": [{"job_id": job_id, "job_json": json.dumps(standing)}] * (not assignment)},
            }
            agent.poll()

        for path in paths_to(outside):
            for job in jobs_naming(path):
                tell(job=job)
                assert re.search("cannot be a name|names no path", false_cloud.failures.pop())
            tell(version={"tensors": {"sha256": path}})
            assert "is not a SHA-256" in false_cloud.failures.pop()
            with suppress(BadInput):  # it cannot be answered either
                tell(job_id=path)
            assert f"{path[:80]!r} is not a job id" in caplog.text
            false_cloud.news = {"ended_job_ids": [path]}
            agent.poll()
    assert set(tmp_path.rglob("*")) == before


def test_a_class_named_like_a_path_is_only_a_name(cloud, plants, tmp_path):
    names = {"dots": "../../../outside", "rows": str(tmp_path / "outside")[: limits.CLASS_NAME_LENGTH]}
    (plant,) = plants("plant", classes={"same": names})
    for kind in names:
        plant.drop(kind, 8)
    plant.serves(*names.values())
    settled(cloud, [plant])
    assert plant.names("dots", 1)[0] in names.values()
    cloud.command("model", "export", "job", "--out", tmp_path / "a/b/c/model")
    cloud.command("model", "import", tmp_path / "a/b/c/model", "--name", "again")
    assert not [*tmp_path.rglob("outside*"), *tmp_path.parent.glob("outside*")]
