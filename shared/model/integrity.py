"""Notices a stored tensor file that no longer matches its hash, without hashing it at every use."""

from pathlib import Path

from shared.model.tensor_file import FileDigest

_REMEMBERED = 4096


class Integrity:
    """A file is hashed when this process first uses it, under any name, and whenever it has been touched since."""

    def __init__(self) -> None:
        self._sound: dict[tuple[int, ...], FileDigest] = {}

    def trust(self, path: Path, digest: FileDigest) -> None:
        """The caller has just hashed it."""
        if len(self._sound) >= _REMEMBERED:
            self._sound.clear()
        self._sound[_signature(path)] = digest

    def trusts(self, path: Path, digest: FileDigest) -> bool:
        """Whether it is known to be sound. This reads none of it."""
        try:
            return self._sound.get(_signature(path)) == digest
        except FileNotFoundError:
            return False

    def digest(self, path: Path) -> FileDigest:
        return self._sound.get(_signature(path)) or FileDigest.of(path)

    def holds(self, path: Path, digest: FileDigest, *, recheck: bool = False) -> bool:
        """With `recheck` it is hashed in any case: a failing disk changes no time stamp."""
        try:
            if recheck or not self.trusts(path, digest):
                self._sound.pop(_signature(path), None)
                if FileDigest.of(path) != digest:
                    return False
                self.trust(path, digest)
        except FileNotFoundError:
            return False
        return True


def _signature(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
