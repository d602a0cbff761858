"""The inbox as a stream of tasks.

A task is cut from the waiting samples when a round asks for it, and is then the same however often it is asked for.
"""

from collections.abc import Collection
from typing import Any

from edge_service.inbox import payloads
from edge_service.inbox.ledger import Ledger
from edge_service.inbox.pool import Role, waiting_changes
from edge_service.inbox.release import Change, releasable
from shared.job.class_names import ClassNames
from shared.job.spec import JobSpec


def ready_changes(ledger: Ledger, job: JobSpec) -> set[Change]:
    return releasable(waiting_changes(ledger), job.min_samples, ClassNames(job.classes))


class Tasks:
    def __init__(self, ledger: Ledger, job: JobSpec) -> None:
        self._ledger = ledger
        self.job = job

    @property
    def done(self) -> int:
        return self._ledger.tasks_done

    def settle(self, done: int, spent: int) -> None:
        """Versions include `done` tasks, and `spent` of them have had all their rounds."""
        with self._ledger.transaction():
            self._ledger.note("tasks_done", done)
            self._ledger.sql("DELETE FROM tasks WHERE task < ?", (spent,))

    def renumber(self, learnt: int, done: int, *, once: str) -> None:
        """The cloud calls `done` what are `learnt` tasks here. An empty task follows, to bring it this edge's state.

        Repeated with the same `once` before that task is done, it changes nothing.
        """
        with self._ledger.transaction():
            if (self._ledger.fact("renumbered"), self._ledger.fact("owed"), self.done) != (once, done, done):
                self._ledger.sql("DELETE FROM tasks WHERE task < ?", (learnt,))
                self._ledger.sql("UPDATE tasks SET task = task + ?", (done - learnt,))
                for name, value in (("renumbered", once), ("owed", done), ("tasks_done", done)):
                    self._ledger.note(name, value)

    def news(self) -> int | None:
        """The number of the last task for which there are samples, unless versions include it."""
        with self._ledger.transaction():
            done = self.done
            cut = self._ledger.rows("SELECT max(task) FROM tasks WHERE task >= ?", done)[0][0]
            if ready_changes(self._ledger, self.job):
                return done if cut is None else int(cut) + 1
            if cut is None:
                return done if self._ledger.fact("owed") == done else None
            return int(cut)

    def task(self, index: int) -> list[Any]:
        """With the samples of the burst's earlier tasks, so that each of its rounds can train on them."""
        with self._ledger.transaction():
            if not self._ledger.rows("SELECT 1 FROM tasks WHERE task = ? LIMIT 1", index):
                for change in sorted(ready_changes(self._ledger, self.job), key=str):
                    self._cut(index, change)
            rows = self._ledger.rows(
                "SELECT key, own.spelling, CASE task WHEN ?1 THEN other.spelling END, payload FROM tasks"
                " JOIN classes own ON own.name = class LEFT JOIN classes other ON other.name = was"
                " WHERE task <= ?1 ORDER BY task, key",
                index,
            )
        return list({row[0]: payloads.sample(*row) for row in rows}.values())

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[Any]:
        query = (
            "SELECT key, spelling, NULL, payload FROM samples JOIN classes ON name = class WHERE role = ? ORDER BY key"
        )
        return [payloads.sample(*row) for row in self._ledger.rows(query, Role.HELD_OUT)]

    def thresholds(self, tasks_done: int) -> list[Any]:
        return self.held_out(tasks_done, ())

    def _cut(self, index: int, change: Change) -> None:
        chosen = "role = :waiting AND class = :label AND nullif(taught_as, '') IS :was"
        values = {"task": index, "waiting": Role.WAITING, "taught": Role.TAUGHT, "was": change[0], "label": change[1]}
        self._ledger.sql(
            f"INSERT INTO tasks SELECT :task, key, class, :was, payload FROM samples WHERE {chosen}", values
        )
        self._ledger.sql(f"UPDATE samples SET role = :taught, taught_as = class, payload = NULL WHERE {chosen}", values)
