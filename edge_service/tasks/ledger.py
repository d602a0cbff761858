"""The inbox's SQLite file: which files it has seen, and what has become of each file and sample."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any

from protofed.errors import BadInput
from protofed.names import printable

log = logging.getLogger(__name__)

FORMAT = 1
FILE_NAME = "inbox.db"
UNANNOTATED, MATCHES, LINKS = "unannotated", "matches", "links"
"""Facts of a job on texts: how many terms and raw orders each file has, and the matches and links by type."""

_SCHEMA = """
CREATE TABLE facts (name TEXT PRIMARY KEY, value);

-- The files that are in the folder now. `path` is relative, in the file system's bytes.
CREATE TABLE files (
    path BLOB PRIMARY KEY,
    signature TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    class TEXT NOT NULL,
    verdict TEXT NOT NULL,
    reason TEXT NOT NULL
);
CREATE INDEX files_by_content ON files (sha256);
CREATE INDEX files_by_verdict ON files (verdict, class);

-- Every file that has been taken in, and the class that it was last in.
CREATE TABLE contents (sha256 TEXT PRIMARY KEY, class TEXT NOT NULL, whole INTEGER NOT NULL) WITHOUT ROWID;

-- Every file of annotations that has been taken in, and a hash of the texts and entities that it then held.
CREATE TABLE text_files (path BLOB PRIMARY KEY, digest TEXT NOT NULL);

-- `name` is the folded spelling, by which the other tables know a class. Texts are all of the class ''.
CREATE TABLE classes (
    name TEXT PRIMARY KEY,
    spelling TEXT NOT NULL,
    arrived INTEGER NOT NULL DEFAULT 0,
    ever_held_out INTEGER NOT NULL DEFAULT 0
);

-- Only waiting and held-out samples have a payload. `place` orders the held-out ones, oldest first.
CREATE TABLE samples (
    key TEXT PRIMARY KEY,
    class TEXT NOT NULL,
    revision TEXT NOT NULL,
    role TEXT NOT NULL,
    taught_as TEXT,
    place INTEGER,
    payload BLOB
);
CREATE INDEX samples_by_role ON samples (role, class, taught_as);

-- The samples of the tasks that still have rounds to come.
CREATE TABLE tasks (task INTEGER NOT NULL, key TEXT NOT NULL, class TEXT NOT NULL, was TEXT, payload BLOB NOT NULL);
"""
# No part of the format: a ledger that lacks these means the same as one in which they are empty.
_ADDITIONS = """
CREATE INDEX IF NOT EXISTS samples_by_place ON samples (role, class, place, taught_as, key);

