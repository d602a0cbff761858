"""The cloud's memory and disk under large models, many transfers and long jobs."""

import shutil
import threading

import grpc
import numpy as np
import pytest

from protofed import limits
from protofed.model.scores import Tally
from protofed.model.tensor_file import FileDigest, write_tensors
from protofed.model.tensors import Computed, TensorSpec
from protofed.rounds import Phase, UpdateHeader
from protofed.wire import codec
from protofed.wire.channel import CALL_SECONDS, POLL_SECONDS
from protofed.wire.v1 import federation_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.links import begin_fetch, begin_upload, megabytes
from tests.harness.scripted import ScriptedEdge, begin, filled, finish_round, prototypes
from tests.harness.startup import at_startup

CLASSES = prototypes(a=[0, 0], b=[1, 0])
LEARNT = {"samples": 5, "new_prototypes": CLASSES}
BUSY = grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.fixture(autouse=True)
def leaves_no_large_files(tmp_path):
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture
def release():
    """Ends the uploads that a test has left open."""
    yield (event := threading.Event())
    event.set()


def stored(cloud, pattern="*"):
    return sorted(path.name for path in cloud.state.glob(f"jobs/*/{pattern}"))


def test_a_600_mb_tensor_goes_up_and_down_intact_and_never_into_the_clouds_memory(cloud, tmp_path):
    manifest = {"w": TensorSpec(np.dtype(np.float32), (15_000, 10_000))}
    digest = write_tensors(tmp_path / "up", Computed(manifest, lambda part: np.arange(part.start, part.stop)))
    assert digest.size > 600e6
    edge = ScriptedEdge(cloud, "a")
    cloud.submit(rounds=1)
    at_rest = megabytes(cloud.process)

    edge.link.upload(edge.next(Phase.INITIALISING).step, UpdateHeader(digest, 0), tmp_path / "up")
    edge.link.upload(edge.next(Phase.TRAINING).step, UpdateHeader(digest, 0, **LEARNT), tmp_path / "up")
    edge.link.fetch(edge.next(Phase.SEALING).step.job_id, edge.assignment.version, tmp_path / "down")

    assert FileDigest.of(tmp_path / "down") == digest
    assert megabytes(cloud.process, "VmHWM") < at_rest + 150


def test_the_cloud_keeps_grpcs_limit_of_4_mib_a_message(cloud, release):
    (edge,) = begin(cloud, "a")
    call = begin_upload(edge, edge.pack(filled(1), **LEARNT)[0], [bytes(4 * 1024**2)], release)
    assert (call.code(), "larger than max" in call.details()) == (BUSY, True)


def test_a_poll_without_work_ends_with_a_reply(tmp_path):
    assert CALL_SECONDS >= 2 * POLL_SECONDS
    brief = at_startup(tmp_path, "from protofed.wire import channel\nchannel.POLL_SECONDS = 0.2")
    with LiveCloud(tmp_path / "cloud", **brief) as cloud:
        link = cloud.link(cloud.enrol("idle"))
        request = pb.NextAssignmentRequest(session=link._session, protocol=codec.PROTOCOL)
        assert link._stub.NextAssignment(request, timeout=60) == pb.NextAssignmentResponse()


def test_memory_is_flat_after_thousands_of_aborted_transfers(cloud):
    size = 2_000_000
    (edge,) = begin(cloud, "a", filled(0, size))
    header, path = edge.pack(filled(1, size), **LEARNT)
    chunk = path.read_bytes()[: 256 * 1024]

    def abort_upload():
        sent, release = threading.Event(), threading.Event()

        def chunks():
            yield chunk
            sent.set()

        call = begin_upload(edge, header, chunks(), release)
        call.add_done_callback(lambda _: sent.set())
        sent.wait()
        aborted = call.cancel()
        release.set()
        return aborted

    def abort_download():
        call = begin_fetch(edge)
        try:
            next(call)
        except grpc.RpcError:
            assert call.code() is BUSY
        return call.cancel()

    def memory_after(count):
        for _ in range(count):
            wait_for(abort_download)
            wait_for(abort_upload)
        return megabytes(cloud.process)

    settled = memory_after(100)
    assert memory_after(1000) < settled + 20
    edge.link.upload(edge.step, header, path)
    assert finish_round(cloud, [edge])["w"].all()
    assert "Traceback" not in cloud.log.read_text()


