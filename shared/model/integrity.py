"""Notices a stored tensor file that no longer matches its hash, without hashing it at every use."""

from pathlib import Path

from shared.model.tensor_file import FileDigest

_REMEMBERED = 4096


class Integrity:
    """A file is hashed when this process first uses it, and whenever it has been touched since."""

    def __init__(self) -> None:
        self._sound: dict[Path, tuple[object, ...]] = {}

    def trust(self, path: Path, digest: FileDigest) -> None:
        """The caller has just hashed it."""
        if len(self._sound) >= _REMEMBERED:
            self._sound.clear()
        self._sound[path] = _signature(path, digest)

    def holds(self, path: Path, digest: FileDigest, *, recheck: bool = False) -> bool:
        """With `recheck` it is hashed in any case: a failing disk changes no time stamp."""
        try:
            if recheck or self._sound.get(path) != _signature(path, digest):
                self._sound.pop(path, None)
                if FileDigest.of(path) != digest:
                    return False
                self.trust(path, digest)
        except FileNotFoundError:
            return False
        return True


def _signature(path: Path, digest: FileDigest) -> tuple[object, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, digest
