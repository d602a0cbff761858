"""Where a job's tasks come from: a scenario, which deals out a data set, or an inbox, which a plant fills.

A source also keeps the edge's count of tasks in step with the cloud's, even after either was restored from a backup.
"""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from edge_service.monitoring import AlertList
from edge_service.stages import JobStore
from edge_service.tasks.inbox import Inbox
from edge_service.tasks.scenario import Stream, open_stream
from protofed.alerts import AlertKind
from protofed.errors import BadInput, ProtofedError, cause_of
from protofed.job.spec import JobSpec
from protofed.rounds import Assignment

log = logging.getLogger(__name__)

_ANNOUNCE_AGAIN_SECONDS = 15
# A copy of many files becomes one task, unless files keep coming for this many settling times.
_LONGEST_COPY = 10


@dataclass(frozen=True)
class Progress:
    """The cloud's record of one edge's part in a job. The counts are of tasks that have reached that `TaskState`."""

    last_included_round: int
    tasks_included: int
    tasks_finished: int = 0
    included_sha256: str = ""
    """Of the tensors that the edge sent in that round, if known."""


class StaleLedger(ProtofedError):
    """The inbox's ledger counts as taught what neither the edge nor the cloud holds. The inbox must be read anew."""


class TaskSource(Protocol):
    stream: Stream
    """The numbered tasks, and the samples that are kept out of them for scores and thresholds."""

    def follow(self, job: JobSpec, progress: Progress) -> None:
        """Take on the job's settings and the cloud's record, with `realign` if the edge's own record differs."""

    def task(self, assignment: Assignment, *, cumulative: bool) -> Sequence[Any]:
        """The samples to train on. The update of a `cumulative` learner must stand for all earlier tasks too."""

    def ended_classes(self, assignment: Assignment) -> Collection[str]:
        """Those that the learner is to forget after that task, as the plant's normal starts again."""

    def ask_for_round(self) -> None:
        """Have the edge's totals sent again soon, though there are no new samples."""

    def check_fresh_start(self, progress: Progress) -> None:
        """For `realign`: raise unless the job may go on with an empty state."""

    def renumber(self, stage: int, progress: Progress) -> None:
        """For `realign`: let the stage of that round stand for the one that the cloud has included."""

    def close(self) -> None: ...


def realign(source: TaskSource, store: JobStore, job: JobSpec, progress: Progress) -> None:
    """Bring the edge into step with a cloud that names a stage which the edge lacks, as after a restore of either.

    The edge's newest stage takes that place, so what it has learnt stays learnt, and counts once.
    """
    if (newest := store.keep_newest_stage()) is None:
        source.check_fresh_start(progress)
        log.warning("%s: this edge's state of the job is gone; going on with an empty memory", job.name)
        store.begin_empty()
    else:
        log.warning("%s: the cloud's record of this edge differs from its own; going on with its own", job.name)
    source.renumber(newest or 0, progress)


class ScenarioSource:
    """One share of a data set. Any of its tasks can be dealt again, at any edge."""

    def __init__(self, job: JobSpec, folder: Path, share: int, store: JobStore) -> None:
        self._store = store
        self.stream, data_sha256 = open_stream(job, folder, share, store.folder)
        if store.pin("data_sha256", data_sha256) != data_sha256:  # trained samples could now be held-out ones
            raise BadInput(f"the samples in {folder} are not those that the job began with")

    def follow(self, job: JobSpec, progress: Progress) -> None:
        if progress.last_included_round and not self._store.has_stage(progress.last_included_round):
            realign(self, self._store, job, progress)

    def task(self, assignment: Assignment, *, cumulative: bool) -> Sequence[Any]:
        index = assignment.tasks_done
        if not cumulative:
            return self.stream.task(index)
        missed = range(self._store.tasks_in_stage(assignment.last_included_round), index)
        return list(dict.fromkeys(sample for number in (*missed, index) for sample in self.stream.task(number)))

    def ended_classes(self, assignment: Assignment) -> Collection[str]:
        return ()

    def ask_for_round(self) -> None:
        """Its rounds are fixed."""

    def check_fresh_start(self, progress: Progress) -> None:
        """It always may: the edge is then like one that takes the share over."""

    def renumber(self, stage: int, progress: Progress) -> None:
        """The tasks keep their numbers, so that `task` can tell which ones the state has missed."""
        self._store.renumber(stage, progress.last_included_round, self._store.tasks_in_stage(stage))

    def close(self) -> None:
        """Nothing stays open."""


