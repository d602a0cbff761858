"""Writes an upload to its file, and checks that it has arrived whole."""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path

from shared import disk
from shared.errors import BadInput, Damaged
from shared.model.arriving import Arriving
from shared.model.tensor_file import FileDigest, TensorFile
from shared.wire.transfer import Bytes, bytes_held


async def spool(path: Path, offset: int, size: int, chunks: AsyncIterable[Bytes]) -> FileDigest:
    if offset > bytes_held(path):
        raise Damaged(f"the upload resumes at byte {offset}, but only {bytes_held(path)} have arrived")
    file = await asyncio.to_thread(Arriving, path, offset) if offset else Arriving(path, 0)
    async for chunk in chunks:
        if file.size + len(chunk) > size:
            raise BadInput(f"it is longer than the {size} bytes that its header states")
        await asyncio.to_thread(file.append, chunk)
    if file.size < size:
        raise Damaged(f"the upload ended after {file.size} of {size} bytes")
    return file.digest


def arrived(path: Path, found: FileDigest, stated: FileDigest) -> TensorFile:
    """The file, once it is safe on the disk."""
    if found != stated:
        raise Damaged("the upload does not match its SHA-256")
    disk.sync(path)
    disk.sync(path.parent)
    return TensorFile(path)