-- The `Origin` of each sample whose part is named or can be recognised, in order of arrival.
CREATE TABLE IF NOT EXISTS origins (
    key TEXT PRIMARY KEY,
    class TEXT NOT NULL,
    part TEXT NOT NULL,
    likeness BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS origins_by_part ON origins (class, part);

-- Which of the files are in test/'s class folders, and the samples of the reference set.
CREATE TABLE IF NOT EXISTS test_files (path BLOB PRIMARY KEY);
CREATE TABLE IF NOT EXISTS reference (
    content TEXT NOT NULL,
    key TEXT NOT NULL,
    class TEXT NOT NULL,
    payload BLOB,
    PRIMARY KEY (content, key)
);
CREATE INDEX IF NOT EXISTS reference_by_key ON reference (key);
CREATE INDEX IF NOT EXISTS reference_by_class ON reference (class, content);

-- The `labelling.context` in which each log was last read, and whether its windows have labels of their own.
CREATE TABLE IF NOT EXISTS labelled_files (path BLOB PRIMARY KEY, context TEXT NOT NULL, mixed INTEGER NOT NULL);

-- The first version that has each sample as it was last taught.
CREATE TABLE IF NOT EXISTS versions (key TEXT PRIMARY KEY, version INTEGER NOT NULL) WITHOUT ROWID;
"""


def delete_ledger(folder: Path) -> None:
    for path in sorted(folder.glob(f"{FILE_NAME}*"), reverse=True):  # its journal first
        path.unlink()


class Ledger:
    """The open file. The thread that watches the inbox writes it and the agent's reads it, each in a `transaction`."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._lock = threading.RLock()
        self._read_only = read_only
        address = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        try:
            self._connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            self.sql = self._connection.execute
            (found,) = self.sql("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise BadInput(f"{path} was written by a newer protofed: upgrade this one")
            if not read_only:
                # A sample that has been learnt is overwritten, not merely unlinked.
                self._connection.executescript(
                    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    "PRAGMA secure_delete = ON"
                )
                if not found:
                    self._connection.executescript(f"BEGIN; {_SCHEMA}; PRAGMA user_version = {FORMAT}; COMMIT")
                self._connection.executescript(f"BEGIN; {_ADDITIONS}; COMMIT")
        except sqlite3.DatabaseError as error:
            raise BadInput(f"cannot open the inbox's ledger {path}: {error}") from None

    @contextmanager
    def transaction(self, *, synced: bool = True) -> Iterator[None]:
        """Make the changes within this context all or nothing. A transaction inside another is part of it.

        A power cut can take back one that is not `synced`, until one that is has followed it.
        """
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            try:
                if not synced:
                    self.sql("PRAGMA synchronous = NORMAL")
                self.sql("BEGIN" if self._read_only else "BEGIN IMMEDIATE")
                with self._connection:
                    yield
            finally:
                if not synced:
                    self.sql("PRAGMA synchronous = FULL")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self.sql(query, values).fetchall()

    def fact(self, name: str, default: Any = None) -> Any:
        return next((value for (value,) in self.rows("SELECT value FROM facts WHERE name = ?", name)), default)

    @property
    def tasks_done(self) -> int:
        """How many of this edge's tasks the cloud's versions include."""
        return int(self.fact("tasks_done", 0))

    def note(self, name: str, value: object) -> bool:
        """Store a fact, and say whether it has changed. Only a change is written, so an idle edge writes nothing."""
        with self._lock:
            if changed := self.fact(name) != value:
                self.sql("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))
            return bool(changed)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class Role(StrEnum):
    WAITING = "waiting"
    TAUGHT = "taught"
    HELD_OUT = "held out"
    SPARE = "spare"
    """A window that shares rows with a held-out one, or that was held out and has been replaced. Also a good
    sample from before the normal was reset."""


class Verdict(StrEnum):
    """What has become of a file."""

    NEW = "new"
    """Seen, and not yet read."""
    QUEUED = "queued"
    """It is read once a round has made room."""
    ACCEPTED = "accepted"
    REFERENCE = "reference"
    """It is under test/, and scores every version."""
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"


def signature(stat: os.stat_result) -> str:
    """Changes whenever the file does. Its last part also shows new permissions, and a copy that set its time back."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class Files:
    """The ledger's record of the files that are in the inbox now, by their relative paths."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.reload()

    def reload(self) -> None:
        rows = self._ledger.rows("SELECT path, signature FROM files")
        self.signatures: dict[str, str] = {os.fsdecode(path): found for path, found in rows}

    def add(self, path: str, signature: str, sha256: str = "", label: str = "") -> None:
        with self._ledger.transaction(synced=False):  # if it is lost, the next look finds the file again
            self.remove(path)
            values = (os.fsencode(path), signature, sha256, label, Verdict.NEW)
            self._ledger.sql("INSERT INTO files VALUES (?, ?, ?, ?, ?, '')", values)
        self.signatures[path] = signature

    def remove(self, path: str) -> None:
        """Forget a file, and have its copies judged again: with it gone, one in another class is a correction."""
        with self._ledger.transaction():
            for (sha256,) in self._ledger.rows("SELECT sha256 FROM files WHERE path = ?", os.fsencode(path)):
                self._ledger.sql("DELETE FROM files WHERE path = ?", (os.fsencode(path),))
                self._ledger.sql(
                    "UPDATE files SET verdict = ? WHERE sha256 = ? AND sha256 != ''", (Verdict.NEW, sha256)
                )
        self.signatures.pop(path, None)

    def judge(self, path: str, verdict: Verdict, reason: str = "") -> None:
        reason = printable(reason)
        query = "UPDATE files SET verdict = ?1, reason = ?2 WHERE path = ?3 AND (verdict, reason) != (?1, ?2)"
        with self._ledger.transaction():
            changed = self._ledger.sql(query, (verdict, reason, os.fsencode(path))).rowcount
        if changed and reason and verdict is Verdict.SKIPPED:
            log.warning("skipped %s: %s", path, reason)

    def reconsider(self, path: str) -> None:
        """Have the file read again, as if it were new."""
        if path in self.signatures:
            self.signatures[path] = ""
        self._ledger.rows("UPDATE files SET signature = '' WHERE path = ?", os.fsencode(path))
