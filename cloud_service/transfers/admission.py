"""Memory and disk are granted before bytes flow."""

import errno
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloud_service.store.files import JobFiles
from cloud_service.store.members import Member
from shared import limits
from shared.errors import Busy
from shared.wire.transfer import bytes_held

_KEPT_FOR_RECORDS = 16 * 1024**2


class Slots:
    def __init__(self, kind: str, *, each: int) -> None:
        self._kind = kind
        self._each = each
        self._taken: Counter[int] = Counter()

    @property
    def taken(self) -> int:
        return self._taken.total()

    @contextmanager
    def take(self, member: Member) -> Iterator[None]:
        if self._taken[member.id] >= self._each:
            raise Busy(f"earlier {self._kind} of {member.name} are still open: try again")
        if self.taken >= limits.TRANSFERS_AT_ONCE:
            raise Busy(f"the cloud is at its limit of {limits.TRANSFERS_AT_ONCE} {self._kind} at once: try again")
        self._taken[member.id] += 1
        try:
            yield
        finally:
            self._taken[member.id] -= 1


class Room:
    def __init__(self, files: JobFiles) -> None:
        self._files = files
        self._sizes: dict[Path, int] = {}

    @contextmanager
    def reserve(self, path: Path, size: int, beside: int = 0) -> Iterator[None]:
        """Room for a file to grow to `size`, after all that is on its way, and for `beside` bytes more."""
        sizes = {**self._sizes, path: size}
        needed = sum(max(size - bytes_held(path), 0) for path, size in sizes.items()) + beside + _KEPT_FOR_RECORDS
        if needed > (free := self._files.free_bytes):
            raise OSError(errno.ENOSPC, f"{needed / 1e6:.0f} MB are needed, and {free / 1e6:.0f} MB are free")
        self._sizes = sizes
        try:
            yield
        finally:
            del self._sizes[path]
