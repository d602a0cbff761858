"""Which edges a step went without, and what follows for them."""

import sqlite3
from dataclasses import dataclass
from enum import StrEnum

from cloud_service.store.jobs import Job
from shared.rounds import Phase


class Kind(StrEnum):
    LATE = "late"
    OFFLINE = "offline"
    REFUSED = "refused"
    FAILED = "failed"


@dataclass(frozen=True)
class Absence:
    edge: str
    share: int
    phase: Phase
    kind: Kind
    reason: str


class Attendance:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def add_absence(self, job: Job, edge_id: int, kind: Kind, reason: str = "") -> None:
        self._sql(
            "INSERT OR REPLACE INTO absences"
            " SELECT job_id, ?, ?, number, edge_id, ?, ? FROM shares WHERE job_id = ? AND edge_id = ?",
            (job.step.round, job.step.phase, kind, reason, job.id, edge_id),
        )

    def absences(self, job_id: str, number: int) -> list[Absence]:
        """A standing job uses a round's number again if nobody took part, so a later answer cancels an absence."""
        rows = self._sql(
            "SELECT name, share, phase, kind, reason FROM absences a JOIN members ON members.id = edge_id"
            " WHERE job_id = ? AND round = ? AND NOT EXISTS (SELECT 1 FROM answers"
            "  WHERE (job_id, round, phase, edge_id) = (a.job_id, a.round, a.phase, a.edge_id)) ORDER BY a.rowid",
            (job_id, number),
        )
        return [Absence(edge, share, Phase(phase), Kind(kind), reason) for edge, share, phase, kind, reason in rows]

    def recent_refusal(self, job: Job, edge_id: int) -> str:
        row = self._sql(
            "SELECT reason FROM absences WHERE job_id = ? AND round >= ? AND edge_id = ? AND kind = ?"
            " ORDER BY rowid DESC LIMIT 1",
            (job.id, job.step.round - 1, edge_id, Kind.REFUSED),
        ).fetchone()
        return str(row["reason"]) if row else ""

    def counts(self, job_id: str) -> list[tuple[str, str, int]]:
        """How often each edge has been absent in each way."""
        query = "SELECT name, kind, count(*) FROM absences JOIN members ON id = edge_id WHERE job_id = ? GROUP BY 1, 2"
        return [(edge, kind, count) for edge, kind, count in self._sql(query, (job_id,))]

    def sit_out(self, job: Job, edge_id: int, problem: str) -> None:
        query = "UPDATE shares SET sits_out = 1, problem = ? WHERE job_id = ? AND edge_id = ?"
        self._sql(query, (problem, job.id, edge_id))

    def ask_again(self, edge_id: int) -> None:
        """A restart may have mended what made the edge fail the steps that are still open. A refusal stands."""
        self._sql(
            "UPDATE shares SET sits_out = 0 WHERE edge_id = ?1 AND job_id IN (SELECT job_id FROM absences a"
            " JOIN jobs j ON (j.id, j.round, j.phase) = (job_id, a.round, a.phase) WHERE edge_id = ?1 AND kind = ?2)",
            (edge_id, Kind.FAILED),
        )

    def clear_problem(self, job: Job, edge_id: int) -> None:
        self._sql("UPDATE shares SET problem = '' WHERE job_id = ? AND edge_id = ?", (job.id, edge_id))

    def set_pace(self, job: Job, edge_id: int, effort: float, late_rounds: int) -> None:
        query = "UPDATE shares SET effort = ?, late_rounds = ? WHERE job_id = ? AND edge_id = ?"
        self._sql(query, (effort, late_rounds, job.id, edge_id))
