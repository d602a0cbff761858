"""A full disk and damaged files at the cloud."""

import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from protofed.errors import Busy, WrongState
from protofed.rounds import Phase
from protofed.wire.v1 import ops_pb2 as pb
from protofed.wire.v1.model_pb2 import PHASE_TRAINING
from tests.harness.command import wait_for
from tests.harness.scripted import NO_TOTALS, STATISTICS, begin, filled, finish_round, prototypes, roll, totals

FULL = "the cloud's disk, which is full or failing: see its log"
SIZE = 50_000


@contextmanager
def full_disk(cloud, room=4096):
    """No file can be written past `room`. By default that is enough for the emptied log, but for no record."""
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        pytest.skip("this system cannot limit another process's files")
    process = psutil.Process(cloud.process.pid)
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    cloud.log.write_text("")
    process.rlimit(psutil.RLIMIT_FSIZE, (room, usual[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, usual)


def files(cloud, edge):
    return cloud.state / "jobs" / edge.step.job_id


def damage(path):
    """Returns what the file held."""
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    return content


@pytest.mark.parametrize("size", [4, SIZE], ids=["its record", "its file"])
def test_an_update_without_room_is_put_off_and_counts_when_there_is_room(cloud, size):
    (edge,) = begin(cloud, "a", filled(0, size))
    header, path = edge.pack(filled(7, size))
    with full_disk(cloud):
        with pytest.raises(Busy, match="the cloud's disk is full"):
            edge.send(header, path.read_bytes())
        assert cloud.job().waiting_for == FULL
        assert f"{cloud.job_name}: cannot store round 1" in cloud.log.read_text()
    edge.link.upload(edge.step, header, path)
    assert (finish_round(cloud, [edge])["w"] == 7).all()
    assert roll(cloud.rounds()[0]) == ({"a"}, {})
    assert edge.next(Phase.TRAINING).assignment.tasks_done == 1


def test_a_version_without_room_for_its_file_leaves_nothing_behind_and_is_made_when_there_is_room(cloud):
    (edge,) = begin(cloud, "a", filled(0, 2_000_000))
    cloud.rpc.PauseJob(pb.PauseJobRequest(name=cloud.job_name))
    edge.upload(filled(7, 2_000_000))
    before = set(files(cloud, edge).iterdir())
    with full_disk(cloud, room=6_000_000):  # more than the database and its journal take
        cloud.rpc.ResumeJob(pb.ResumeJobRequest(name=cloud.job_name))
        wait_for(lambda: cloud.job().waiting_for == FULL)
        wait_for(lambda: set(files(cloud, edge).iterdir()) == before)
    assert (finish_round(cloud, [edge])["w"] == 7).all()


def test_the_grace_period_stands_still_without_room_and_a_round_that_cannot_be_recorded_closes_later(cloud):
    a, b = begin(cloud, "ab", quorum={"edges": 1, "grace_seconds": 0.2})
    header, path = b.pack(filled(3))
    with b.working():
        before = time.monotonic()
        with full_disk(cloud), pytest.raises(Busy):
            b.send(header, path.read_bytes())
        a.upload(filled(1))
        with full_disk(cloud):
            wait_for(lambda: "cannot store round 1" in cloud.log.read_text() or cloud.job().phase != PHASE_TRAINING)
        assert time.monotonic() - before >= 3  # an edge that has been put off pauses for up to 2 s
        assert finish_round(cloud, [a])["w"][0] == 1
    assert roll(cloud.rounds()[0]) == ({"a"}, {"b": "late"})
    assert (b.next().assignment.effort, a.next().assignment.tasks_done) == (0.5, 1)


def test_an_operators_change_without_room_is_refused_clearly(cloud):
    begin(cloud, "a")
    with full_disk(cloud):
        assert "disk is full" in cloud.command("job", "cancel", cloud.job_name, status=1).stderr
        assert cloud.job().state == pb.JOB_STATE_RUNNING


def test_a_damaged_version_is_named_and_never_handed_out_and_a_good_copy_lets_the_job_go_on(cloud, tmp_path):
    (edge,) = begin(cloud, "a")
    edge.upload(filled(1))
    finish_round(cloud, [edge])
    path = files(cloud, edge) / "version-1.safetensors"
    good, complaint = damage(path), f"{path.relative_to(cloud.state)} is missing or does not match its SHA-256"

    with pytest.raises(WrongState, match=complaint):
        edge.next().fetch()
    assert cloud.job().state == pb.JOB_STATE_PAUSED
    assert complaint in cloud.job().error
    assert complaint in cloud.command("model", "export", cloud.job_name, "--out", tmp_path / "model", status=1).stderr
    assert not (tmp_path / "model").exists()

    path.write_bytes(good)
    cloud.rpc.ResumeJob(pb.ResumeJobRequest(name=cloud.job_name))
    edge.next().upload(filled(2))
    assert finish_round(cloud, [edge])["w"][0] == 2
    assert (cloud.job().state, cloud.job().error) == (pb.JOB_STATE_FINISHED, "")


def test_nothing_is_built_on_damaged_totals(cloud):
    (edge,) = begin(cloud, "a", NO_TOTALS, learner=STATISTICS)
    edge.upload(totals(np.eye(2), 5), new_prototypes=prototypes(5, a=[0, 1]))
    finish_round(cloud, [edge])
    path = files(cloud, edge) / "aggregator-1.safetensors"
    good = damage(path)
    edge.next().upload(totals(np.eye(2), 8), new_prototypes=prototypes(8, a=[0, 1]))
    assert path.name in wait_for(lambda: cloud.job().error)

    path.write_bytes(good)
    cloud.rpc.ResumeJob(pb.ResumeJobRequest(name=cloud.job_name))
    assert finish_round(cloud, [edge])["samples"] == 8


def test_a_stored_update_that_is_damaged_is_asked_for_again(cloud):
    a, b = edges = begin(cloud, "ab")
    a.upload(filled(1))
    (path,) = files(cloud, a).glob("update-1-*")
    damage(path)
    b.upload(filled(3))
    a.next(Phase.TRAINING).upload(filled(1))
    assert finish_round(cloud, edges)["w"].tolist() == [2] * 4
