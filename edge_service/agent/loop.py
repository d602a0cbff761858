"""Asks the cloud for work and does it, for as long as the edge runs."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import torch

from edge_service.agent.heartbeat import beating
from edge_service.agent.link import Link
from edge_service.agent.worker import Worker
from edge_service.hardware import Host
from edge_service.store import EdgeStore, JobStore
from shared import disk
from shared.errors import Fenced, ProtofedError, Unauthenticated, WrongState, cause_of
from shared.rounds import Assignment, Step
from shared.wire import messages
from shared.wire.v1 import federation_pb2

log = logging.getLogger(__name__)

_STORAGE_PAUSE_SECONDS = 10


class CannotCarryOn(ProtofedError):
    """A job that has worked here no longer opens, say for want of a mount. The edge stops; the job waits."""


class Agent:
    def __init__(self, link: Link, store: EdgeStore, host: Host, data: Path, threads: Callable[[], int]) -> None:
        self._link = link
        self._store = store
        self._host = host
        self._data = data
        self._threads = threads
        self._workers: dict[str, Worker] = {}

    def run(self) -> NoReturn:
        while True:
            self.poll()

    def poll(self) -> None:
        """Wait for the next assignment, and do it if one comes."""
        response = self._link.next_assignment(self._store.job_ids())
        for job_id in response.ended_job_ids:
            self._workers.pop(job_id, None)
            self._store.forget(job_id)
        if response.HasField("assignment"):
            self._attempt(response.assignment)

    def _attempt(self, message: federation_pb2.Assignment) -> None:
        step = messages.decode_step(message.step)
        try:
            with beating(self._link, step) as report:
                self._perform(messages.decode_assignment(message), report)
        except (Fenced, Unauthenticated, CannotCarryOn):
            raise
        except WrongState as error:
            log.info("dropped round %d's %s: %s", step.round, step.phase, error)
        except Exception as error:
            if disk.is_storage_fault(error):
                log.warning("round %d waits for the disk: %s", step.round, error)
                time.sleep(_STORAGE_PAUSE_SECONDS)
                return
            if not isinstance(error, ProtofedError):  # such as a plug-in's bug, which ends its job and not the edge
                log.exception("round %d's %s went wrong", step.round, step.phase)
            self._fail(step, cause_of(error))

    def _perform(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        job_id = assignment.step.job_id
        store = self._store.job(job_id)
        # Sums round differently on another number of threads, and the model hash would change.
        torch.set_num_threads(store.pinned("threads", self._threads()))
        if job_id not in self._workers:
            log.info("%s: share %d, threads %d", assignment.job.name, assignment.share, torch.get_num_threads())
            self._workers[job_id] = self._open(assignment, store)
        self._workers[job_id].perform(assignment, report)

    def _open(self, assignment: Assignment, store: JobStore) -> Worker:
        try:
            return Worker(assignment, self._link, store, self._host, self._data)
        except (ProtofedError, OSError) as error:
            if not assignment.last_included_round:
                raise
            raise CannotCarryOn(
                f"cannot carry on with {assignment.job.name}: {error}; mend that and start again, or cancel the job"
            ) from None

    def _fail(self, step: Step, reason: str) -> None:
        log.error("failing the job: %s", reason)
        with suppress(WrongState):  # another edge has failed it first
            self._link.report_failure(step, reason)
