"""How far a sender runs ahead of its reader. A long link is where gRPC would widen its window the most."""

import queue
import threading
import time
from contextlib import suppress

import pytest

from protofed.wire.channel import WINDOW_BYTES
from protofed.wire.transfer import CHUNK_BYTES, read_chunks
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.links import begin_fetch, begin_upload, link_through
from tests.harness.proxy import LoopbackProxy, _Tunnel
from tests.harness.scripted import begin, filled, prototypes
from tests.harness.startup import at_startup

CHUNKS, HALTS_AT = 80, 40
ONE_WAY_SECONDS = 0.03
# Beside the window, each end holds a few chunks. With a window that widens, all that is left after the halt is ahead.
MOST_AHEAD = WINDOW_BYTES + 12 * CHUNK_BYTES
LEARNT = {"samples": 5, "new_prototypes": prototypes(a=[0, 0], b=[1, 0])}

HALTING_DISK = f"""
import asyncio
from cloud_service import transfers

async def halting(path, chunks):
    async for chunk in chunks:
        if path.name.startswith("update-1-") and path.stat().st_size == {HALTS_AT * CHUNK_BYTES}:
            await asyncio.sleep(1)
        yield chunk

spool = transfers.spool
transfers.spool = lambda path, offset, size, chunks: spool(path, offset, size, halting(path, chunks))
"""


class _LongTunnel(_Tunnel):
    """Any number of bytes can be on their way, and each takes as long."""

    def _relay(self, peers):
        upstream = peers[self.connection]
        threading.Thread(target=self._take, args=(upstream, self.connection), daemon=True).start()
        self._take(self.connection, upstream)

    def _take(self, source, target):
        on_the_way = queue.SimpleQueue()
        threading.Thread(target=self._deliver, args=(on_the_way, target), daemon=True).start()
        with suppress(OSError):
            while data := source.recv(CHUNK_BYTES):
                self.server.bytes += len(data)
                on_the_way.put((time.monotonic() + ONE_WAY_SECONDS, data))
        on_the_way.put(None)

    def _deliver(self, on_the_way, target):
        with suppress(OSError):
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                self.server.mended.wait()
                target.sendall(data)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A cloud whose disk halts in the middle of an update, and an edge that has one to send."""
    folder = tmp_path_factory.mktemp("windows")
    with LiveCloud(folder / "cloud", **at_startup(folder, HALTING_DISK)) as cloud:
        edge, _ = begin(cloud, "ab", filled(0, CHUNKS * CHUNK_BYTES // 4))
        yield cloud, edge, *edge.pack(filled(1, CHUNKS * CHUNK_BYTES // 4), **LEARNT)


@pytest.fixture
def long_link(trained):
    cloud, edge, *_ = trained
    with LoopbackProxy() as proxy:
        proxy.RequestHandlerClass = _LongTunnel
        proxy.mended.set()
        edge.link = link_through(proxy, cloud, edge.credential)
        proxy.bytes = 0
        yield proxy


@pytest.fixture
def ended():
    event = threading.Event()
    event.set()
    return event


def test_an_upload_waits_for_the_clouds_disk(trained, long_link, ended):
    cloud, edge, header, path = trained
    ahead = []

    def chunks():
        for number, chunk in enumerate(read_chunks(path)):
            ahead.append(number * CHUNK_BYTES - sum(p.stat().st_size for p in cloud.state.glob("jobs/*/update-1-*")))
            yield chunk

    begin_upload(edge, header, chunks(), ended).result()
    assert len(ahead) > CHUNKS
    assert max(ahead) < MOST_AHEAD


def test_a_download_waits_for_its_reader(trained, long_link):
    _, edge, *_ = trained
    ahead = []
    for number, _ in enumerate(begin_fetch(edge)):
        if number == HALTS_AT:
            time.sleep(1)
        ahead.append(long_link.bytes - number * CHUNK_BYTES)
    assert len(ahead) > CHUNKS
    assert max(ahead) < MOST_AHEAD


def test_megabytes_are_sent_without_waiting_for_an_answer(trained, long_link, ended):
    _, edge, header, path = trained
    long_link.mended.clear()
    call = begin_upload(edge, header, read_chunks(path), ended)
    wait_for(lambda: long_link.bytes > 3_000_000, 30)
    assert call.cancel()
