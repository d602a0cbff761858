"""The two ends of a file that is streamed."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from shared.errors import BadInput
from shared.wire.transfer import read_chunks


async def stream_file(path: Path, offset: int = 0) -> AsyncIterator[bytes]:
    """Read in a thread, so as not to hold up the other calls."""
    chunks = read_chunks(path, min(offset, path.stat().st_size))
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


async def open_upload(requests: AsyncIterator[Any]) -> tuple[Any, AsyncIterator[bytes]]:
    """The `start` of the first message, and the chunks of the others."""
    parts = aiter(requests)
    first = await anext(parts, None)
    if first is None or not first.HasField("start"):
        raise BadInput("an upload begins with a start message")
    return first.start, (part.chunk async for part in parts)
