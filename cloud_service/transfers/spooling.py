"""Writes an upload to its file, and checks that it has arrived whole."""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path

from shared import disk
from shared.errors import BadInput, Damaged
from shared.model.tensor_file import FileDigest, TensorFile
from shared.wire.transfer import bytes_held


async def spool(path: Path, offset: int, size: int, chunks: AsyncIterable[bytes]) -> None:
    if offset > bytes_held(path):
        raise Damaged(f"the upload resumes at byte {offset}, but only {bytes_held(path)} have arrived")
    with path.open("ab") as file:
        file.truncate(offset)
        async for chunk in chunks:
            offset += len(chunk)
            if offset > size:
                raise BadInput(f"it is longer than the {size} bytes that its header states")
            await asyncio.to_thread(file.write, chunk)
    if offset < size:
        raise Damaged(f"the upload ended after {offset} of {size} bytes")


def arrived(path: Path, digest: FileDigest) -> TensorFile:
    """The file, once it is safe on the disk."""
    if FileDigest.of(path) != digest:
        raise Damaged("the upload does not match its SHA-256")
    disk.sync(path)
    disk.sync(path.parent)
    return TensorFile(path)
