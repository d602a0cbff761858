"""Keeps each job moving. It holds no state of its own, so a restarted cloud carries on from the store."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial

from cloud_service import promotion, versions
from cloud_service.rounds import rules
from cloud_service.rounds.closing import close_step
from cloud_service.rounds.control import JobControl
from cloud_service.rounds.presence import Clocks, Presence, Signals
from cloud_service.store.answers import AbsenceKind
from cloud_service.store.jobs import Job, JobState, Share
from cloud_service.store.members import Role
from cloud_service.store.store import HOLD, Store
from protofed import logs, storage
from protofed.errors import AlreadyExists, BadInput, Busy, Corrupt, ProtofedError, WrongState, cause_of
from protofed.job import settings
from protofed.job.spec import JobSpec
from protofed.rounds import Phase

log = logging.getLogger(__name__)

# Records whom a step has gone without, and fits a slow edge's work to the time that it gets.

_LEAST_EFFORT = 0.01
_AIM = 0.7  # of the time that there is
_MOST_LATE_ROUNDS = 8


def effort_after_missing(effort: float, progress: float) -> float:
    """An edge that had reported no progress yet may only have been starting up."""
    return max(effort * (_AIM * progress if progress else 0.5), _LEAST_EFFORT)


def effort_after_answering(effort: float, seconds_taken: float, seconds_allowed: float) -> float:
    room = _AIM * seconds_allowed / max(seconds_taken, 1e-3)
    return min(effort * min(max(room, 1), 2), 1.0)


def record_absences(
    store: Store, job: Job, roll: rules.Participants, answered_at: Mapping[int, float], progress: Callable[[int], float]
) -> None:
    """Part of the transaction that closes the step."""
    if roll.phase in (Phase.INITIALISING, Phase.IDLE):
        return
    for share in roll.shares:
        if share.edge_id is None:
            continue
        late = share.awaited and roll.online(share.edge_id)
        if share.awaited:
            store.attendance.add_absence(job, share.edge_id, AbsenceKind.LATE if late else AbsenceKind.OFFLINE)
        if roll.phase is not Phase.TRAINING:
            continue
        if late:
            effort = effort_after_missing(share.effort, progress(share.edge_id))
            store.attendance.set_pace(job, share.edge_id, effort, share.late_rounds + 1)
            if share.late_rounds + 1 >= _MOST_LATE_ROUNDS:
                store.standing.let_lapse(job, share.edge_id)
            with logs.about(edge=share.edge):
                message = "%s: round %d: %s is late, and is now asked for %.0f%% of its usual training"
                log.warning(message, job.name, job.step.round, share.edge, 100 * effort)
        elif share.answered and (share.effort < 1 or share.late_rounds):
            effort = effort_after_answering(
                share.effort, answered_at.get(share.number, roll.seconds), rules.closes_at(roll)
            )
            store.attendance.set_pace(job, share.edge_id, effort, 0)


# Keeps each job moving. It holds no state of its own, so a restarted cloud carries on from the store.

_STORAGE_RETRY_SECONDS = 2
_ROLL_CALL_SECONDS = 1.0
# A roll call takes time for each share. Were there one for each answer, a step would take the square of that.
_GATHER_SECONDS_PER_SHARE = 0.0005
_FEW_SHARES = 10  # with no more than these, a roll call for each answer costs less than a pause


class Coordinator:
    def __init__(
        self, store: Store, presence: Presence, clocks: Clocks, steering: JobControl, signals: Signals
    ) -> None:
        self._store = store
        self._jobs = store.jobs
        self._presence = presence
        self._clocks = clocks
        self._steering = steering
        self._signals = signals
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._deleting: set[str] = set()

    async def start(self) -> None:
        self._store.files.sweep_strays(self._jobs.ids())
        for job in self._jobs.all():
            await versions.sweep(self._store, job)
            if not job.over:
                self._launch(job)

    async def stop(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def submit(self, spec: JobSpec) -> tuple[Job, bool]:
        """The job, and whether it is new."""
        settings.build_plugin("aggregator", spec.aggregator)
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

    async def delete(self, job: Job) -> None:
        """Erase the job's records and files. The edges follow when they next poll."""
        if self._jobs.start_versions(job):
            raise WrongState(f"another job has yet to start from {job.name!r}: wait for that one, or delete it")
        if storage.is_locked(self._store.folder / HOLD):
            raise Busy("a backup of the cloud is under way: try again when it is done")
        if not job.ended:
            self._steering.set_state(job, JobState.CANCELLED)
        await asyncio.shield(self._erase(job))  # an operator who hangs up must not leave the job without its driver

    async def _erase(self, job: Job) -> None:
        self._deleting.add(job.id)
        try:
            self._signals.job_changed()
            if task := self._tasks.get(job.id):  # it may be writing a version
                await asyncio.wait([task])
            with self._store.erasing():
                self._jobs.delete(self._jobs.get(job.id))
        finally:
            self._deleting.discard(job.id)
            if (left := self._jobs.find(job.id)) and not left.over and job.id not in self._tasks:
                self._launch(left)
        self._signals.job_changed()
        log.info("%s: deleted", job.name)
        await asyncio.to_thread(self._store.files.delete, job.id)

    def _start_version(self, spec: JobSpec) -> int | None:
        if spec.start_from is None:
            return None
        earlier = self._jobs.named(spec.start_from)
        if earlier.spec.learner.name != spec.learner.name:
            raise BadInput(f"start_from: {earlier.name!r} has the learner {earlier.spec.learner.name}, unlike this job")
        if not (number := promotion.default_version(self._store, earlier)):
            raise WrongState(f"start_from: the job {earlier.name!r} has no sealed version yet")
        return number

    def waiting_for(self, job: Job) -> str | None:
        if self._clocks.of(job).stands_still:
            return "the cloud's disk, which is full or failing: see its log"
        return self._reason(job, self._roll(job))

    def _reason(self, job: Job, roll: rules.Participants) -> str | None:
        if job.applies_changes:
            return None
        if job.step.phase is not Phase.IDLE:
            return rules.waiting_for(roll)
        due = self._burst_due_at(job, roll)
        return (
            "new data" if due is None else "its interval to pass, to learn what is new" if due > time.time() else None
        )

    def _burst_due_at(self, job: Job, roll: rules.Participants) -> float | None:
        return rules.burst_due_at(job, [share for share in roll.shares if roll.online(share.edge_id)])

    def _roll(self, job: Job) -> rules.Participants:
        shares, clock = self._jobs.shares(job), self._clocks.of(job)
        clock.note([s.number for s in shares if s.answered], quorum_met=not rules.shortfall(job.spec, shares))
        online = self._presence.online if job.spec.requires_every_edge else self._presence.expected
        standby = len(self._standby(job, shares))
        # As it is now: an edge that connects while the step is being closed is not late.
        present = {s.edge_id for s in shares if online(s.edge_id) and not self._presence.blocked(s.edge_id, job.id)}
        return rules.Participants(
            job.spec, job.step.phase, shares, present.__contains__, standby, clock.seconds, clock.quorum_at
        )

    def _launch(self, job: Job) -> None:
        task = asyncio.create_task(self._drive(job.id), context=Context())  # not that of whoever submitted it
        self._tasks[job.id] = task
        task.add_done_callback(lambda _: self._tasks.pop(job.id, None))

    async def _drive(self, job_id: str) -> None:
        while not (job := self._jobs.get(job_id)).over and job_id not in self._deleting:
            with logs.about(job=job.name, round=job.step.round, phase=job.step.phase):
                try:
                    await self._advance(job)
                except Exception as error:
                    await self._recover(self._jobs.get(job_id), error)
        self._clocks.forget(job)
        with suppress(OSError):  # the next start tries again
            await versions.sweep(self._store, job)
        if job.state is JobState.FINISHED:
            with logs.about(job=job.name):
                log.info("%s: finished", job.name)

    async def _recover(self, job: Job, error: Exception) -> None:
        if not storage.is_storage_fault(error) and not job.ended:  # a plug-in's bug ends its own job and no other
            if not isinstance(error, ProtofedError):
                log.error("%s: cannot close round %d", job.name, job.step.round, exc_info=error)
            # Once a job has failed the edges delete their state, which is all that is left of months of data.
            state = JobState.PAUSED if job.spec.standing or isinstance(error, Corrupt) else JobState.FAILED
            try:
                self._steering.set_state(
                    job, state, f"the cloud cannot close round {job.step.round}: {cause_of(error)}"
                )
                return
            except sqlite3.DatabaseError as fault:
                error = fault
        if not job.ended and storage.is_storage_fault(error):
            self._clocks.stop_for_disk(job, error)
        await asyncio.sleep(_STORAGE_RETRY_SECONDS)

    async def _advance(self, job: Job) -> None:
        if job.state is not JobState.RUNNING:
            await self._signals.drivers.wait()
            return
        self._jobs.pull_back_times(job)
        job = self._jobs.get(job.id)
        roll = self._roll(job)
        if self._bind(job, roll):
            roll = self._roll(job)
        if self._reason(job, roll) is None:
            progress = partial(self._presence.progress, step=job.step)
            answered_at = self._clocks.of(job).answered_at
            await close_step(self._store, job, lambda: record_absences(self._store, job, roll, answered_at, progress))
            self._signals.job_changed()
            await self._tidy(self._jobs.get(job.id))
        else:
            builders = self._builders(job)
            await self._signals.drivers.wait(self._patience(job, roll))
            await asyncio.sleep(_GATHER_SECONDS_PER_SHARE * max(len(roll.shares) - _FEW_SHARES, 0))
            if self._builders(job) != builders:  # or the next edge would hear of it only when its poll ends
                self._signals.edges.ring()
            if (now := self._jobs.get(job.id)).spec.retention != job.spec.retention:
                await self._tidy(now)

    def _builders(self, job: Job) -> list[Share]:
        if job.step.phase is not Phase.INITIALISING:
            return []
        waited = time.time() - job.round_started_at
        return rules.builders(job.spec, self._jobs.shares(job), self._presence.online, waited)

    async def _tidy(self, job: Job) -> None:
        versions.expire(self._store, job)
        await versions.sweep(self._store, job)
        if (now := self._jobs.get(job.id)).spec.retention != job.spec.retention:  # changed during the sweep
            await self._tidy(now)

    def _patience(self, job: Job, roll: rules.Participants) -> float | None:
        """Seconds until the clock alone could move the job on. No signal tells of an edge that has fallen silent."""
        if job.step.phase is Phase.IDLE:
            due = self._burst_due_at(job, roll)
            return None if due is None else max(due - time.time(), 0)
        left = rules.closes_at(roll) - roll.seconds
        return left if 0 < left < _ROLL_CALL_SECONDS else _ROLL_CALL_SECONDS

    def _bind(self, job: Job, roll: rules.Participants) -> bool:
        """Whether any share has changed hands."""

        def lost(edge_id: int | None) -> bool:
            overdue = self._presence.silence(edge_id) > job.spec.quorum.deadline_seconds
            return overdue and not self._presence.expected(edge_id)

        standby = self._standby(job, roll.shares) if roll.standby else []
        if bindings := rules.bindings(job.spec, roll.shares, standby, lost):
            with self._store.transaction():
                for share, edge_id in bindings.items():
                    self._jobs.bind(job, share, edge_id)
                if job.step.phase is Phase.INITIALISING:
                    self._jobs.start_clock(job)
            holders = (share.edge or "nobody" for share in self._jobs.shares(job))
            log.info("%s: shares held by %s", job.name, ", ".join(holders))
            self._signals.job_changed()
        return bool(bindings)

    def _standby(self, job: Job, shares: Sequence[Share]) -> list[int]:
        """The edges, by name, that could take a share."""
        bound = {share.edge_id for share in shares}
        if job.spec.standing or (job.spec.requires_every_edge and None not in bound):
            return []
        edges = self._store.members.with_role(Role.EDGE)
        return [e.id for e in edges if not e.revoked and e.id not in bound and self._presence.online(e.id)]