def test_over_300_rounds_memory_is_flat_and_the_disk_follows_the_retention(cloud):
    size, classes = 50_000, prototypes(a=np.zeros(4000), b=np.ones(4000))
    edges = begin(cloud, "ab", filled(0, size), rounds=301, retention={"versions": 3, "updates": 2})

    def usage_after(rounds):
        for _ in range(rounds):
            for edge in edges:
                edge.upload(filled(edge.step.round, size), samples=5, old_prototypes=classes, new_prototypes=classes)
            for edge in edges:
                edge.next(Phase.SEALING).fetch()
                edge.link.report_prototypes(edge.step, classes)
            for edge in edges:
                edge.next(Phase.SCORING).link.report_scores(edge.step, [Tally("accuracy", 1, 2)])
            for edge in edges:
                edge.next(Phase.TRAINING)
        return megabytes(cloud.process), sum(path.stat().st_size for path in cloud.state.rglob("*")) / 1e6

    memory, disk = usage_after(50)
    later_memory, later_disk = usage_after(250)
    assert later_memory < memory + 10
    assert later_disk < disk + 5
    assert stored(cloud, "version-*") == [f"version-{number}.safetensors" for number in (298, 299, 300)]
    assert [name.split("-")[1] for name in stored(cloud, "update-*")] == ["299", "299", "300", "300"]
    assert len(cloud.rounds()) == 300


def test_a_transfer_takes_a_slot_or_is_told_to_come_back(cloud, release):
    size = 16_000_000  # more than gRPC buffers for a stream that nobody reads
    names = [f"edge-{number}" for number in range(limits.TRANSFERS_AT_ONCE + 1)]
    last, *others = begin(cloud, names, filled(0, size))
    header, path = last.pack(filled(1, size), **LEARNT)

    downloads = [begin_fetch(edge) for edge in others]
    uploads = [begin_upload(edge, header, [b"start"], release) for edge in others]
    assert all(next(download).chunk for download in downloads)
    wait_for(lambda: len(stored(cloud, "update-1-*")) == len(others))
    for kind, call in (("downloads", begin_fetch(last)), ("uploads", begin_upload(last, header, [], release))):
        assert call.code() is BUSY
        assert f"limit of {limits.TRANSFERS_AT_ONCE} {kind} at once" in call.details()

    downloads[0].cancel()
    uploads[0].cancel()
    assert not last.fetch()["w"].any()
    last.link.upload(last.step, header, path)


def test_a_transfer_that_stands_still_loses_its_slot(tmp_path, release):
    impatient = at_startup(tmp_path, "from protofed.wire import transfer\ntransfer.STALL_SECONDS = 2")
    with LiveCloud(tmp_path / "cloud", **impatient) as cloud:
        (edge,) = begin(cloud, "a", filled(0, 16_000_000))
        unread = [begin_fetch(edge), begin_fetch(edge)]
        assert all(next(download).chunk for download in unread)
        unsent = begin_upload(edge, edge.pack(filled(1), **LEARNT)[0], [], release)
        assert "nothing has arrived for 2 s" in unsent.details()
        assert not edge.fetch()["w"].any()
        edge.upload(filled(1, 16_000_000), **LEARNT)


def test_an_upload_reserves_its_size_and_the_next_versions_before_a_byte_is_stored(tmp_path, release):
    # Beside the 17 MB kept for records: room for one update of 10 MB and a version, but not for a second update.
    nearly_full = "import shutil, types\nshutil.disk_usage = lambda _: types.SimpleNamespace(free=42e6)"
    with LiveCloud(tmp_path / "cloud", **at_startup(tmp_path, nearly_full)) as cloud:
        first, second = begin(cloud, "ab", filled(0, 2_500_000))
        header, path = first.pack(filled(1, 2_500_000), **LEARNT)
        admitted = begin_upload(first, header, [], release)
        spooled = wait_for(lambda: stored(cloud, "update-1-*"))

        refused = begin_upload(second, header, [b"start"], release)
        assert (refused.code(), "disk is full" in refused.details()) == (BUSY, True)
        assert stored(cloud, "update-1-*") == spooled
        admitted.cancel()
        second.link.upload(second.step, header, path)


def test_files_that_no_record_names_are_deleted_at_start_up_and_at_each_close(cloud):
    (edge,) = begin(cloud, "a")
    jobs = cloud.state / "jobs"
    own = ("draft-version-1.safetensors", "version-7.safetensors", "aggregator-7.safetensors", "update-0-9-abc")
    orphans = [jobs / edge.step.job_id / name for name in own]
    strays = [jobs / "arriving-abc", jobs / ("f" * 32) / "version-1.safetensors"]
    resumable = jobs / edge.step.job_id / "update-1-9-abc"
    for path in (*orphans, *strays, resumable):
        path.parent.mkdir(exist_ok=True)
        path.write_text("left over")

    cloud.restart()
    assert {path.name for path in jobs.rglob("*")} == {edge.step.job_id, "version-0.safetensors", resumable.name}

    for path in orphans:
        path.write_text("left over")
    edge.upload(filled(1), **LEARNT)
    finish_round(cloud, [edge])
    assert stored(cloud) == ["version-0.safetensors", "version-1.safetensors"]
