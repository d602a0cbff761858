"""Asks the cloud for work and does it, for as long as the edge runs."""

import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import torch

from edge_service import metrics
from edge_service.agent import promoted
from edge_service.agent.heartbeat import beating
from edge_service.agent.link import Link
from edge_service.agent.restored import realign_scenario
from edge_service.agent.standing import StandingJob
from edge_service.agent.worker import Worker
from edge_service.hardware import Host
from edge_service.inbox.membership import Membership
from edge_service.serving.shelf import Shelf
from edge_service.store import EdgeStore, JobStore, StateLost
from shared import disk, logs
from shared.errors import Fenced, ProtofedError, Refused, Unauthenticated, WrongState, cause_of
from shared.job.spec import JobSpec
from shared.model.version import Version
from shared.rounds import Assignment, Step
from shared.wire import messages
from shared.wire.v1 import federation_pb2

log = logging.getLogger(__name__)

_STORAGE_PAUSE_SECONDS = 10
_REFUSALS_REMEMBERED = 100


class CannotCarryOn(ProtofedError):
    """A job that has worked here no longer opens, say for want of a mount. The edge stops; the job waits."""


class Agent:
    def __init__(
        self,
        link: Link,
        store: EdgeStore,
        host: Host,
        data: Path,
        threads: Callable[[], int],
        shelf: Shelf | None = None,
    ) -> None:
        """Without a shelf, the edge serves nothing and joins no standing job."""
        self._link = link
        self._store = store
        self._host = host
        self._data = data
        self._threads = threads
        self._shelf = shelf
        self._workers: dict[str, tuple[int, Worker]] = {}  # with the share that each was opened for
        self._standing: dict[str, StandingJob] = {}
        self._pinned_threads: dict[str, int] = {}
        self._last_version: Version | None = None  # that an assignment has described
        self._holdings = federation_pb2.Holdings()
        self._complaints: dict[str, str] = {}
        self._refusals: deque[str] = deque(maxlen=_REFUSALS_REMEMBERED)

    def resume(self) -> None:
        """Watch the inboxes that were being watched, whether or not the cloud is there."""
        for job_id in self._store.job_ids() if self._shelf else ():
            with self._carrying_on(job_id):
                if membership := Membership.read(self._store.job(job_id).folder):
                    self._stand(job_id, membership.job)

    def run(self) -> NoReturn:
        while True:
            self.poll()

    def close(self) -> None:
        for job in self._standing.values():
            job.close()

    def poll(self) -> None:
        """Wait for the next news, and do the assignment if one comes."""
        response = self._link.next_assignment(self._store.job_ids(), self._holdings.revision if self._shelf else None)
        for reason in response.refusals:
            self._note_refusal(reason)
        if response.HasField("holdings") and self._shelf:
            self._holdings = response.holdings
            self._set_aside_all_but({holding.job_id for holding in self._holdings.jobs}, self._shelf)
        if self._shelf:
            self._follow_holdings(self._shelf)
        for job_id in response.ended_job_ids:
            self._workers.pop(job_id, None)
            self._pinned_threads.pop(job_id, None)
            if standing := self._standing.pop(job_id, None):
                standing.close()
            self._store.forget(job_id)
        if response.HasField("assignment"):
            step = messages.decode_step(response.assignment.step)
            with logs.about(round=step.round, phase=step.phase), metrics.step_seconds.labels(step.phase).time():
                metrics.steps.labels(step.phase, self._attempt(step, response.assignment)).inc()

    def _set_aside_all_but(self, held: Collection[str], shelf: Shelf) -> None:
        """Their state stays: the cloud may have been restored from the wrong backup."""
        for job_id in self._standing.keys() - held:
            self._standing.pop(job_id).close()
            folder = self._store.job(job_id).folder
            log.warning("the cloud no longer has the job in %s: if that is meant, delete the folder", folder)
        for job_id in set(shelf.job_ids()).difference(held):
            with self._carrying_on(job_id):
                shelf.end(job_id)

    def _follow_holdings(self, shelf: Shelf) -> None:
        """After every poll, so that what failed is tried again."""
        for message in self._holdings.jobs:
            with self._carrying_on(message.job_id):
                holding = messages.decode_holding(message)
                if holding.job.standing and not holding.ended:
                    self._stand(holding.job_id, holding.job).settle(holding)
                promoted.follow(holding, shelf, self._link, self._store, self._last_version)
        shelf.warm()

    @contextmanager
    def _carrying_on(self, job_id: str) -> Iterator[None]:
        try:
            yield
            self._complaints.pop(job_id, None)
        except (Fenced, Unauthenticated):
            raise
        except (ProtofedError, OSError, sqlite3.Error) as error:
            if self._complaints.get(job_id) != str(error):
                log.warning("cannot keep up with a job, and will try again: %s", error)
            self._complaints[job_id] = str(error)

    def _stand(self, job_id: str, job: JobSpec) -> StandingJob:
        if job_id not in self._standing:
            store = self._store.job(job_id)
            self._standing[job_id] = StandingJob(job_id, job, self._link, store, self._host, self._data, self._threads)
        self._standing[job_id].revise(job)
        self._standing[job_id].try_to_open()
        return self._standing[job_id]

    def _attempt(self, step: Step, message: federation_pb2.Assignment) -> str:
        """How the step ended."""
        try:
            with beating(self._link, step) as report:
                assignment = messages.decode_assignment(message)
                self._last_version = assignment.version
                with logs.about(job=assignment.job.name):
                    (self._perform_standing if assignment.job.standing else self._perform)(assignment, report)
        except (Fenced, Unauthenticated, CannotCarryOn):
            raise
        except WrongState as error:
            log.info("dropped round %d's %s: %s", step.round, step.phase, error)
            return "dropped"
        except Refused as error:
            self._note_refusal(str(error))
            self._give_up(step, str(error), refused=True)
            return "refused"
        except Exception as error:
            if disk.is_storage_fault(error) and step.job_id not in self._standing:
                log.warning("round %d waits for the disk: %s", step.round, error)
                time.sleep(_STORAGE_PAUSE_SECONDS)
                return "dropped"
            if not isinstance(error, ProtofedError):  # such as a plug-in's bug, which ends its job and not the edge
                log.exception("round %d's %s went wrong", step.round, step.phase)
            if step.job_id not in self._standing:
                log.error("cannot do round %d's %s: %s", step.round, step.phase, cause_of(error))
            self._give_up(step, cause_of(error))
            return "failed"
        return "done"

    def _perform_standing(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        standing = self._stand(assignment.step.job_id, assignment.job)
        torch.set_num_threads(self._threads())
        standing.worker.check_encoder(assignment)
        standing.worker.perform(assignment, report)
        if assignment.step.takes_update:
            standing.succeeded()

    def _perform(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        job_id = assignment.step.job_id
        store = self._store.job(job_id)
        if job_id not in self._pinned_threads:  # sums round differently on another number, and the hash would change
            self._pinned_threads[job_id] = store.pinned("threads", self._threads())
        torch.set_num_threads(self._pinned_threads[job_id])
        if job_id not in self._workers or self._workers[job_id][0] != assignment.share:
            log.info("%s: share %d, threads %d", assignment.job.name, assignment.share, torch.get_num_threads())
            self._workers[job_id] = assignment.share, self._open(assignment, store)
        realign_scenario(store, assignment)
        try:
            self._workers[job_id][1].perform(assignment, report)
        except StateLost as error:
            raise CannotCarryOn(f"cannot carry on with {assignment.job.name}: {error}") from None

    def _open(self, assignment: Assignment, store: JobStore) -> Worker:
        try:
            return Worker.of_scenario(assignment, self._link, store, self._host, self._data)
        except (ProtofedError, OSError) as error:
            if not assignment.last_included_round:
                raise
            raise CannotCarryOn(
                f"cannot carry on with {assignment.job.name}: {error}; mend that and start again, or cancel the job"
            ) from None

    def _note_refusal(self, reason: str) -> None:
        if reason not in self._refusals:
            self._refusals.append(reason)
            log.warning("%s", reason)

    def _give_up(self, step: Step, reason: str, *, refused: bool = False) -> None:
        if step.job_id in self._standing:
            with self._carrying_on(step.job_id):
                self._standing[step.job_id].failed(reason)
        with suppress(WrongState):  # the cloud has the refusal on record, or the job has moved on
            self._link.report_failure(step, reason, refused=refused)
