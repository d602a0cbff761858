"""What only a standing job records: who has joined, who has news or has removed a class, and its bursts."""

import sqlite3
import time
from collections.abc import Mapping

from cloud_service.store.jobs import Job
from cloud_service.store.members import Member
from shared.job.spec import JobSpec
from shared.rounds import Phase

_FORGOTTEN = "edge_id IS NULL AND left_by IS NULL AND included_sha256 != ''"


class Standing:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection.execute

    def join(self, job: Job, edge: Member) -> None:
        query = "UPDATE shares SET edge_id = ?, left_by = NULL WHERE job_id = ? AND left_by = ?"
        if not self._sql(query, (edge.id, job.id, edge.name)).rowcount:
            query = "SELECT ?1, count(*) + 1, ?2 FROM shares WHERE job_id = ?1"
            self._sql(f"INSERT INTO shares (job_id, number, edge_id) {query}", (job.id, edge.id))

    def leave(self, job: Job, edge: Member) -> None:
        self._set_share(job, edge.id, "edge_id = NULL, left_by = ?, sits_out = 0, problem = ''", edge.name)

    def forget(self, edge: str, *, withdrawn: bool = False) -> None:
        """The next edge of this name gets a new share. Withdrawn totals that had passed the gate stay recognisable."""
        self._sql(
            "UPDATE shares SET left_by = NULL, included_sha256 = CASE WHEN ? AND last_included_round <="
            " (SELECT passed FROM jobs WHERE id = job_id) THEN included_sha256 ELSE '' END WHERE left_by = ?",
            (withdrawn, edge),
        )

    def withdrawn_updates(self, job: Job) -> set[str]:
        """The hashes of such totals. An edge that sends them again undoes its withdrawal."""
        query = f"SELECT included_sha256 FROM shares WHERE job_id = ? AND {_FORGOTTEN}"
        return {sha256 for (sha256,) in self._sql(query, (job.id,))}

    def undo_withdrawal(self, job: Job, sha256: str) -> None:
        query = f"UPDATE shares SET included_sha256 = '' WHERE job_id = ? AND included_sha256 = ? AND {_FORGOTTEN}"
        self._sql(query, (job.id, sha256))

    def new_removals(self, job: Job, edge: str, marks: Mapping[str, str]) -> set[str]:
        """The classes whose mark is new. An edge that has been restored from a backup sends old ones again."""
        rows = self._sql("SELECT class, mark FROM removals WHERE job_id = ? AND edge = ?", (job.id, edge))
        return {name for name, _ in marks.items() - set(map(tuple, rows))}

    def add_removal(self, job: Job, edge: str, name: str, mark: str, *, emptied: bool) -> None:
        values = (job.id, edge, name, mark, job.step.round, emptied)
        self._sql("INSERT OR REPLACE INTO removals VALUES (?, ?, ?, ?, ?, ?)", values)

    def emptied(self, job: Job, after: int = -1, edge: str | None = None) -> set[str]:
        """The classes that this edge, or any, has given up on purpose since the round `after`."""
        query = "SELECT class FROM removals WHERE job_id = ? AND emptied AND round > ? AND edge = coalesce(?, edge)"
        return {name for (name,) in self._sql(query, (job.id, after, edge))}

    def announce(self, job: Job, edge_id: int, task: int) -> None:
        self._set_share(job, edge_id, "tasks_announced = ?", task + 1)
        if job.step.phase is Phase.INITIALISING:  # whatever kept it from building version 0 may be mended
            self._set_share(job, edge_id, "sits_out = 0")

    def drop_news(self, job: Job, edge_id: int) -> None:
        """Until it is announced again, or a task that cannot be done would start endless rounds."""
        self._set_share(job, edge_id, "tasks_announced = 0")

    def let_lapse(self, job: Job, edge_id: int) -> None:
        """The tasks that the edge has now start no more rounds, however often they are announced."""
        self._set_share(job, edge_id, "tasks_lapsed = max(tasks_announced, tasks_done + 1)")

    def revive(self, *, job_id: str | None = None, edge_id: int | None = None) -> None:
        """Give a job's or an edge's lapsed tasks another chance, as something has changed."""
        self._sql("UPDATE shares SET tasks_lapsed = 0 WHERE job_id = ? OR edge_id = ?", (job_id, edge_id))

    def begin_burst(self, job: Job) -> None:
        last_round = job.step.round + job.spec.rounds
        self._sql(
            "UPDATE jobs SET last_round = ?, burst_started_at = ? WHERE id = ?", (last_round, time.time(), job.id)
        )

    def extend_burst(self, job: Job) -> None:
        """By a round that has taught nothing, and so does not count towards the job's `rounds`."""
        self._sql("UPDATE jobs SET last_round = last_round + 1 WHERE id = ?", (job.id,))

    def end_burst(self, job: Job, last_round: int) -> None:
        self._sql("UPDATE jobs SET last_round = ? WHERE id = ?", (last_round, job.id))
        self._sql("UPDATE shares SET tasks_spent = tasks_done WHERE job_id = ?", (job.id,))

    def replace_spec(self, job: Job, spec: JobSpec) -> None:
        self._sql("UPDATE jobs SET spec = ? WHERE id = ?", (spec.model_dump_json(), job.id))

    def revise(self, job: Job) -> None:
        self._sql("UPDATE jobs SET revision = revision + 1 WHERE id = ?", (job.id,))

    def catch_up(self, job: Job) -> None:
        """A version reflects the job as it was when `job` was read."""
        self._sql("UPDATE jobs SET revision_done = ? WHERE id = ?", (job.revision, job.id))

    def _set_share(self, job: Job, edge_id: int, changes: str, *values: object) -> None:
        self._sql(f"UPDATE shares SET {changes} WHERE job_id = ? AND edge_id = ?", (*values, job.id, edge_id))
