"""Files on disk: writes that survive a crash, folders that one process owns, and backups."""

import errno
import fcntl
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal

from protofed.errors import BadInput, ProtofedError

UNFINISHED_RESTORE = "restoring"
"""A file that stays in a state folder until a restore is complete."""
BACKUP_FORMAT = 1
_MANIFEST = "backup.json"
_MANIFEST_BYTES = 4096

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

Service = Literal["cloud", "edge"]
BackupFile = tuple[str, IO[bytes]]
"""A path within the state folder, and the content."""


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


def release_pages(path: Path) -> None:
    """The file is unlikely to be read again, and its memory can go to the next one."""
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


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
    """Open a file for an atomic write: `path` gets all that the block writes, or stays as it was."""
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


# Locks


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


# Backups: uncompressed zip files of a state folder's files, with a manifest


@contextmanager
def database_snapshot(database: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """An SQLite database as it is at one moment, while another process goes on writing it.

    The copy is made in `scratch`, or else beside the database.
    """
    with tempfile.NamedTemporaryFile(dir=scratch or database.parent, prefix=".snapshot-") as copy:
        try:
            with (
                closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as live,
                closing(sqlite3.connect(copy.name)) as target,
            ):
                live.backup(target)
                (verdict,) = target.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.Error as error:
            raise ProtofedError(f"cannot copy {database}: {error}") from None
        if verdict != "ok":
            raise ProtofedError(f"{database} is damaged, so keep your earlier backups: {verdict}")
        yield copy


def write_backup(out: IO[bytes], kind: Service, members: Iterable[BackupFile]) -> None:
    """Write a backup to `out`. The manifest comes last, so one that an error has cut short has none."""
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in members:
            with archive.open(name, "w", force_zip64=True) as entry:
                shutil.copyfileobj(content, entry)
        made_at = datetime.now(UTC).isoformat(timespec="seconds")
        archive.writestr(_MANIFEST, json.dumps({"format": BACKUP_FORMAT, "kind": kind, "made_at": made_at}))


def restore_backup(source: IO[bytes], kind: Service, state: Path) -> str:
    """Unpack a backup into `state`, and return when it was made.

    Nothing is overwritten, and no service starts on half a restore.
    """
    with own_folder(state, restoring=True), _reading_backup(), zipfile.ZipFile(source) as archive:
        made_at = _check_backup(archive, kind)
        names = [name for name in archive.namelist() if name != _MANIFEST]
        marker = state / UNFINISHED_RESTORE
        in_the_way = [path for path in state.iterdir() if path.name in {name.split("/")[0] for name in names}]
        if in_the_way and not marker.exists():
            raise BadInput(f"{in_the_way[0]} exists: restore into a new folder, or move this one aside")
        write_bytes(marker, b"")
        for path in in_the_way:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for name in names:
            path = state / name
            with archive.open(name) as entry, writing(make_folder(path.parent) / path.name, secret=True) as f:
                shutil.copyfileobj(entry, f)
        marker.unlink()
        sync(state)
    return made_at


def _check_backup(archive: zipfile.ZipFile, kind: Service) -> str:
    """Refuse a backup that is unsafe, newer, damaged or of the other service. Returns when it was made."""
    for entry in archive.infolist():
        parts = entry.filename.split("/")
        if {"", ".", ".."}.intersection(parts) or entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError
    with archive.open(_MANIFEST) as file:
        manifest = json.loads(file.read(_MANIFEST_BYTES))
    if manifest["format"] > BACKUP_FORMAT:
        raise BadInput("the backup was made by a newer protofed: upgrade this one")
    if manifest["kind"] != kind:
        raise BadInput(f"that is no backup of the {kind}: try `protofed {manifest['kind']} restore`")
    if damaged := archive.testzip():
        raise BadInput(f"the backup is damaged at {damaged}: use another one")
    return str(manifest["made_at"])


@contextmanager
def _reading_backup() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, RuntimeError):
        raise BadInput("that is not a protofed backup, or it is damaged or cut short") from None
