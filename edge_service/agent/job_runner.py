"""Runs one job at an edge: opens its learner and its task source, has them follow the cloud, and does its steps.

The source decides when the job opens. A scenario opens at its first assignment, which says what share to deal. An
inbox opens as soon as the edge knows of the job, as its files are what starts rounds.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from edge_service.agent.cloud_client import CloudClient
from edge_service.agent.downloads import Downloads
from edge_service.agent.steps import Steps
from edge_service.hardware import DeviceLost, Host
from edge_service.learners.seam import build_learner
from edge_service.monitoring import AlertList
from edge_service.policy import Declined, Policy
from edge_service.stages import JobStore, StateLost
from edge_service.state import EdgeStore, Membership, may_start_afresh
from edge_service.tasks.inbox import Inbox, prepared_with
from edge_service.tasks.ledger import delete_ledger
from edge_service.tasks.source import InboxSource, Progress, ScenarioSource, StaleLedger
from protofed import storage
from protofed.alerts import AlertKind
from protofed.errors import (
    BadInput,
    Fenced,
    ProtofedError,
    Refused,
    Unauthenticated,
    WrongState,
    cause_of,
    pass_on_interrupt,
)
from protofed.job.spec import JobSpec
from protofed.private.cipher import Unreadable, WrongKey
from protofed.rounds import Assignment, JobMembership

log = logging.getLogger(__name__)

_REOPEN_SECONDS = 30
_REST_SECONDS = 300
_DISK_REST_SECONDS = 10
_QUOTE_NO_DATA = (Declined, DeviceLost, Fenced, Refused, StateLost, Unauthenticated, Unreadable, WrongKey, WrongState)


class CannotCarryOn(ProtofedError):
    """A scenario that has worked here no longer opens, say for want of a mount. The job waits, and does not fail."""


@dataclass(frozen=True)
class Edge:
    """What all of an edge's jobs share."""

    cloud: CloudClient
    store: EdgeStore
    host: Host
    data: Path
    threads: Callable[[], int]
    """How many threads are this edge's fair share of its host at the moment."""
    alerts: AlertList
    policy: Policy
    downloads: Downloads