class InboxSource:
    """What a plant puts in its inbox. A task's samples are gone once it is finished, so none can be dealt again."""

    def __init__(self, inbox: Inbox, store: JobStore, may_start_afresh: Callable[[], bool]) -> None:
        self._inbox = inbox
        self._tasks = inbox.tasks
        self.stream: Stream = inbox.tasks
        self._store = store
        self._may_start_afresh = may_start_afresh
        self._agreed_on: tuple[object, ...] = ()
        self._watcher: threading.Thread | None = None
        self._stop = threading.Event()

    def follow(self, job: JobSpec, progress: Progress) -> None:
        """Raises StateLost or StaleLedger if the edge has no stage left to go on with."""
        self._tasks.job = job
        included = (progress.last_included_round, progress.tasks_included, progress.included_sha256)
        if included != self._agreed_on:
            self._finish_renumbering()
            if not self._agrees_with(progress):
                realign(self, self._store, job, progress)
            self._agreed_on = included
        self._tasks.settle(progress.tasks_included, progress.tasks_finished, progress.last_included_round)

    def task(self, assignment: Assignment, *, cumulative: bool) -> Sequence[Any]:
        return self._tasks.task(assignment.tasks_done)

    def ended_classes(self, assignment: Assignment) -> Collection[str]:
        return self._tasks.ended_classes(assignment.tasks_done)

    def ask_for_round(self) -> None:
        self._tasks.ask_for_scores()

    def check_fresh_start(self, progress: Progress) -> None:
        """It may only if the state is gone on purpose. Otherwise a volume may merely be missing."""
        if not progress.last_included_round:
            raise StaleLedger("this edge has joined anew, and teaches its inbox again")
        if self._tasks.included or not self._may_start_afresh():
            raise self._store.state_lost(progress.last_included_round)

    def renumber(self, stage: int, progress: Progress) -> None:
        """The tasks take the cloud's numbers, and the state is sent again.

        The ledger changes first, and notes what the stage must become. So a crash between the two loses nothing.
        """
        state = self._store.state(stage)
        note = json.dumps([stage, progress.last_included_round, progress.tasks_included, progress.included_sha256])
        trained, resend = self._store.tasks_in_stage(stage), bool(state.tensors or state.notes)
        self._tasks.forget_versions_after(progress.last_included_round)
        self._tasks.renumber(trained, progress.tasks_included, resend=resend, note=note)
        self._finish_renumbering()

    def watch(
        self, job_id: str, announce: Callable[[int], bool], threads: Callable[[], int], alerts: AlertList
    ) -> None:
        """Take in new files, in a thread of its own, until `close`.

        `announce` is given the number of the last task that has samples, and returns whether the cloud has heard it.
        """
        name, arguments = f"inbox of {self._tasks.job.name}", (job_id, announce, threads, alerts)
        self._watcher = threading.Thread(target=self._watch, args=arguments, name=name, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._stop.set()
        if self._watcher:
            self._watcher.join()
        self._inbox.close()

    def _agrees_with(self, progress: Progress) -> bool:
        if self._tasks.included > progress.tasks_included:
            return False
        stage = progress.last_included_round
        return not stage or self._store.is_included(stage, progress.tasks_included, progress.included_sha256)

    def _finish_renumbering(self) -> None:
        if note := self._tasks.renumbering:
            stage, included_round, tasks_included, sha256 = json.loads(note)
            if self._store.has_stage(stage):
                self._store.renumber(stage, included_round, tasks_included, sha256)
            self._tasks.finish_renumbering()

    def _watch(
        self, job_id: str, announce: Callable[[int], bool], threads: Callable[[], int], alerts: AlertList
    ) -> None:
        inbox = self._inbox
        announced, announced_at, calm_at, complaint = None, -math.inf, time.monotonic(), ""
        while True:
            try:
                if inbox.settling and torch.get_num_threads() != (wanted := threads()):
                    torch.set_num_threads(wanted)
                inbox.look(self._stop.is_set)
                news, complaint, of_disk = self._tasks.news(), "", False
            except Exception as error:  # a full disk, say: nothing is lost, and the next look tries again
                if cause_of(error) != complaint:
                    complaint = cause_of(error)
                    log.error("%s: cannot take in new files: %s", self._tasks.job.name, complaint)
                news, of_disk = None, alerts.note_failure(error)
            cause = "the edge's own log says why" if self._tasks.job.private else complaint  # it may quote a file
            trouble = "" if of_disk or not complaint else f"cannot take in new files ({cause})"
            alerts.set(job_id, "inbox", AlertKind.SITS_OUT, trouble)
            now = time.monotonic()
            if not inbox.settling:
                calm_at = now
            copying = inbox.settling and now - calm_at < _LONGEST_COPY * inbox.scenario.settle_seconds
            due = news != announced or now - announced_at > _ANNOUNCE_AGAIN_SECONDS
            if news is not None and due and not copying and announce(news):
                announced, announced_at = news, now
            if self._stop.wait(inbox.pause_seconds):
                return
