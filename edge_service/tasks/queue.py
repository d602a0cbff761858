"""The inbox as a queue of tasks.

A task is cut from the waiting samples when a round asks for it, and is then the same however often it is asked for.
"""

from collections.abc import Collection
from typing import Any

from edge_service.tasks import pool
from edge_service.tasks.ledger import Ledger, Verdict
from edge_service.tasks.pool import Change, Role, releasable, waiting_changes
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec


class Tasks:
    def __init__(self, ledger: Ledger, job: JobSpec) -> None:
        self._ledger = ledger
        self.job = job
        self.arriving: Collection[str] = ()
        """The classes of which files are still being copied or read."""

    @property
    def done(self) -> int:
        return self._ledger.tasks_done

    def settle(self, done: int, spent: int) -> None:
        """Versions include `done` tasks, and `spent` of them have had all their rounds."""
        with self._ledger.transaction():
            self._ledger.note("tasks_done", done)
            self._ledger.sql("DELETE FROM tasks WHERE task < ?", (spent,))

    def renumber(self, learnt: int, done: int, *, resend: bool, note: str) -> None:
        """Match the cloud's count, `done`, after either side was restored. The edge's state holds `learnt` tasks.

        With `resend`, an empty task comes next, which brings the cloud that state. `note` stays in `renumbering`.
        """
        with self._ledger.transaction():
            self._ledger.sql("DELETE FROM tasks WHERE task < ?", (learnt,))
            self._ledger.sql("UPDATE tasks SET task = task + ?", (done - learnt + resend,))
            for name, value in (("renumbering", note), ("owed", done if resend else None), ("tasks_done", done)):
                self._ledger.note(name, value)

    @property
    def renumbering(self) -> str:
        """The note of a renumbering that has not been finished."""
        return str(self._ledger.fact("renumbering", ""))

    def finish_renumbering(self) -> None:
        self._ledger.note("renumbering", "")

    def news(self) -> int | None:
        """The number of the last task for which there are samples, unless versions include it."""
        with self._ledger.transaction():
            done = self.done
            cut = self._ledger.rows("SELECT max(task) FROM tasks WHERE task >= ?", done)[0][0]
            if cut is None and self._ledger.fact("owed") == done:
                cut = done
            if self._ready():
                return done if cut is None else int(cut) + 1
            return None if cut is None else int(cut)

    def task(self, index: int) -> list[Any]:
        """With the samples of the burst's earlier tasks, so that each of its rounds can train on them."""
        with self._ledger.transaction():
            cut = self._ledger.rows("SELECT 1 FROM tasks WHERE task = ? LIMIT 1", index)
            if not cut and self._ledger.fact("owed") != index:
                for change, count in sorted(self._ready().items(), key=str):
                    self._cut(index, change, count)
            rows = self._ledger.rows(
                "SELECT key, own.spelling, CASE task WHEN ?1 THEN other.spelling END, payload FROM tasks"
                " JOIN classes own ON own.name = class LEFT JOIN classes other ON other.name = was"
                " WHERE task <= ?1 ORDER BY task, key",
                index,
            )
        return list({row[0]: pool.sample_from_payload(*row) for row in rows}.values())

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[Any]:
        query = (
            "SELECT key, spelling, NULL, payload FROM samples JOIN classes ON name = class WHERE role = ? ORDER BY key"
        )
        return [pool.sample_from_payload(*row) for row in self._ledger.rows(query, Role.HELD_OUT)]

    def thresholds(self, tasks_done: int) -> list[Any]:
        return self.held_out(tasks_done, ())

    def _ready(self) -> dict[Change, int]:
        """How many waiting samples the next task takes.

        Where more of a class are on their way, enough stay behind that the last few are not held back alone.
        """
        waiting, least = waiting_changes(self._ledger), self.job.min_samples
        query = "SELECT class FROM files WHERE verdict = ? GROUP BY class HAVING count(*) < ?"
        few_queued = {label for (label,) in self._ledger.rows(query, Verdict.QUEUED, least)}
        for change, count in waiting.items():
            if change[1] in self.arriving or (change[1] in few_queued and count >= 2 * least):
                waiting[change] = count - least
        waiting = {change: count for change, count in waiting.items() if count > 0}
        return {change: waiting[change] for change in releasable(waiting, least, ClassNames(self.job.classes))}

    def _cut(self, index: int, change: Change, count: int) -> None:
        chosen = (
            "key IN (SELECT key FROM samples WHERE role = :waiting AND class = :label"
            " AND nullif(taught_as, '') IS :was ORDER BY key LIMIT :count)"
        )
        values = {"task": index, "waiting": Role.WAITING, "taught": Role.TAUGHT, "was": change[0], "label": change[1]}
        values["count"] = count
        self._ledger.sql(
            f"INSERT INTO tasks SELECT :task, key, class, :was, payload FROM samples WHERE {chosen}", values
        )
        self._ledger.sql(f"UPDATE samples SET role = :taught, taught_as = class, payload = NULL WHERE {chosen}", values)
