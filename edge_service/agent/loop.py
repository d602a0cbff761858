"""Asks the cloud for work and does it, for as long as the edge runs."""

import errno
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
from edge_service.store import EdgeStore
from shared.errors import Fenced, ProtofedError, Unauthenticated, WrongState
from shared.rounds import Assignment, Step
from shared.wire import messages
from shared.wire.v1 import federation_pb2

log = logging.getLogger(__name__)

_FULL_DISK_PAUSE_SECONDS = 10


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
        except (Fenced, Unauthenticated):
            raise
        except WrongState as error:
            log.info("dropped round %d's %s: %s", step.round, step.phase, error)
        except ProtofedError as error:
            self._fail(step, str(error))
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                log.warning("the disk is full, so round %d waits for room", step.round)
                time.sleep(_FULL_DISK_PAUSE_SECONDS)
            else:  # such as a plug-in's bug, which should end its own job and not the edge
                log.exception("round %d's %s went wrong", step.round, step.phase)
                self._fail(step, f"{type(error).__name__}: {error}")

    def _perform(self, assignment: Assignment, report: Callable[[float], None]) -> None:
        job_id = assignment.step.job_id
        store = self._store.job(job_id)
        torch.set_num_threads(store.threads(self._threads()))
        if job_id not in self._workers:
            log.info("%s: share %d, threads %d", assignment.job.name, assignment.share, torch.get_num_threads())
            self._workers[job_id] = Worker(assignment, self._link, store, self._host, self._data)
        self._workers[job_id].perform(assignment, report)

    def _fail(self, step: Step, reason: str) -> None:
        log.error("failing the job: %s", reason)
        with suppress(WrongState):  # another edge has failed it first
            self._link.report_failure(step, reason)
