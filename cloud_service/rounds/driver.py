"""Keeps each job moving. It holds no state of its own, so a restarted cloud carries on from the store."""

import asyncio
import logging
import sqlite3
import time

from cloud_service.rounds import rules
from cloud_service.rounds.closing import close_step
from cloud_service.rounds.presence import Presence
from cloud_service.rounds.signals import Signals
from cloud_service.store.jobs import Job, JobState, Share
from cloud_service.store.members import Role
from cloud_service.store.store import Store
from shared import disk, limits
from shared.errors import AlreadyExists, BadInput, ProtofedError, WrongState, cause_of
from shared.job import plugins
from shared.job.spec import JobSpec
from shared.names import printable
from shared.rounds import Phase

log = logging.getLogger(__name__)

_STORAGE_RETRY_SECONDS = 5
_ROLL_CALL_SECONDS = 1.0


class Driver:
    def __init__(self, store: Store, presence: Presence, signals: Signals) -> None:
        self._store = store
        self._jobs = store.jobs
        self._presence = presence
        self._signals = signals
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        self._store.files.sweep_arrivals()
        for job in self._jobs.all():
            self._store.files.sweep(job)
            if not job.ended:
                self._launch(job)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def submit(self, spec: JobSpec) -> tuple[Job, bool]:
        """The job, and whether it is new."""
        plugins.build("aggregator", spec.aggregator)
        if existing := self._jobs.find_named(spec.name):
            if existing.spec != spec:
                remedy = "`job update`, or " * (spec.standing and not existing.ended) + "--set name=ANOTHER"
                raise AlreadyExists(f"a different job is already named {spec.name!r}: try {remedy}")
            return existing, False
        with self._store.transaction():
            job = self._jobs.add(spec, self._start_version(spec))
        log.info("%s: submitted", job.name)
        self._launch(job)
        self._signals.job_changed()
        return job, True

    def _start_version(self, spec: JobSpec) -> int | None:
        if spec.start_from is None:
            return None
        earlier = self._jobs.named(spec.start_from)
        if earlier.spec.learner.name != spec.learner.name:
            raise BadInput(f"start_from: {earlier.name!r} has the learner {earlier.spec.learner.name}, unlike this job")
        if not (latest := self._store.history.sealed_versions(earlier.id, last=1)):
            raise WrongState(f"start_from: the job {earlier.name!r} has no sealed version yet")
        return latest[0].number

    def set_state(self, job: Job, state: JobState, error: str = "") -> Job:
        if job.state is not state:
            if job.ended:
                raise WrongState(f"the job {job.name!r} has ended: it is {job.state}")
            error = printable(error[: limits.REASON_LENGTH])
            self._jobs.set_state(job, state, error)
            log.info("%s: %s", job.name, f"{state}: {error}" if error else state)
            self._signals.job_changed()
        return self._jobs.get(job.id)

    def waiting_for(self, job: Job) -> str | None:
        shares = self._jobs.shares(job)
        if job.spec.standing:
            return rules.standing_waiting_for(job, shares, self._presence.expected, time.time())
        return rules.waiting_for(job.step.phase, shares, self._presence.online, len(self._standby(shares)))

    def _launch(self, job: Job) -> None:
        task = asyncio.create_task(self._drive(job.id))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _drive(self, job_id: str) -> None:
        while not (job := self._jobs.get(job_id)).ended:
            try:
                await self._advance(job)
            except Exception as error:
                if disk.is_storage_fault(error) or isinstance(error, sqlite3.OperationalError):
                    log.warning("%s: cannot store round %d, and will try again: %s", job.name, job.step.round, error)
                    await asyncio.sleep(_STORAGE_RETRY_SECONDS)
                elif not (job := self._jobs.get(job_id)).ended:  # a plug-in's bug ends its own job and no other
                    explained = isinstance(error, ProtofedError)
                    log.error("%s: cannot close round %d", job.name, job.step.round, exc_info=not explained)
                    # Once a job has ended the edges delete their state, which is all that is left of months of data.
                    state = JobState.PAUSED if job.spec.standing else JobState.FAILED
                    self.set_state(job, state, f"the cloud cannot close round {job.step.round}: {cause_of(error)}")
        self._store.files.sweep(job)
        if job.state is JobState.FINISHED:
            log.info("%s: finished", job.name)

    async def _advance(self, job: Job) -> None:
        if job.state is JobState.RUNNING:
            self._bind(job)
            if self.waiting_for(job) is None:
                await close_step(self._store, job)
                self._store.files.sweep(self._jobs.get(job.id))
                self._signals.job_changed()
                return
        await self._signals.drivers.wait(self._patience(job))

    def _patience(self, job: Job) -> float | None:
        """Seconds until the clock alone could move the job on. No signal tells of an edge that has fallen silent."""
        if not job.spec.standing or job.state is not JobState.RUNNING:
            return None
        if job.step.phase is not Phase.IDLE:
            return _ROLL_CALL_SECONDS
        due = rules.burst_due_at(job, [s for s in self._jobs.shares(job) if self._presence.expected(s.edge_id)])
        return None if due is None else max(due - time.time(), 0)

    def _bind(self, job: Job) -> None:
        shares = self._jobs.shares(job)
        if bindings := rules.bindings(shares, self._standby(shares)):
            with self._store.transaction():
                for share, edge_id in bindings.items():
                    self._jobs.bind(job, share, edge_id)
                self._jobs.start_clock(job)
            log.info("%s: shares held by %s", job.name, ", ".join(str(s.edge) for s in self._jobs.shares(job)))
            self._signals.job_changed()

    def _standby(self, shares: list[Share]) -> list[int]:
        """The edges, by name, that could take a vacant share."""
        bound = {share.edge_id for share in shares}
        if None not in bound:
            return []
        edges = self._store.members.with_role(Role.EDGE)
        return [e.id for e in edges if not e.revoked and e.id not in bound and self._presence.online(e.id)]
