"""A file that is hashed as it grows, so that it need not be read again."""

import hashlib
from pathlib import Path

from shared import page_cache
from shared.model.tensor_file import FileDigest


class Arriving:
    def __init__(self, path: Path, offset: int) -> None:
        """Keeps the first `offset` bytes that `path` holds."""
        self._path = path
        with path.open("a+b") as file:
            file.truncate(offset)
            file.seek(0)
            self._sha256 = hashlib.file_digest(file, "sha256")
        self.size = offset

    def append(self, chunk: bytes | memoryview) -> None:
        with self._path.open("r+b") as file:
            file.seek(self.size)
            page_cache.write_through(file, chunk)
        self._sha256.update(chunk)
        self.size += len(chunk)

    @property
    def digest(self) -> FileDigest:
        return FileDigest(self.size, self._sha256.hexdigest())
