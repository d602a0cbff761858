"""Hints to Linux about the large files that pass through its page cache. Elsewhere they do nothing."""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

_WRITE_OUT_BYTES = 8 * 1024**2
_SYNC_FILE_RANGE_WRITE = 2
_libc = ctypes.CDLL(None)


def write_through(file: IO[bytes], piece: bytes | memoryview) -> None:
    """Set the disk to work while the file still grows, so that its final sync finds little left to do."""
    written = file.write(piece)
    if sys.platform == "linux" and file.tell() % _WRITE_OUT_BYTES < written:
        _libc.sync_file_range(file.fileno(), ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


def release(path: Path) -> None:
    """The file is unlikely to be read again, and its memory can go to the next one."""
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
