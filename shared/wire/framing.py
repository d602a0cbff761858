"""Puts whole chunks on the wire as protobuf would, without the five copies that it makes of each on the way."""

from typing import Generic, NamedTuple, TypeVar

from shared.wire.transfer import CHUNK_BYTES, Bytes
from shared.wire.v1.federation_pb2 import FetchVersionResponse, UploadUpdateRequest

Part = TypeVar("Part", FetchVersionResponse, UploadUpdateRequest)


class Chunk(NamedTuple):
    """Stands for a message that holds nothing else."""

    chunk: Bytes


class Framing(Generic[Part]):
    def __init__(self, method: str, kind: type[Part]) -> None:
        self.method = f"/protofed.v1.FederationService/{method}"
        self._kind: type[Part] = kind
        self._prefix = kind(chunk=bytes(CHUNK_BYTES)).SerializeToString()[:-CHUNK_BYTES]

    def encode(self, part: Part | Chunk) -> bytes:
        if not isinstance(part, Chunk):
            return part.SerializeToString()
        if len(part.chunk) == CHUNK_BYTES:
            return self._prefix + part.chunk
        return self._kind(chunk=bytes(part.chunk)).SerializeToString()

    def decode(self, content: bytes) -> Part | Chunk:
        if len(content) == len(self._prefix) + CHUNK_BYTES and content.startswith(self._prefix):
            return Chunk(memoryview(content)[len(self._prefix) :])
        return self._kind.FromString(content)


DOWNLOAD = Framing("FetchVersion", FetchVersionResponse)
UPLOAD = Framing("UploadUpdate", UploadUpdateRequest)
