import random

import pytest

from protofed.wire.transfer import CHUNK_BYTES, DOWNLOAD, UPLOAD, Chunk
from protofed.wire.v1.federation_pb2 import FetchVersionResponse, UploadUpdateRequest


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1])
@pytest.mark.parametrize(("framing", "kind"), [(DOWNLOAD, FetchVersionResponse), (UPLOAD, UploadUpdateRequest)])
def test_a_chunk_has_the_bytes_that_protobuf_gives_it(framing, kind, size):
    chunk = random.Random(0).randbytes(size)
    content = kind(chunk=chunk).SerializeToString()
    assert framing.encode(Chunk(chunk)) == content
    assert framing.decode(content).chunk == chunk


def test_a_field_after_a_whole_chunk_is_left_to_protobuf():
    start = UploadUpdateRequest(start={"session": 7})
    assert UPLOAD.decode(UPLOAD.encode(Chunk(bytes(CHUNK_BYTES))) + UPLOAD.encode(start)) == start
