"""What a transfer must be granted before its bytes flow: a slot, which bounds memory, and room on the disk.

gRPC buffers the streams that nobody reads, so a transfer past the limit is told to come back.
"""

import asyncio
import errno
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from cloud_service.rounds.presence import Signal
from cloud_service.store.members import Member
from cloud_service.store.store import JobFiles
from protofed import limits
from protofed.errors import Busy
from protofed.wire.channel import POLL_SECONDS
from protofed.wire.transfer import bytes_held

DATABASE_HEADROOM = 16 * 1024**2
"""Bytes of the disk that transfers leave free, so that records can still be written."""
_PATIENCE_SECONDS = 2.0  # with a queue that stands still, and with a member who does not take up a promised slot

Wanted = TypeVar("Wanted")


class Slots:
    """Limits the transfers of one `kind` that are open at once, to `each` for a member and a fixed number in all."""

    def __init__(self, kind: str, *, each: int) -> None:
        self._kind = kind
        self._each = each
        self._taken: Counter[int] = Counter()
        self._promised_at: dict[int, float] = {}
        self._queue = asyncio.Lock()
        self._freed = Signal()
        self._freed_at = 0.0

    @property
    def taken(self) -> int:
        return self._taken.total()

    async def queue(self, member: Member, wanted: Callable[[], Wanted]) -> Wanted:
        """Wait for a slot while the queue moves. A fleet that was refused would flood the cloud with retries.

        `wanted` is called before and after, and its result is returned. If that is false, no slot is promised.
        """
        self._promised_at.pop(member.id, None)
        if not (answer := wanted()):
            return answer
        came_at = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS), self._queue:
                while self._full() and (patience := self._patience(came_at)) > 0:
                    await self._freed.wait(patience)
        if (answer := wanted()) and not self._full():
            self._promised_at[member.id] = time.monotonic()
        return answer

    def _patience(self, came_at: float) -> float:
        return max(came_at, self._freed_at) + _PATIENCE_SECONDS - time.monotonic()

    def _full(self) -> bool:
        since = time.monotonic() - _PATIENCE_SECONDS
        promised = sum(moment > since for moment in self._promised_at.values())
        return self.taken + promised >= limits.TRANSFERS_AT_ONCE

    @contextmanager
    def take(self, member: Member) -> Iterator[None]:
        """Hold a slot, or raise Busy."""
        self._promised_at.pop(member.id, None)
        if self._taken[member.id] >= self._each:
            raise Busy(f"earlier {self._kind} of {member.name} are still open: try again")
        if self._full():
            raise Busy(f"the cloud is at its limit of {limits.TRANSFERS_AT_ONCE} {self._kind} at once: try again")
        self._taken[member.id] += 1
        try:
            yield
        finally:
            self._taken -= Counter([member.id])
            self._freed_at = time.monotonic()
            self._freed.notify()


class DiskReservations:
    """Keeps the uploads that are under way from counting on the same free bytes."""

    def __init__(self, files: JobFiles) -> None:
        self._files = files
        self._sizes: dict[Path, int] = {}

    @contextmanager
    def reserve(self, path: Path, size: int, beside: int = 0) -> Iterator[None]:
        """Reserve the bytes for a file to grow to `size`. Raises OSError unless `beside` more are free as well."""
        sizes = {**self._sizes, path: size}
        needed = sum(max(size - bytes_held(path), 0) for path, size in sizes.items()) + beside + DATABASE_HEADROOM
        if needed > (free := self._files.free_bytes):
            raise OSError(errno.ENOSPC, f"{needed / 1e6:.0f} MB are needed, and {free / 1e6:.0f} MB are free")
        self._sizes = sizes
        try:
            yield
        finally:
            del self._sizes[path]
