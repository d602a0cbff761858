"""A standing job at an edge: it watches the inbox from a thread of its own, and tells the cloud of new data."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edge_service.agent.link import Link
from edge_service.agent.restored import realign_standing
from edge_service.agent.worker import Worker
from edge_service.hardware import Host
from edge_service.inbox.inbox import Inbox
from edge_service.inbox.ledger import delete_ledger
from edge_service.inbox.membership import Membership
from edge_service.learners.seam import build_learner
from edge_service.store import JobStore
from shared.errors import ProtofedError, cause_of
from shared.job.spec import JobSpec
from shared.rounds import Holding

log = logging.getLogger(__name__)

_REOPEN_SECONDS = 30
_REPEAT_SECONDS = 15
_REST_SECONDS = 300
# A copy of many files becomes one task, unless files keep coming for this many settling times.
_LONGEST_COPY = 10


class StandingJob:
    def __init__(
        self, job_id: str, job: JobSpec, link: Link, store: JobStore, host: Host, data: Path, threads: Callable[[], int]
    ) -> None:
        self._job_id = job_id
        self._link = link
        self._store = store
        self._host = host
        self._threads = threads
        self._record = Membership(job, (data / job.data_set).absolute())
        self._record.write(store.folder)
        self._open: tuple[Inbox, Worker, threading.Thread] | None = None
        self._stop = threading.Event()
        self._reopen_at = self._quiet_until = -math.inf

    def revise(self, job: JobSpec) -> None:
        self._remember(job=job)
        if self._open:
            self._open[0].tasks.job = job

    def settle(self, holding: Holding) -> None:
        if self._open and self._open[0].tasks.done and not holding.tasks_done:
            log.warning("%s: this edge has joined anew, and teaches what is in its inbox again", self._record.job.name)
            self.close()
            delete_ledger(self._store.folder)
            self.try_to_open()
        if self._open:
            realign_standing(self._store, self._open[0].tasks, holding)
            self._open[0].tasks.settle(holding.tasks_done, holding.tasks_spent)

    def try_to_open(self) -> None:
        """What is missing, such as the encoder, may be put in place while the edge runs."""
        if self._open or time.monotonic() < self._reopen_at:
            return
        job = self._record.job
        try:
            torch.set_num_threads(self._threads())
            learner = build_learner(job, self._host)
            inbox = Inbox(self._store.folder, self._record.folder, job, learner)
        except Exception as error:
            self._reopen_at = time.monotonic() + _REOPEN_SECONDS
            self.failed(cause_of(error))
            return
        self.succeeded()
        watcher = threading.Thread(target=self._watch, args=[inbox], name=f"inbox of {job.name}", daemon=True)
        self._open = inbox, Worker(learner, inbox.tasks, self._link, self._store), watcher
        watcher.start()
        log.info("%s: watching %s", job.name, self._record.folder)

    @property
    def worker(self) -> Worker:
        if self._open is None:
            raise ProtofedError(self._record.problem)
        return self._open[1]

    def failed(self, cause: str) -> None:
        """The same task would fail again, so for a while it starts no rounds."""
        self._quiet_until = time.monotonic() + _REST_SECONDS
        if cause != self._record.problem:
            log.error("%s: this edge sits out: %s", self._record.job.name, cause)
        self._remember(problem=cause)

    def succeeded(self) -> None:
        self._quiet_until = -math.inf
        self._remember(problem="")

    def close(self) -> None:
        self._stop.set()
        if self._open:
            inbox, _, watcher = self._open
            watcher.join()
            inbox.close()
        self._open = None
        self._stop.clear()

    def _remember(self, **changes: Any) -> None:
        if (record := replace(self._record, **changes)) != self._record:
            self._record = record
            record.write(self._store.folder)

    def _watch(self, inbox: Inbox) -> None:
        announced, announced_at, calm_at, complaint = None, -math.inf, time.monotonic(), ""
        while True:
            try:
                if inbox.settling and torch.get_num_threads() != (threads := self._threads()):
                    torch.set_num_threads(threads)
                inbox.look(self._stop.is_set)
                news, complaint = inbox.tasks.news(), ""
            except Exception as error:  # a full disk, say: nothing is lost, and the next look tries again
                if cause_of(error) != complaint:
                    log.error("%s: cannot take in new files: %s", self._record.job.name, complaint := cause_of(error))
                news = None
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
