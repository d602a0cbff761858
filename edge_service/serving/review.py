"""Keeps a job's unknown inputs for someone to look at, who may take any of them away at any time."""

import hashlib
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from protofed import storage

log = logging.getLogger(__name__)

REVIEW_BYTES = 1024**3

_DIGITS = 16
# Whatever else is in the folder is the user's: it is neither counted nor deleted.
_OURS = re.compile(rf"[\w-]+-([0-9a-f]{{{_DIGITS}}})(\.[A-Za-z0-9]+)?")
_STEM_LENGTH = 40


class ReviewFolder:
    """STATE/review/JOB. It holds each content once, and drops the oldest files when it is full."""

    def __init__(self, state: Path, job: str) -> None:
        self.path = state / "review" / job
        self._lock = threading.Lock()
        self._files: dict[str, os.stat_result] = {}
        self._complaint = ""

    def names(self) -> list[str]:
        try:
            with os.scandir(self.path) as entries:
                return [entry.name for entry in entries if _OURS.fullmatch(entry.name) and entry.is_file()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def keep(self, stem: str, suffix: str, content: bytes, size: int) -> None:
        """Store the content unless it is there, with at most `size` files in all. `suffix` must be safe."""
        if not size:
            return
        digest = hashlib.sha256(content).hexdigest()[:_DIGITS]
        stem = re.sub(r"[^\w-]+", "_", stem)[:_STEM_LENGTH].strip("_-") or "input"
        with self._attempt():
            self._look()
            if any(f"-{digest}" in name for name in self._files):
                return
            self._shrink(size - 1, REVIEW_BYTES - len(content))
            path = storage.make_folder(self.path) / f"{stem}-{digest}{suffix}"
            try:
                storage.write_bytes(path, content)
            except OSError:
                self._sweep()
                raise
            self._complaint = ""
            with suppress(FileNotFoundError):  # the file system's own clock is too coarse to order them
                os.utime(path, ns=(time.time_ns(),) * 2)

    def trim(self, size: int) -> None:
        """Delete the oldest files until at most `size` are left."""
        with self._attempt():
            self._sweep()
            self._look()
            self._shrink(size, REVIEW_BYTES)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """A prediction matters more than its copy, so a disk's failure is only logged."""
        with self._lock:
            try:
                yield
            except OSError as error:
                if str(error.strerror) != self._complaint:
                    self._complaint = str(error.strerror)
                    log.warning("cannot keep unknown inputs in %s: %s", self.path, self._complaint)

    def _look(self) -> None:
        """List the files again. Only new names are examined, as there may be 100,000."""
        known, self._files = self._files, {}
        for name in self.names():
            with suppress(FileNotFoundError):
                self._files[name] = known.get(name) or (self.path / name).stat()

    def _shrink(self, count: int, room: int) -> None:
        used = sum(status.st_size for status in self._files.values())
        for name in sorted(self._files, key=lambda name: self._files[name].st_mtime_ns):
            if len(self._files) <= count and used <= room:
                return
            (self.path / name).unlink(missing_ok=True)
            used -= self._files.pop(name).st_size

    def _sweep(self) -> None:
        for draft in self.path.glob(".*.draft"):
            draft.unlink(missing_ok=True)
