"""Learners read files, so an input's bytes are one for as long as its request lasts."""

import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shared import disk
from shared.errors import Busy

_SIGNATURES = {
    b"\xff\xd8\xff": ".jpg",
    b"\x89PNG": ".png",
    b"II*\0": ".tif",
    b"MM\0*": ".tif",
    b"RIFF": ".webp",
    b"GIF8": ".gif",
    b"PK\3\4": ".xlsx",
    b"\xd0\xcf\x11\xe0": ".xls",
}
# A table's first heading could start like these.
_WEAK_SIGNATURES = {b"BM": ".bmp", b"P5": ".pgm", b"P6": ".ppm"}


def split_name(file_name: str) -> tuple[str, str]:
    """The stem, and a suffix that is safe in a path or empty. The caller's machine may run Windows."""
    name = re.split(r"[/\\]", file_name)[-1]
    match = re.fullmatch(r"(.*)(\.[A-Za-z][A-Za-z0-9]{0,9})", name, re.DOTALL)
    return (match[1], match[2]) if match else (name, "")


def guess_suffix(content: bytes, *, table: bool) -> str:
    """For bytes without a name. An inbox would pass over their file if it had no suffix."""
    signatures = _SIGNATURES if table else _SIGNATURES | _WEAK_SIGNATURES
    return next((suffix for start, suffix in signatures.items() if content.startswith(start)), ".csv" if table else "")


class Spool:
    def __init__(self, state: Path) -> None:
        self.folder = state / "scratch"
        for left in self.folder.glob("*"):  # by a killed edge. The folder stays, as a full disk would not make another
            with suppress(OSError):
                left.unlink()

    @contextmanager
    def holding(self, content: bytes, suffix: str) -> Iterator[Path]:
        path = self._write(f"protofed-{uuid.uuid4().hex}{suffix}", content)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _write(self, name: str, content: bytes) -> Path:
        """With the state folder's disk full, the plant still needs its answer."""
        causes = []
        for place in (lambda: disk.make_folder(self.folder), lambda: "/dev/shm", tempfile.gettempdir):
            try:
                return _create(Path(place(), name), content)
            except OSError as error:
                causes.append(error.strerror)
        raise Busy(f"the edge has nowhere to put the input ({causes[0]}): see to the disk of its state folder")


def _create(path: Path, content: bytes) -> Path:
    try:
        path.touch(0o600, exist_ok=False)
        path.write_bytes(content)
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise
    return path
