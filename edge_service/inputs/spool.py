"""Keeps long arrays in temporary files, from which parts are read as they are needed.

The files have no name, so they are gone however the process ends. They are never mapped: mapped pages count as memory.
"""

import os
import tempfile
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protofed.errors import ProtofedError

_SHARED_BYTES = 256 * 1024**2  # arrays share a file up to this size, as a process may open only so many

_folder: Path | None = None
_lock = threading.Lock()
_shared: "weakref.WeakSet[Spool]" = weakref.WeakSet()


class NoSpace(ProtofedError):
    """No fault of the file that is being read."""

    def __init__(self, cause: str | None) -> None:
        remedy = "free some space" + ", or set TMPDIR to another folder" * (_folder is None)
        super().__init__(f"cannot write a temporary file in {_place()} ({cause}): {remedy}")


def use_folder(folder: Path) -> None:
    """Put this process's files there."""
    global _folder
    _folder = folder


def _place() -> Path:
    """/tmp is often held in memory, and /var/tmp is not."""
    if _folder and _folder.is_dir():
        return _folder
    return Path("/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir())


class Spool:
    """A temporary file, which lasts for as long as anything refers to it."""

    def __init__(self) -> None:
        try:
            with tempfile.TemporaryFile(dir=_place()) as file:
                self.descriptor = os.dup(file.fileno())
        except OSError as error:
            raise NoSpace(error.strerror) from None
        weakref.finalize(self, os.close, self.descriptor)
        self.size = 0

    def append(self, values: NDArray[Any]) -> "Stored":
        stored, rest = Stored(self, self.size, values.dtype, len(values)), np.ascontiguousarray(values).view(np.uint8)
        try:
            while rest.size:
                written = os.pwrite(self.descriptor, rest.data, self.size)
                rest, self.size = rest[written:], self.size + written
        except OSError as error:
            raise NoSpace(error.strerror) from None
        return stored


@dataclass(frozen=True, slots=True)
class Stored:
    """An array of one axis in a spool. It is read by slices without a step."""

    spool: Spool
    offset: int
    dtype: np.dtype[Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.length)
        size = self.dtype.itemsize
        content = os.pread(self.spool.descriptor, max(stop - start, 0) * size, self.offset + start * size)
        return np.frombuffer(content, self.dtype)


def store(values: NDArray[Any]) -> Stored:
    """Raises NoSpace."""
    with _lock:
        spool = next((spool for spool in _shared if spool.size < _SHARED_BYTES), None) or Spool()
        _shared.add(spool)
        return spool.append(values)
