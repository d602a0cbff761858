"""The inbox as a queue of tasks.

A task is cut from the waiting samples when a round asks for it, and is then the same however often it is asked for.
"""

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from edge_service.inputs.base import Sample, TextSample
from edge_service.inputs.parts import UNKNOWN, Origin
from edge_service.inputs.registry import min_samples
from edge_service.tasks.ledger import Ledger, Role, Verdict
from edge_service.tasks.pool import Change, releasable, waiting_changes
from edge_service.tasks.reset import LAST_OLD_SAMPLE, normal_classes
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec
from protofed.model.tensors import Array
from protofed.rounds import TaskState

_RESEND_FACT = "owed"  # the ledger's name for the number of the task in the state RESEND
_TASK_BYTES = 128 * 1024**2
_RESET_FACT = "reset_task"  # the number of the latest task that ends the plant's normal


class Tasks:
    def __init__(self, ledger: Ledger, job: JobSpec) -> None:
        self._ledger = ledger
        self.job = job
        self._min_samples = min_samples(job)
        ledger.note("min_samples", self._min_samples)  # for `edge status`, which loads no plug-in
        self.arriving: Collection[str] = ()
        """The classes of which files are still being copied or read."""

    @property
    def included(self) -> int:
        """How many of the tasks versions include."""
        return self._ledger.tasks_done

    def state(self, index: int) -> TaskState:
        has_samples = self._ledger.rows("SELECT 1 FROM tasks WHERE task = ? LIMIT 1", index)
        if index < self.included:
            return TaskState.INCLUDED if has_samples else TaskState.FINISHED
        if has_samples:
            return TaskState.CUT
        return TaskState.RESEND if self._ledger.fact(_RESEND_FACT) == index else TaskState.OPEN

    def settle(self, included: int, finished: int, version: int = 0) -> None:
        """Take on the cloud's counts of included and of finished tasks, and delete the samples of the latter.

        `version` is the latest that includes a task of this edge.
        """
        with self._ledger.transaction():
            if included > self.included:
                query = "INSERT OR REPLACE INTO versions SELECT key, ? FROM tasks WHERE task >= ? AND task < ?"
                self._ledger.sql(query, (version, self.included, included))
            self._ledger.note("tasks_done", included)
            self._ledger.sql("DELETE FROM tasks WHERE task < ?", (finished,))

    def renumber(self, trained: int, included: int, *, resend: bool, note: str) -> None:
        """Renumber this edge's tasks to match the cloud's count, after either was restored from a backup.

        The edge's state has been `trained` on that many tasks, which become the cloud's `included` ones. With `resend`,
        the next task is in the state RESEND. `note` stays in `renumbering` until `finish_renumbering`.
        """
        facts = {"renumbering": note, _RESEND_FACT: included if resend else None, "tasks_done": included}
        with self._ledger.transaction():
            if self._ledger.fact(_RESET_FACT, -1) >= trained:  # it gets a new task, after the samples of its old one
                self._ledger.note(LAST_OLD_SAMPLE, self._ledger.fact(LAST_OLD_SAMPLE) or 0)
            self._ledger.note(_RESET_FACT, -1)
            self._ledger.sql("DELETE FROM tasks WHERE task < ?", (trained,))
            self._ledger.sql("UPDATE tasks SET task = task + ?", (included - trained + resend,))
            for name, value in facts.items():
                self._ledger.note(name, value)

    def forget_versions_after(self, version: int) -> None:
        """A restored cloud numbers its versions again. What those had taught is in the next one."""
        self._ledger.rows("UPDATE versions SET version = ?1 + 1 WHERE version > ?1", version)

    @property
    def renumbering(self) -> str:
        """The note of a renumbering that has not been finished."""
        return str(self._ledger.fact("renumbering", ""))

    def finish_renumbering(self) -> None:
        self._ledger.note("renumbering", "")

    def news(self) -> int | None:
        """The number of the last task that needs a round, counting one for the waiting samples. None if none does."""
        with self._ledger.transaction():
            first = self.included
            last: int | None = self._ledger.rows("SELECT max(task) FROM tasks WHERE task >= ?", first)[0][0]
            if last is None and self.state(first) is TaskState.RESEND:
                last = first
            if self._ready() or self._ledger.fact(LAST_OLD_SAMPLE) is not None:
                return first if last is None else last + 1
            return last

    def task(self, index: int) -> list[Any]:
        """Cut the task if it is still open, and return its samples.

        Those of the burst's earlier tasks come with them, so that each of its rounds can train on them.
        """
        with self._ledger.transaction():
            if self.state(index) is TaskState.OPEN:
                self._cut_task(index)
            reset = self._ledger.fact(_RESET_FACT, -1)
            rows = self._ledger.rows(
                "SELECT key, own.spelling, CASE task WHEN ?1 THEN other.spelling END, payload FROM tasks"
                " JOIN classes own ON own.name = class LEFT JOIN classes other ON other.name = was"
                " WHERE task <= ?1 AND task > ?2 ORDER BY task, key",
                index,
                reset if reset < index else -1,
            )
        return list({row[0]: sample_from_payload(*row) for row in rows}.values())

    def ended_classes(self, index: int) -> Collection[str]:
        """The normal classes, if that task is the one of `edge reset-normal`."""
        return normal_classes(self._ledger, self.job).values() if self._ledger.fact(_RESET_FACT) == index else ()

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[Any]:
        """All held-out and reference samples: an inbox scores every class that it has.

        Texts have no classes, so a reference set takes the place of all the held-out ones.
        """
        query = (
            "SELECT key, spelling, NULL, payload FROM reference JOIN classes ON name = class"
            " WHERE payload IS NOT NULL GROUP BY key ORDER BY key"
        )
        rows = self._ledger.rows(query) if getattr(self.job.scenario, "reference", False) else []
        references = [replace(sample_from_payload(*row), reference=True) for row in rows]
        return references if references and self.job.reads_texts else [*self.thresholds(tasks_done), *references]

    def thresholds(self, tasks_done: int) -> list[Any]:
        query = (
            "SELECT key, spelling, NULL, payload FROM samples JOIN classes ON name = class WHERE role = ? ORDER BY key"
        )
        return [sample_from_payload(*row) for row in self._ledger.rows(query, Role.HELD_OUT)]

    def ask_for_scores(self) -> None:
        """Start a round that teaches nothing, unless one is due anyway. Only totals come out of it unchanged."""
        with self._ledger.transaction():
            has_taught = self._ledger.rows("SELECT 1 FROM samples WHERE role = ? LIMIT 1", Role.TAUGHT)
            if self.job.learner.sends_totals and has_taught and self.news() is None:
                self._ledger.note(_RESEND_FACT, self.included)

    def _ready(self) -> dict[Change, int]:
        """How many waiting samples the next task takes.

        Where more of a class are on their way, enough stay behind that the last few are not held back alone.
        """
        waiting, least = waiting_changes(self._ledger), self._min_samples
        query = "SELECT class FROM files WHERE verdict = ? GROUP BY class HAVING count(*) < ?"
        few_queued = {label for (label,) in self._ledger.rows(query, Verdict.QUEUED, least)}
        query = "SELECT 1 FROM files JOIN labelled_files USING (path) WHERE verdict = ? AND mixed LIMIT 1"
        if self._ledger.rows(query, Verdict.QUEUED):  # a labelled log may bring more of any class, and of any change
            spare = {change: count - least for change, count in waiting.items() if count > least}
            if ready := releasable(spare, least, ClassNames(self.job.classes)):
                return {change: spare[change] for change in ready}
        for change, count in waiting.items():
            if change[1] in self.arriving or (change[1] in few_queued and count >= 2 * least):
                waiting[change] = count - least
        waiting = {change: count for change, count in waiting.items() if count > 0}
        return {change: waiting[change] for change in releasable(waiting, least, ClassNames(self.job.classes))}

    def _cut_task(self, index: int) -> None:
        """The task of a reset has the samples from before it, and gets its round even if there are none."""
        last_row, least = self._ledger.fact(LAST_OLD_SAMPLE), self._min_samples
        if last_row is None:
            changes = self._within_bytes(self._ready())
        else:
            old = waiting_changes(self._ledger, last_row)
            changes = {change: old[change] for change in releasable(old, least, ClassNames(self.job.classes))}
            for name, value in {LAST_OLD_SAMPLE: None, _RESET_FACT: index, _RESEND_FACT: index}.items():
                self._ledger.note(name, value)
        for change, count in sorted(changes.items(), key=str):
            self._cut(index, change, count, last_row)
        if last_row is not None:  # too few to be taught now, and later they would be measured against the new normal
            query = "UPDATE samples SET role = ?, payload = NULL WHERE role = ? AND taught_as IS NULL AND rowid <= ?"
            self._ledger.sql(query, (Role.SPARE, Role.WAITING, last_row))

    def _within_bytes(self, ready: dict[Change, int]) -> dict[Change, int]:
        """As many classes as fit in memory, and at least one. The next task has the rest."""
        query = "SELECT total(length(payload)) FROM samples WHERE role = ? AND class = ? AND nullif(taught_as, '') IS ?"
        chosen, size = {}, 0
        for change in sorted(ready, key=str):
            if size < _TASK_BYTES or change[0]:  # a correction may be releasable only together with others
                chosen[change] = ready[change]
                size += self._ledger.rows(query, Role.WAITING, change[1], change[0])[0][0]
        kept = releasable(chosen, self._min_samples, ClassNames(self.job.classes))
        return ready if kept != chosen.keys() else chosen

    def _cut(self, index: int, change: Change, count: int, last_row: int | None) -> None:
        chosen = (
            "key IN (SELECT key FROM samples WHERE role = :waiting AND class = :label"
            " AND nullif(taught_as, '') IS :was AND rowid <= coalesce(:last_row, rowid) ORDER BY key LIMIT :count)"
        )
        values = {"task": index, "waiting": Role.WAITING, "taught": Role.TAUGHT, "was": change[0], "label": change[1]}
        values |= {"count": count, "last_row": last_row}
        self._ledger.sql(
            f"INSERT INTO tasks SELECT :task, key, class, :was, payload FROM samples WHERE {chosen}", values
        )
        self._ledger.sql(f"UPDATE samples SET role = :taught, taught_as = class, payload = NULL WHERE {chosen}", values)


def input_payload(prepared: Array, origin: Origin) -> bytes:
    stored = json.dumps([origin.group, origin.position, origin.likeness.hex(), origin.machine]).encode()
    return save({"input": prepared.copy(order="C"), "origin": np.frombuffer(stored, np.uint8)})


def text_payload(sample: TextSample) -> bytes:
    return json.dumps(sample.stored()).encode()


def sample_from_payload(key: str, label: str, was: str | None, payload: bytes) -> Sample | TextSample:
    """The sample that `input_payload` or, if it has no label, `text_payload` has stored."""
    if label:
        tensors, origin = load(payload), UNKNOWN
        if "origin" in tensors:
            group, position, likeness, *machine = json.loads(tensors["origin"].tobytes())
            origin = Origin(group, position, bytes.fromhex(likeness), *machine)
        return Sample(key, label, tensors["input"], prepared=True, was=was, origin=origin)
    return TextSample.from_stored(json.loads(payload))
