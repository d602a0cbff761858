"""The audit log. Retention never touches it."""

import sqlite3
import time
from dataclasses import dataclass

from shared import limits
from shared.names import printable

BEGUN, DONE = "begun", "done"


@dataclass(frozen=True)
class Entry:
    id: int
    time: float
    actor: str
    address: str
    action: str
    subject: str
    outcome: str


class Audit:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def add(self, action: str, subject: str = "", *, actor: str = "", address: str = "", outcome: str = DONE) -> int:
        """The entry's id."""
        values = (time.time(), actor, address, action, _text(subject), _text(outcome))
        return self._sql("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def conclude(self, entry_id: int, subject: str, outcome: str) -> None:
        self._sql("UPDATE audit SET subject = ?, outcome = ? WHERE id = ?", (_text(subject), _text(outcome), entry_id))

    def page(self, before: int, most: int) -> list[Entry]:
        """Newest first. With `before` 0, from the newest of all."""
        below = before if 0 < before < 2**63 else 2**63 - 1
        return [
            Entry(**row)
            for row in self._sql("SELECT * FROM audit WHERE id < ? ORDER BY id DESC LIMIT ?", (below, most))
        ]


def _text(text: str) -> str:
    return printable(text[: limits.REASON_LENGTH])
