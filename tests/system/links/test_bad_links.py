"""Transfers over links that are narrow, or fall silent."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ops_cli.client import connect
from protofed.errors import Unreachable, WrongState
from protofed.model.exported import ExportedModel
from protofed.rounds import Phase
from protofed.wire import channel, transfer
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.links import hastened, link_through
from tests.harness.proxy import LoopbackProxy, own_settings
from tests.harness.scripted import begin, filled, finish_round, prototypes
from tests.harness.startup import at_startup

SIZE = 48_000_000
STALL_SECONDS = 2
LEARNT = {"samples": 5, "new_prototypes": prototypes(a=[0, 0], b=[1, 0])}


def model(value):
    return filled(value, SIZE // 4)


def download(edge):
    assert not edge.fetch()["w"].any()


def upload(edge):
    edge.upload(model(1), **LEARNT)
    edge.next(Phase.SEALING)


@pytest.fixture
def pool():
    """Not waited for at the end: a link that a failed test has left would keep trying."""
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def proxy():
    with LoopbackProxy() as proxy:
        yield proxy


@pytest.fixture
def impatient(monkeypatch):
    """With chunks alone. The cloud's checks wait for its disk, and keep two minutes."""
    monkeypatch.setattr(transfer, "STALL_SECONDS", STALL_SECONDS)
    monkeypatch.setattr(transfer, "_CHECKED_BYTES", SIZE // 60)


def edge_behind(proxy, cloud):
    (edge,) = begin(cloud, "a", model(0))
    edge.link = link_through(proxy, cloud, edge.credential)
    return edge


def test_a_slow_transfer_is_never_cut_while_it_moves(cloud, proxy, impatient, caplog):
    edge = edge_behind(proxy, cloud)
    proxy.bytes_a_second = SIZE / (2 * STALL_SECONDS)
    download(edge)
    upload(edge)
    assert "still trying" not in caplog.text


def test_a_transfer_whose_packets_are_dropped_is_given_up_and_resumed(cloud, proxy, impatient, pool, caplog):
    edge = edge_behind(proxy, cloud)
    for move in (download, upload):
        caplog.clear()
        proxy.mended.clear()
        proxy.bytes, proxy.falls_silent_at = 0, 0.6 * SIZE
        moving = pool.submit(move, edge)
        wait_for(lambda: "a transfer has not moved for 2 s" in caplog.text, 90)  # less than the checks are allowed
        proxy.mended.set()
        moving.result(180)
        assert proxy.bytes < 1.5 * SIZE


def test_a_connection_whose_packets_are_dropped_for_good_is_replaced(tmp_path, proxy, monkeypatch):
    server, client = (
        hastened(options, 20, "keepalive_time", "ping_interval", "ping_timeout")
        for options in (channel.SERVER_OPTIONS, channel._CLIENT_OPTIONS)
    )
    monkeypatch.setattr(channel, "_CLIENT_OPTIONS", client)
    faster = at_startup(tmp_path, f"from protofed.wire import channel\nchannel.SERVER_OPTIONS[:] = {server}")
    with LiveCloud(tmp_path / "cloud", **faster) as cloud:
        edge = edge_behind(proxy, cloud)
        proxy.falls_silent_at = 0.6 * SIZE
        upload(edge)
    assert len(proxy.targets) > 1
    assert proxy.bytes < 1.5 * SIZE


def test_an_export_or_import_whose_packets_are_dropped_fails_and_can_be_repeated(cloud, proxy, impatient, tmp_path):
    (edge,) = begin(cloud, "a", model(0), rounds=1)
    edge.upload(model(1), **LEARNT)
    finish_round(cloud, [edge])
    folder = tmp_path / "model"
    with own_settings(PROTOFED_PROXY=proxy.url), connect(cloud.profile) as client:
        for move in (lambda: client.export("job", folder), lambda: client.import_(ExportedModel.read(folder), "copy")):
            proxy.mended.clear()
            proxy.bytes, proxy.falls_silent_at = 0, 0.3 * SIZE
            with pytest.raises(Unreachable, match="has not moved"):
                move()
            proxy.mended.set()
            move()
    assert cloud.job("copy").model_sha256 == cloud.job().model_sha256


def test_a_damaged_download_is_repeated_unless_the_clouds_copy_is_the_damaged_one(cloud, tmp_path):
    (edge,) = begin(cloud, "a")
    (tmp_path / "version.partial").write_bytes(b"noise")
    edge.link.fetch(edge.step.job_id, edge.assignment.version, tmp_path / "version")

    (stored,) = cloud.state.rglob("version-0.safetensors")
    assert (tmp_path / "version").read_bytes() == stored.read_bytes()
    before = stored.stat()
    stored.write_bytes(stored.read_bytes()[:-1] + b"?")
    os.utime(stored, ns=(before.st_atime_ns, before.st_mtime_ns))  # as a failing disk would leave it
    with pytest.raises(WrongState, match="does not match its SHA-256"):
        edge.fetch()
