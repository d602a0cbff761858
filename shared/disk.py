"""Writes that survive a crash, documents that state their format, and folders that one process owns."""

import errno
import fcntl
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from shared.errors import BadInput, ProtofedError

UNFINISHED_RESTORE = "restoring"
_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE, errno.EMFILE, errno.ENFILE)
_SQLITE_FAULTS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_BUSY,
)


def is_storage_fault(error: BaseException) -> bool:
    """Whether the disk or the mount is at fault, so that the same work may succeed once someone has seen to it."""
    if isinstance(error, OSError):
        return error.errno in _FAULTS
    # A mistake in a statement raises the same classes. The low byte of an extended code is its primary one.
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _SQLITE_FAULTS


def sync(path: Path) -> None:
    """Force a file's content, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, path: Path) -> None:
    """Rename a finished file or folder, so that a crash leaves `path` either whole or as it was."""
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def make_folder(path: Path) -> Path:
    """Create a folder that only its owner can enter, durably, unless it exists."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)
    return path


@contextmanager
def writing(path: Path, *, secret: bool = False) -> Iterator[IO[bytes]]:
    """`path` gets all that is written within this, or stays as it was."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if secret else 0o666)) as file:
            yield file
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, *, secret: bool = False) -> None:
    with writing(path, secret=secret) as file:
        file.write(content)


def write_document(path: Path, version: int, fields: Mapping[str, object], *, secret: bool = False) -> None:
    """Store a JSON object under a format version."""
    text = json.dumps({"format": version, **fields}, ensure_ascii=False, indent=2)
    write_bytes(path, f"{text}\n".encode(), secret=secret)


def read_document(path: Path, version: int, kind: str, most_bytes: int = -1) -> dict[str, Any]:
    """The fields that `write_document` stored. `kind` says in errors what the file should have been."""
    try:
        with path.open("rb") as file:
            fields: dict[str, Any] = json.loads(file.read(most_bytes))
        newer = fields["format"] > version
    except OSError as error:
        raise BadInput(f"cannot read the {kind} {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(f"{path} is not a protofed {kind}, or is damaged") from None
    if newer:
        raise BadInput(f"the {kind} {path} was written by a newer protofed: upgrade this one")
    del fields["format"]
    return fields


def try_lock(path: Path) -> IO[bytes] | None:
    """Lock a file until the result is closed or the process ends, however it ends. None if another holds it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock that `try_lock` takes."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def lock(path: Path, complaint: str) -> IO[bytes]:
    """As `try_lock`, but raises if another process holds it."""
    if (held := try_lock(path)) is None:
        time.sleep(0.1)  # `is_locked` holds it for an instant
        held = try_lock(path)
    if held is None:
        raise ProtofedError(complaint)
    return held


def own_folder(folder: Path, *, restoring: bool = False) -> IO[bytes]:
    """Create a state folder if need be, and lock it as `try_lock` does."""
    complaint = f"another protofed process is using {folder}: stop it, or choose another folder"
    held = lock(make_folder(folder) / "lock", complaint)
    if (folder / UNFINISHED_RESTORE).exists() and not restoring:
        held.close()
        raise ProtofedError(f"a restore into {folder} did not finish: run it again")
    return held
