"""Files travel in chunks far below gRPC's message limit, from any offset, for as long as they keep moving."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import grpc

from protofed.errors import Unreachable
from protofed.wire.v1.federation_pb2 import FetchVersionResponse, UploadUpdateRequest

CHUNK_BYTES = 1024**2
STALL_SECONDS = 120.0
"""A transfer may take any time, but is given up, and then resumed, when one chunk takes longer than this."""

_CHECKED_BYTES = 256 * CHUNK_BYTES  # what the slowest cloud hashes and checks in STALL_SECONDS
_DEADLINE_SECONDS = 24 * 3600

Bytes = bytes | memoryview
Request = TypeVar("Request")
Response = TypeVar("Response")
Part = TypeVar("Part")
Framed = TypeVar("Framed", FetchVersionResponse, UploadUpdateRequest)


def read_chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def bytes_held(partial: Path) -> int:
    """Where a transfer into `partial` resumes."""
    return partial.stat().st_size if partial.exists() else 0


def send(method: "grpc.StreamUnaryMultiCallable[Request, Response]", parts: Iterable[Request], size: int) -> Response:
    """Upload a file of `size` bytes."""
    watchdog = _Watchdog(size)
    call = method.future(watchdog.tracking(parts), timeout=_DEADLINE_SECONDS)
    with watchdog.guarding(call):
        return call.result()


@contextmanager
def receiving(
    method: "grpc.UnaryStreamMultiCallable[Request, Response]", request: Request, size: int
) -> Iterator[Iterator[Response]]:
    """Download a file of up to `size` bytes. Yields its parts."""
    watchdog = _Watchdog(size)
    call = method(request, timeout=_DEADLINE_SECONDS)
    with watchdog.guarding(call):
        yield watchdog.tracking(call)


class _Watchdog:
    """Cancels a call that has stalled. gRPC's own deadlines can only limit the total time."""

    def __init__(self, size: int) -> None:
        # The cloud checks the whole file before a download's first part, and after an upload's last.
        self._with_checks = STALL_SECONDS * (1 + size / _CHECKED_BYTES)
        self._due = time.monotonic() + self._with_checks

    def tracking(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            self._due = time.monotonic() + STALL_SECONDS
            yield part
        self._due = time.monotonic() + self._with_checks

    @contextmanager
    def guarding(self, call: grpc.RpcContext) -> Iterator[None]:
        ended, stalled = threading.Event(), threading.Event()

        def watch() -> None:
            while not ended.wait(min(self._due - time.monotonic(), STALL_SECONDS)):
                if time.monotonic() >= self._due:
                    stalled.set()
                    call.cancel()
                    return

        threading.Thread(target=watch, name="transfer", daemon=True).start()
        try:
            yield
        except (grpc.RpcError, grpc.FutureCancelledError):
            if stalled.is_set():
                raise Unreachable(
                    f"a transfer has not moved for {STALL_SECONDS:.0f} s: the link to the cloud is down or too slow"
                ) from None
            raise
        finally:
            ended.set()
            call.cancel()  # if the caller has left early, this frees the cloud's slot


class Chunk(NamedTuple):
    """Stands for a message that holds nothing else."""

    chunk: Bytes


class Framing(Generic[Framed]):
    """Encodes and decodes a call's whole chunks by hand, to save CPU time when a model is large.

    The bytes on the wire are protobuf's own, but protobuf would copy each chunk five times on the way.
    """

    def __init__(self, method: str, kind: type[Framed]) -> None:
        self.method = f"/protofed.v1.FederationService/{method}"
        self._kind: type[Framed] = kind
        self._prefix = kind(chunk=bytes(CHUNK_BYTES)).SerializeToString()[:-CHUNK_BYTES]

    def encode(self, part: Framed | Chunk) -> bytes:
        if not isinstance(part, Chunk):
            return part.SerializeToString()
        if len(part.chunk) == CHUNK_BYTES:
            return self._prefix + part.chunk
        return self._kind(chunk=bytes(part.chunk)).SerializeToString()

    def decode(self, content: bytes) -> Framed | Chunk:
        if len(content) == len(self._prefix) + CHUNK_BYTES and content.startswith(self._prefix):
            return Chunk(memoryview(content)[len(self._prefix) :])
        return self._kind.FromString(content)


DOWNLOAD = Framing("FetchVersion", FetchVersionResponse)
UPLOAD = Framing("UploadUpdate", UploadUpdateRequest)
