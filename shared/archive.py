"""A backup: a zip file of a state folder's files, uncompressed, with a manifest."""

import json
import shutil
import sqlite3
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from shared import disk
from shared.errors import BadInput, ProtofedError

FORMAT = 1
_MANIFEST = "backup.json"
_MANIFEST_BYTES = 4096

Kind = Literal["cloud", "edge"]
Member = tuple[str, IO[bytes]]
"""A path within the state folder, and the content."""


@contextmanager
def snapshot(database: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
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


def write(out: IO[bytes], kind: Kind, members: Iterable[Member]) -> None:
    """The manifest comes last, so an archive that an error has cut short has none."""
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in members:
            with archive.open(name, "w", force_zip64=True) as entry:
                shutil.copyfileobj(content, entry)
        made_at = datetime.now(UTC).isoformat(timespec="seconds")
        archive.writestr(_MANIFEST, json.dumps({"format": FORMAT, "kind": kind, "made_at": made_at}))


def restore(source: IO[bytes], kind: Kind, state: Path) -> str:
    """Returns when the backup was made. Nothing is overwritten, and no service starts on half a restore."""
    with disk.own_folder(state, restoring=True), _reading(), zipfile.ZipFile(source) as archive:
        made_at = _check(archive, kind)
        names = [name for name in archive.namelist() if name != _MANIFEST]
        marker = state / disk.UNFINISHED_RESTORE
        in_the_way = [path for path in state.iterdir() if path.name in {name.split("/")[0] for name in names}]
        if in_the_way and not marker.exists():
            raise BadInput(f"{in_the_way[0]} exists: restore into a new folder, or move this one aside")
        disk.write_bytes(marker, b"")
        for path in in_the_way:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name in names:
            path = state / name
            with archive.open(name) as entry, disk.writing(disk.make_folder(path.parent) / path.name, secret=True) as f:
                shutil.copyfileobj(entry, f)
        marker.unlink()
        disk.sync(state)
    return made_at


def _check(archive: zipfile.ZipFile, kind: Kind) -> str:
    for entry in archive.infolist():
        parts = entry.filename.split("/")
        if {"", ".", ".."}.intersection(parts) or entry.compress_type != zipfile.ZIP_STORED:
            raise ValueError
    with archive.open(_MANIFEST) as file:
        manifest = json.loads(file.read(_MANIFEST_BYTES))
    if manifest["format"] > FORMAT:
        raise BadInput("the backup was made by a newer protofed: upgrade this one")
    if manifest["kind"] != kind:
        raise BadInput(f"that is no backup of the {kind}: try `protofed {manifest['kind']} restore`")
    if damaged := archive.testzip():
        raise BadInput(f"the backup is damaged at {damaged}: use another one")
    return str(manifest["made_at"])


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError, RuntimeError):
        raise BadInput("that is not a protofed backup, or it is damaged or cut short") from None