class JobRunner:
    def __init__(self, job_id: str, job: JobSpec, edge: Edge) -> None:
        self._job_id = job_id
        self._edge = edge
        self._store = JobStore(storage.make_folder(edge.store.job_folder(job_id)))
        self._stored: Membership | None = None
        with suppress(BadInput):  # the cloud has all that a damaged record held
            self._stored = Membership.read(self._store.folder)
        folder = (edge.data / job.data_set).absolute()
        self.record = replace(self._stored, job=job, folder=folder) if self._stored else Membership(job, folder)
        self.standing = job.standing
        self.listed = True
        """False while the cloud does not list the job."""
        self.steps: Steps | None = None
        """None while the job is not open."""
        self._share = 0  # that a scenario is open for
        self._pinned_threads = 0
        self._fingerprints: tuple[str, ...] = ()  # that an inbox's learner was asked for, and its own
        self._reopen_at = self._rest_until = -math.inf
        self._problem_expires = False
        self._withheld = ""
        self._terms: object = None  # on which the job was opened, or was not
        self.remember()

    def perform(
        self, assignment: Assignment, membership: JobMembership | None, report: Callable[[float], None]
    ) -> None:
        """Do one step. A standing job needs its current `membership`, as the assignment lacks some of the counts."""
        try:
            assignment = replace(assignment, job=self._admitted(assignment.job))
            steps = self._prepare_inbox(assignment, membership) if membership else self._prepare_share(assignment)
            with self.withholding(assignment.job):
                steps.perform(assignment, report)
        except (StateLost, WrongKey, Declined) as error:
            if self.standing:
                raise
            raise CannotCarryOn(f"cannot carry on with {assignment.job.name}: {error}") from None
        if assignment.step.takes_update:
            self._clear_problem()

    def follow(self, membership: JobMembership) -> None:
        """Take on a standing job's settings and the cloud's count of this edge's tasks. Call it after every poll."""
        self.listed = True
        if (membership.job.files, membership.job.roles) != (self.record.job.files, self.record.job.roles):
            self.close()  # an inbox that opens reads its skipped files again
        cancelled_at = (self.record.cancelled_at or time.time()) if membership.ended else None
        self.remember(job=membership.job, cancelled_at=cancelled_at)
        if membership.frozen_sha256:
            self.remember(frozen_sha256=membership.frozen_sha256, encoder_commit=membership.encoder_commit)
        if membership.ended or membership.frozen_sha256 not in ("", *self._fingerprints):
            self.close()
        self.tend()
        if not self.steps:
            return
        progress = Progress(
            membership.last_included_round, membership.tasks_done, membership.tasks_spent, membership.included_sha256
        )
        try:
            self.steps.source.follow(membership.job, progress)
        except StateLost as error:
            self.sit_out(error)
        except StaleLedger as error:
            log.warning("%s: %s", membership.job.name, error)
            self.close()
            delete_ledger(self._store.folder)
            self.tend()

    def tend(self) -> None:
        """Do what a standing job needs even while the cloud is away. Call it often.

        That includes opening it again: what was missing, such as the encoder, may be put in place while the edge runs.
        """
        self.remember()
        self._follow_policy()
        if self.steps and self._problem_expires and time.monotonic() >= self._rest_until:
            self._clear_problem()
        wanted = self.standing and self.listed and not self.record.cancelled_at
        if wanted and not self.steps and time.monotonic() >= self._reopen_at:
            self._open_inbox()

    def sit_out(self, error: Exception, *, expires: bool = False) -> None:
        """Note a standing job's failure. The same task would fail again, so for a while the inbox starts no rounds.

        A problem that `expires` is forgotten after that while: it has no task to announce, so the cloud must ask again.
        """
        self._problem_expires = expires
        if self._edge.alerts.note_failure(error):  # the disk has an alert of its own
            self._rest_until = time.monotonic() + _DISK_REST_SECONDS
            return
        self._rest_until = time.monotonic() + _REST_SECONDS
        if (cause := cause_of(error)) != self.record.problem:
            log.error("%s: this edge sits out: %s", self.record.job.name, cause)
        self.remember(problem=cause)

    def remember(self, **changes: Any) -> None:
        """Change fields of `record`, which is stored if the job is a standing one.

        On a full disk the edge goes on with the record in memory, and stores it once it can.
        """
        self.record = replace(self.record, **changes)
        problem = "" if self.record.cancelled_at else self.record.problem
        self._edge.alerts.set(self._job_id, "problem", AlertKind.SITS_OUT, problem and f"sits out ({problem})")
        try:
            if self.standing and self.record != self._stored:
                self.record.write(self._store.folder)
                self._stored = self.record
        except OSError as error:
            self._edge.alerts.note_failure(error)

    @contextmanager
    def withholding(self, job: JobSpec) -> Iterator[None]:
        """The cloud is told why work fails. That may quote a reading or a text, so a private job only logs it."""
        try:
            yield
        except _QUOTE_NO_DATA:
            raise
        except Exception as error:
            pass_on_interrupt(error)
            has_data = job.standing or self.record.folder.exists()  # lessons need no folder
            if not (job.private and has_data) or storage.is_storage_fault(error):
                raise
            if (cause := cause_of(error)) != self._withheld:
                self._withheld = cause
                log.warning("%s: %s", job.name, cause, exc_info=None if isinstance(error, ProtofedError) else error)
            raise ProtofedError("the job is private, so the cause is only in the edge's own log") from None

    def close(self) -> None:
        if self.steps:
            self.steps.source.close()
        self.steps = None

    def _admitted(self, job: JobSpec) -> JobSpec:
        """The job as this plant runs it. One that has begun as a private job stays one, whatever the cloud says."""
        if job.data_set != self.record.folder.name:  # the rules would judge another folder than the one that is read
            raise Declined(f"the job read the data set {self.record.folder.name!r} when this edge joined it")
        if job.private:
            self._store.pin("private", 1)
        elif self._store.is_pinned("private"):
            raise Declined("the job was private when this edge joined it, and is no longer")
        return self._edge.policy.admit(job)

    def _follow_policy(self) -> None:
        """Open the job anew if the plant's key or rules have changed what it may do."""
        try:
            job = self._admitted(self.record.job)
            terms: object = (job.learner, job.private and self._edge.policy.newest_key_id)
        except (WrongKey, Declined) as error:
            terms = str(error)
        if self._terms not in (None, terms):
            self.close()
            self._reopen_at = -math.inf
        self._terms = terms

    def _prepare_share(self, assignment: Assignment) -> Steps:
        self._follow_policy()
        job, included = assignment.job, assignment.last_included_round
        if not self._pinned_threads:  # sums round differently on another number, and the hash would change
            self._store.pin("name", job.name)
            self._pinned_threads = self._store.pin("threads", self._edge.threads())
        torch.set_num_threads(self._pinned_threads)
        if not self.steps or self._share != assignment.share:
            try:
                self.steps, self._share = self._open_share(assignment), assignment.share
            except (ProtofedError, OSError) as error:
                if not included:
                    raise
                raise CannotCarryOn(f"cannot carry on with {job.name}: {error}; mend that, or cancel the job") from None
        self.steps.source.follow(job, Progress(included, assignment.tasks_done))
        return self.steps

    def _open_share(self, assignment: Assignment) -> Steps:
        edge, job, version = self._edge, assignment.job, assignment.version
        with self.withholding(job):
            source = ScenarioSource(job, self.record.folder.resolve(), assignment.share, self._store)
        built_on = (version.frozen_sha256, version.encoder_commit) if version else ()
        learner = build_learner(job, edge.host, *built_on)
        steps = Steps(learner, source, self._store, edge.cloud, edge.downloads, edge.policy)
        steps.check_encoder(assignment)  # a learner with another is not kept, so the next try looks for it anew
        log.info("%s: share %d, threads %d", job.name, assignment.share, torch.get_num_threads())
        return steps

    def _prepare_inbox(self, assignment: Assignment, membership: JobMembership) -> Steps:
        self.follow(membership)
        if not self.steps:
            raise ProtofedError(self.record.problem)
        torch.set_num_threads(self._edge.threads())
        self.steps.check_encoder(assignment)
        return self.steps

    def _open_inbox(self) -> None:
        edge, record = self._edge, self.record
        wanted = record.frozen_sha256 or prepared_with(self._store.folder)
        try:
            torch.set_num_threads(edge.threads())
            job = self._admitted(record.job)
            learner = build_learner(job, edge.host, wanted, record.encoder_commit)
            inbox = Inbox(self._store.folder, record.folder, job, learner)
        except Exception as error:
            pass_on_interrupt(error)
            self._reopen_at = time.monotonic() + _REOPEN_SECONDS
            self.sit_out(error)
            return
        self._clear_problem()
        source = InboxSource(inbox, self._store, partial(may_start_afresh, edge.store.folder, self._job_id))
        self.steps = Steps(learner, source, self._store, edge.cloud, edge.downloads, edge.policy)
        self._fingerprints = wanted, learner.frozen_sha256
        source.watch(self._job_id, self._announce, edge.threads, edge.alerts)
        log.info("%s: watching %s", record.job.name, record.folder)

    def _announce(self, task: int) -> bool:
        """Tell the cloud of new data, unless the job rests after a failure. Returns whether the cloud has heard."""
        if time.monotonic() >= self._rest_until:
            with suppress(ProtofedError):  # the agent's own calls deal with whatever it is
                self._edge.cloud.announce(self._job_id, task)
                return True
        return False

    def _clear_problem(self) -> None:
        self._rest_until = -math.inf
        self.remember(problem="")
