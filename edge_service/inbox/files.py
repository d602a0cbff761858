"""The ledger's account of the files that are in the inbox now."""

import logging
import os
from enum import StrEnum

from edge_service.inbox.ledger import Ledger
from shared.names import printable

log = logging.getLogger(__name__)


class Verdict(StrEnum):
    NEW = "new"
    """Seen, and not yet read."""
    QUEUED = "queued"
    """It is read once a round has made room."""
    ACCEPTED = "accepted"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"


class Files:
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
        """Its copies are judged again: with it gone, one in another class is a correction."""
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
        if changed and verdict is Verdict.SKIPPED:
            log.warning("skipped %s: %s", path, reason)

    def reconsider(self, path: str) -> None:
        """It is read again as if it were new."""
        if path in self.signatures:
            self.signatures[path] = ""
        self._ledger.rows("UPDATE files SET signature = '' WHERE path = ?", os.fsencode(path))
