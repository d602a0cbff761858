"""Reads a file for a response stream without holding up the other calls."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from shared.wire.transfer import read_chunks


async def stream_file(path: Path, offset: int = 0) -> AsyncIterator[bytes]:
    chunks = read_chunks(path, min(offset, path.stat().st_size))
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk
