"""A standing job at an edge: it watches the inbox from a thread of its own, and tells the cloud of new data."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edge_service.agent.cloud_client import CloudClient
from edge_service.agent.job_runner import Alignment, Worker, realign_standing
from edge_service.erasing import may_start_afresh
from edge_service.hardware import Host
from edge_service.learners.seam import build_learner
from edge_service.monitoring import AlertList
from edge_service.state import EdgeStore, StateLost
from edge_service.tasks.inbox import Inbox, prepared_with
from edge_service.tasks.ledger import delete_ledger
from edge_service.tasks.membership import Membership
from protofed.alerts import AlertKind
from protofed.errors import BadInput, ProtofedError, cause_of
from protofed.job.spec import JobSpec
from protofed.names import some
from protofed.rounds import JobMembership

log = logging.getLogger(__name__)

_REOPEN_SECONDS = 30
_REPEAT_SECONDS = 15
_REST_SECONDS = 300
_DISK_REST_SECONDS = 10
# A copy of many files becomes one task, unless files keep coming for this many settling times.
_LONGEST_COPY = 10


class StandingJob:
    def __init__(
        self,
        job_id: str,
        job: JobSpec,
        link: CloudClient,
        store: EdgeStore,
        host: Host,
        data: Path,
        threads: Callable[[], int],
        alerts: AlertList,
    ) -> None:
        self._job_id = job_id
        self._link = link
        self._state = store.folder
        self._store = store.job(job_id)
        self._host = host
        self._threads = threads
        self._alerts = alerts
        self._stored: Membership | None = None
        with suppress(BadInput):  # the cloud has all that a damaged one held
            self._stored = Membership.read(self._store.folder)
        folder = (data / job.data_set).absolute()
        self.record = replace(self._stored, job=job, folder=folder) if self._stored else Membership(job, folder)
        self.listed = True
        """False while the cloud does not list the job."""
        self._open: tuple[Inbox, Worker, threading.Thread] | None = None
        self._opened_on: tuple[str, ...] = ()  # the fingerprint that the learner was asked for, and its own
        self._in_step_with: tuple[object, ...] = ()
        self._passing = False
        self._stop = threading.Event()
        self._reopen_at = self._quiet_until = -math.inf
        self._remember()

    def follow(self, membership: JobMembership) -> None:
        """Take on the job's settings and the cloud's count of this edge's tasks. Call it before every step."""
        self.listed = True
        cancelled_at = (self.record.cancelled_at or time.time()) if membership.ended else None
        self._remember(job=membership.job, cancelled_at=cancelled_at)
        if membership.frozen_sha256:
            self._remember(frozen_sha256=membership.frozen_sha256, encoder_commit=membership.encoder_commit)
        if self._open and (membership.ended or membership.frozen_sha256 not in ("", *self._opened_on)):
            self.close()
        self.try_to_open()
        if self._open:
            self._open[0].tasks.job = membership.job
            self._settle(self._open[0], membership)

    def _settle(self, inbox: Inbox, membership: JobMembership) -> None:
        counts = (membership.last_included_round, membership.tasks_done, membership.included_sha256)
        if counts != self._in_step_with:
            afresh = may_start_afresh(self._state, self._job_id)
            alignment = realign_standing(self._store, inbox.tasks, membership, afresh=afresh)
            if alignment is Alignment.STATE_LOST:
                try:
                    self._store.state(membership.last_included_round)
                except StateLost as error:
                    self.failed(error)
                return
            if alignment is Alignment.LEDGER_VOID:
                log.warning("%s: this edge has joined anew, and teaches its inbox again", self.record.job.name)
                self.close()
                delete_ledger(self._store.folder)
                self.try_to_open()
                return
            self._in_step_with = counts
        inbox.tasks.settle(membership.tasks_done, membership.tasks_spent)

    def try_to_open(self) -> None:
        """What is missing, such as the encoder, may be put in place while the edge runs."""
        self._remember()
        if self._open and self._passing and time.monotonic() >= self._quiet_until:
            self.succeeded()
        if self._open or not self.listed or self.record.cancelled_at or time.monotonic() < self._reopen_at:
            return
        job, wanted = self.record.job, self.record.frozen_sha256 or prepared_with(self._store.folder)
        try:
            torch.set_num_threads(self._threads())
            learner = build_learner(job, self._host, wanted, self.record.encoder_commit)
            inbox = Inbox(self._store.folder, self.record.folder, job, learner)
        except Exception as error:
            self._reopen_at = time.monotonic() + _REOPEN_SECONDS
            self.failed(error)
            return
        self.succeeded()
        watcher = threading.Thread(target=self._watch, args=[inbox], name=f"inbox of {job.name}", daemon=True)
        self._open = inbox, Worker(learner, inbox.tasks, self._link, self._store), watcher
        self._opened_on, self._in_step_with = (wanted, learner.frozen_sha256), ()
        watcher.start()
        log.info("%s: watching %s", job.name, self.record.folder)

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def worker(self) -> Worker:
        if self._open is None:
            raise ProtofedError(self.record.problem)
        return self._open[1]

    def failed(self, error: Exception, *, passing: bool = False) -> None:
        """The same task would fail again, so for a while it starts no rounds. The disk has an alert of its own.

        A `passing` problem is forgotten after that while: it has no task to announce, so the cloud must ask again.
        """
        self._passing = passing
        if self._alerts.note_failure(error):
            self._quiet_until = time.monotonic() + _DISK_REST_SECONDS
            return
        self._quiet_until = time.monotonic() + _REST_SECONDS
        if (cause := cause_of(error)) != self.record.problem:
            log.error("%s: this edge sits out: %s", self.record.job.name, cause)
        self._remember(problem=cause)

    def succeeded(self) -> None:
        self._quiet_until = -math.inf
        self._remember(problem="")

    def followed(self, membership: JobMembership, objections: Mapping[str, str]) -> None:
        """The edge serves the promoted version or, for these reasons by class, keeps the one that it has."""
        name, changed = membership.job.name, objections.keys() != set(self.record.objections)
        self._remember(choices=membership.choices, objections=tuple(sorted(objections)))
        message = ""
        if objections:
            message = f"keeps the version that it serves ({some(list(dict.fromkeys(objections.values())))})"
            if number := membership.promoted_version:
                message += f"; to overrule it: `protofed model promote {name} {number}` and then `auto`"
            if changed:
                log.warning("%s: this edge %s", name, message)
        self._alerts.set(self._job_id, "version", AlertKind.KEPT_VERSION, message)

    def close(self) -> None:
        self._stop.set()
        if self._open:
            inbox, _, watcher = self._open
            watcher.join()
            inbox.close()
        self._open = None
        self._stop.clear()

    def _remember(self, **changes: Any) -> None:
        """On a full disk the edge goes on with the record in memory, and stores it once it can."""
        self.record = replace(self.record, **changes)
        problem = "" if self.record.cancelled_at else self.record.problem
        self._alerts.set(self._job_id, "problem", AlertKind.SITS_OUT, problem and f"sits out ({problem})")
        try:
            if self.record != self._stored:
                self.record.write(self._store.folder)
                self._stored = self.record
        except OSError as error:
            self._alerts.note_failure(error)

    def _watch(self, inbox: Inbox) -> None:
        announced, announced_at, calm_at, complaint = None, -math.inf, time.monotonic(), ""
        while True:
            try:
                if inbox.settling and torch.get_num_threads() != (threads := self._threads()):
                    torch.set_num_threads(threads)
                inbox.look(self._stop.is_set)
                news, complaint, of_disk = inbox.tasks.news(), "", False
            except Exception as error:  # a full disk, say: nothing is lost, and the next look tries again
                if cause_of(error) != complaint:
                    log.error("%s: cannot take in new files: %s", self.record.job.name, complaint := cause_of(error))
                news, of_disk = None, self._alerts.note_failure(error)
            trouble = "" if of_disk or not complaint else f"cannot take in new files ({complaint})"
            self._alerts.set(self._job_id, "inbox", AlertKind.SITS_OUT, trouble)
            now = time.monotonic()
            if not inbox.settling:
                calm_at = now
            copying = inbox.settling and now - calm_at < _LONGEST_COPY * inbox.scenario.settle_seconds
            fresh = news != announced or now - announced_at > _REPEAT_SECONDS
            if news is not None and fresh and not copying and now >= self._quiet_until:
                with suppress(ProtofedError):  # the agent's own calls deal with whatever it is
                    self._link.announce(self._job_id, news)
                    announced, announced_at = news, now
            if self._stop.wait(inbox.pause_seconds):
                return
