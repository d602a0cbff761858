"""The two public data sets that come as archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_service.inputs.images import Images
from edge_service.inputs.tennessee_eastman import load_tennessee_eastman
from protofed import limits
from protofed.job.encoders import WindowSettings
from protofed.job.scenarios import ImageScenario
from tests.harness.bounds import MIB, refusal
from tests.harness.cloud import closed_port
from tests.harness.mutations import damaged, spoilt_text

RUN = (" ".join(["1.5"] * 52) + "\n") * 4
NAMES = [f"d{number:02}{part}.dat" for part in ("", "_te") for number in range(22)]


def header(name, size, kind=tarfile.REGTYPE, format_=tarfile.GNU_FORMAT):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(format_)


def tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.pax_headers = len(data), {"comment": "run"}
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()[: archive.offset - 1024]  # without the padding, where damage would change nothing


def load_runs(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "ARCHIVE_BYTES", 2 * MIB)
        patch.setattr(limits, "ARCHIVE_MEMBERS", 100)
        return load_tennessee_eastman(path, WindowSettings(columns=("xmv_1",), window=4))


TAR = tar({f"tep/{name}": RUN.encode() for name in NAMES[:2]})
PACKED = [TAR, lzma.compress(TAR, preset=0), gzip.compress(TAR, mtime=0), bz2.compress(TAR)]


@given(st.one_of(map(damaged, PACKED)))
def test_a_spoilt_archive_of_runs_is_refused_by_name(saved, content):
    refusal(load_runs, saved("runs.tar.xz", content), naming="runs.tar.xz")


@settings(max_examples=settings.default.max_examples // 2)
@given(spoilt_text(RUN))
def test_a_spoilt_run_is_refused_by_name(saved, content):
    for name in NAMES[1:]:
        saved(name, RUN)
    message = refusal(load_runs, saved(NAMES[0], content).parent)
    assert NAMES[0] in message or "the shortest run" in message


ZEROS = gzip.compress(bytes(MIB))


@pytest.mark.parametrize(
    ("start", "zeros", "cause"),
    [
        (header("other", 1024 * MIB), 100, "2 MiB unpacked"),
        (header("name", 100 * MIB, tarfile.GNUTYPE_LONGNAME), 100, "2 MiB unpacked"),
        (header("pax", 100 * MIB, tarfile.XHDTYPE), 1, "2 MiB unpacked"),
        (header("other", 0) * 101, 1, "100 files"),
        (header("first", 0) + header("back", -512), 1, "cannot unpack"),
        (header("name", 0, tarfile.GNUTYPE_LONGNAME) * 2000, 0, "damaged"),
    ],
    ids=["member", "name", "pax header", "members", "negative size", "chained names"],
)
@pytest.mark.timeout(60)
def test_an_archive_that_unpacks_without_end_is_refused_early(saved, start, zeros, cause):
    assert cause in refusal(load_runs, saved("runs.tar.gz", gzip.compress(start) + ZEROS * zeros))


@pytest.mark.parametrize("packed", PACKED, ids=["tar", "xz", "gz", "bz2"])
def test_the_runs_are_found_however_the_archive_is_packed(saved, packed):
    assert "lacks the Tennessee Eastman runs d02.dat" in refusal(load_runs, saved("runs", packed))


@pytest.fixture(scope="module")
def cifar10():
    from torchvision.datasets import CIFAR10

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CIFAR10, "url", f"http://127.0.0.1:{closed_port()}/{CIFAR10.filename}")
        yield CIFAR10


def load_images(folder):
    return Images().load(ImageScenario(source="cifar10"), folder)


@given(damaged(gzip.compress(tar({"cifar-10-batches-py/data_batch_1": b"pixels"}), mtime=0)))
def test_an_archive_that_is_not_cifar10_is_never_unpacked(saved, cifar10, content):
    folder = saved(cifar10.filename, content).parent
    assert "CIFAR-10" in refusal(load_images, folder)
    assert not (folder / cifar10.base_folder).exists()


@pytest.mark.parametrize(
    "answer",
    [
        b"no HTTP\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nff\r\ncut",
        b"HTTP/1.1 200 OK\r\n\r\n<html>",
    ],
    ids=["garbled", "cut short", "another page"],
)
def test_a_spoilt_download_of_cifar10_says_what_to_put_where(tmp_path, monkeypatch, cifar10, answer):
    class Mirror(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(answer)

        def do_HEAD(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(cifar10, "url", f"http://127.0.0.1:{server.server_port}/{cifar10.filename}")
        try:
            assert "put cifar-10-python.tar.gz there" in refusal(load_images, tmp_path)
        finally:
            server.shutdown()
