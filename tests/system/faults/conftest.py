import uuid

import pytest

from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.scripted import revoke


@pytest.fixture(scope="module")
def shared_cloud(tmp_path_factory):
    with LiveCloud(tmp_path_factory.mktemp("faults") / "cloud") as live:
        yield live


@pytest.fixture
def cloud(shared_cloud):
    """Starting a cloud takes longer than most of these tests, so a file's tests share one, each with its own job."""
    shared_cloud.job_name = f"job-{uuid.uuid4().hex[:8]}"
    yield shared_cloud
    for job in shared_cloud.rpc.ListJobs(pb.ListJobsRequest()).jobs:
        if job.state in (pb.JOB_STATE_RUNNING, pb.JOB_STATE_PAUSED):
            shared_cloud.rpc.CancelJob(pb.CancelJobRequest(name=job.name))
    for edge in shared_cloud.rpc.ListEdges(pb.ListEdgesRequest()).edges:
        if not edge.revoked:
            revoke(shared_cloud, edge)
