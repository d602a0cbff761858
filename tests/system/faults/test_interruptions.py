"""Calls and processes that end half way."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from protofed.errors import Fenced, Unauthenticated
from protofed.rounds import Phase
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.plugins import install_plugins
from tests.harness.scripted import (
    NO_TOTALS,
    STATISTICS,
    ScriptedEdge,
    begin,
    filled,
    finish_round,
    prototypes,
    revoke,
    totals,
)

SIZE = 50_000


@contextmanager
def open_upload(cloud, edge, header, content):
    """An upload whose content has reached the cloud's disk, and that neither goes on nor ends."""
    done = threading.Event()

    def parts():
        yield from edge.upload_messages(header, content)
        done.wait()

    with edge.stub() as stub:
        call = stub.UploadUpdate.future(parts())
        try:
            folder = cloud.state / "jobs" / edge.step.job_id
            wait_for(lambda: [path for path in folder.glob("update-1-*") if path.stat().st_size == len(content)])
            yield call
        finally:
            call.cancel()
            done.set()


@pytest.mark.parametrize("arrived", [2 * SIZE, None], ids=["half", "all"])
def test_an_upload_whose_call_is_dropped_resumes_and_counts_once(cloud, arrived):
    a, b = edges = begin(cloud, "ab", filled(0, SIZE), aggregator="samples")
    header, path = a.pack(filled(1, SIZE), samples=10)
    with open_upload(cloud, a, header, path.read_bytes()[:arrived]):
        pass
    a.link.upload(a.step, header, path)
    b.upload(filled(3, SIZE), samples=10)
    assert (finish_round(cloud, edges)["w"] == 2).all()


def test_an_upload_whose_acknowledgement_is_lost_counts_once_though_its_round_has_closed(cloud):
    (edge,) = begin(cloud, "a")
    step, (header, path) = edge.step, edge.pack(filled(1))
    edge.send(header, path.read_bytes())
    finish_round(cloud, [edge])
    edge.link.upload(step, header, path)
    assert (edge.next(Phase.TRAINING).step.round, edge.assignment.tasks_done) == (2, 1)


def test_a_restarted_edge_ends_its_old_sessions_poll_and_upload_and_need_not_wait_for_them(cloud):
    a, b = edges = begin(cloud, "ab", filled(0, SIZE))
    b.upload(filled(1, SIZE))
    with ThreadPoolExecutor(1) as pool:
        poll = pool.submit(b.link.next_assignment, [])
        b.link = cloud.link(b.credential)
        assert isinstance(poll.exception(), Fenced)

    header, path = a.pack(filled(100, SIZE))
    with open_upload(cloud, a, header, path.read_bytes()) as call:
        a.link = cloud.link(a.credential)
        a.next(Phase.TRAINING).upload(filled(3, SIZE))
        assert call.exception().code() == grpc.StatusCode.ABORTED
    assert (finish_round(cloud, edges)["w"] == 2).all()


def test_a_revocation_and_a_promotion_outlive_the_cloud(cloud):
    a, b = edges = begin(cloud, "ab", rounds=3, quorum=1)
    with b.working():
        for value in (1, 2):
            for edge in edges:
                edge.next().upload(filled(value))
            finish_round(cloud, edges)
    cloud.rpc.PromoteVersion(pb.PromoteVersionRequest(job=cloud.job_name, version=1))
    revoke(cloud, b)
    cloud.restart()

    with pytest.raises(Unauthenticated, match="revoked"):
        cloud.link(b.credential)
    a.next().upload(filled(3))
    finish_round(cloud, [a])
    assert (cloud.job().state, cloud.job().promoted_version, cloud.job().pinned) == (pb.JOB_STATE_FINISHED, 1, True)


DYING = """
import os, pathlib, signal
from cloud_service.aggregators.averaging import MeanAggregator
from cloud_service.aggregators.seam import Aggregate
from protofed.model.tensors import Computed

class Dying(MeanAggregator):
    def aggregate(self, state, base, updates):
        mean, died = super().aggregate(state, base, updates), pathlib.Path(__file__).with_name("died")

        def read(part):
            if not died.exists():
                died.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return mean.version.read(part) + (state.read(part) if state else 0)

        return Aggregate(Computed(base.manifest, read), mean.weights, mean.version)
"""


def test_a_cloud_killed_between_writing_its_aggregators_state_and_the_version_makes_that_version_once(tmp_path):
    packages = install_plugins(tmp_path / "packages", DYING, aggregator="dying = Dying")
    with LiveCloud(tmp_path / "cloud", PYTHONPATH=packages) as cloud:
        (edge,) = begin(cloud, "a", aggregator="dying", rounds=1)
        edge.upload(filled(1))
        folder = cloud.state / "jobs" / edge.step.job_id
        cloud.process.wait()
        assert (folder / "aggregator-1.safetensors").exists()
        cloud.restart()
        assert finish_round(cloud, [edge])["w"][0] == 1
        wait_for(lambda: sorted(path.stem for path in folder.iterdir()) == ["version-0", "version-1"])


def teach(edge, samples):
    edge.next(Phase.TRAINING).upload(totals(np.eye(2), samples), new_prototypes=prototypes(samples, a=[0, 1]))


def counted(cloud, edges):
    """The samples in the version's scatter matrix, which those of its one class must equal."""
    samples = finish_round(cloud, edges)["samples"]
    assert edges[0].assignment.version.classifier["a"].samples == samples
    return samples


@pytest.mark.parametrize(("name", "by_invite"), [("old", True), ("new", True), ("standby", False)])
def test_the_totals_of_an_edge_that_is_replaced_in_a_scenario_are_not_counted_twice(cloud, name, by_invite):
    other, old = edges = begin(cloud, ["other", "old"], NO_TOTALS, learner=STATISTICS)
    teach(other, 100)
    teach(old, 10)
    assert counted(cloud, edges) == 110
    teach(old, 20)

    if not by_invite:
        revoke(cloud, old)
    new = ScriptedEdge(cloud, name, replaces="old" if by_invite else "")
    with pytest.raises(Unauthenticated):
        old.next()
    teach(new, 25)
    teach(other, 100)
    assert counted(cloud, [other, new]) == 125


@pytest.mark.parametrize("name", ["old", "new"])
def test_the_totals_of_a_plant_whose_edge_is_replaced_are_not_counted_twice(cloud, name):
    def join(edge):
        (membership,) = edge.link.next_assignment([], known_memberships="").memberships.jobs
        edge.link.announce(membership.job_id, membership.tasks_done)
        return edge

    cloud.submit(rounds=1, scenario={"source": "inbox", "interval_seconds": 0}, learner=STATISTICS)
    old = join(ScriptedEdge(cloud, "old"))
    old.next(Phase.INITIALISING).upload(NO_TOTALS)
    teach(old, 10)
    assert counted(cloud, [old]) == 10

    cloud.rpc.PauseJob(pb.PauseJobRequest(name=cloud.job_name))  # or the withdrawal would get a version of its own
    new = join(ScriptedEdge(cloud, name, replaces="old"))
    cloud.rpc.ResumeJob(pb.ResumeJobRequest(name=cloud.job_name))
    teach(new, 12)
    assert new.assignment.tasks_done == 0
    assert counted(cloud, [new]) == 12
