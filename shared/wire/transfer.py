"""Files travel in chunks far below gRPC's message limit, from any offset."""

from collections.abc import Iterator
from pathlib import Path

CHUNK_BYTES = 1024**2
STALL_SECONDS = 120.0
"""A transfer may take any time, but is given up, and then resumed, when one chunk takes longer than this."""


def read_chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def bytes_held(partial: Path) -> int:
    """Where a transfer into `partial` resumes."""
    return partial.stat().st_size if partial.exists() else 0
