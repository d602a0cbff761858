"""Changes to jobs that exist: their state, their settings, the version that they serve, and edges that leave."""

import logging

from cloud_service import promotion
from cloud_service.rounds.presence import Clocks, Signals
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from cloud_service.versions import is_pooling
from protofed import limits
from protofed.errors import BadInput, WrongState
from protofed.job.spec import JobSpec
from protofed.names import printable

log = logging.getLogger(__name__)

_CHANGEABLE = (
    "rounds",
    "scenario",
    "files",
    "roles",
    "classes",
    "unknown",
    "promotion",
    "quorum",
    "bounds",
    "retention",
)


class JobControl:
    def __init__(self, store: Store, clocks: Clocks, signals: Signals) -> None:
        self._store = store
        self._clocks = clocks
        self._signals = signals

    def set_state(self, job: Job, state: JobState, error: str = "") -> Job:
        """Pause, resume or end the job. `error` says why, if the cloud itself does so."""
        if job.state is not state:
            if job.ended:
                self._check_resumable(job, state)
            error = printable(error[: limits.REASON_LENGTH])
            self._store.jobs.set_state(job, state, error)
            self._clocks.forget(job)  # a pause is no edge's fault
            if error:
                log.error("%s: %s: %s", job.name, state, error)
            else:
                log.info("%s: %s", job.name, state)
        return self._changed(job)

    def _check_resumable(self, job: Job, state: JobState) -> None:
        if job.over or state is not JobState.RUNNING:
            raise _ended(job)
        number = job.step.version
        if number and is_pooling(job.spec) and not self._store.files.aggregator_state(job.id, number).exists():
            raise WrongState(
                f"the totals of {job.name!r} were deleted when it was cancelled: submit it under a new name"
            )

    def update(self, spec: JobSpec) -> tuple[Job, list[tuple[str, object, object]]]:
        """Change a standing job. Returns it, and each key that has changed with its value before and after."""
        job = self._store.jobs.named(spec.name)
        if not job.spec.standing or not spec.standing:
            raise BadInput(f"only a standing job can be changed: submit {spec.name!r} under another name")
        if job.ended:
            raise _ended(job)
        changed = [key for key in JobSpec.model_fields if getattr(spec, key) != getattr(job.spec, key)]
        if fixed := [key for key in changed if key not in _CHANGEABLE]:
            raise BadInput(
                f"{fixed[0]} differs from the running job's, and only {', '.join(_CHANGEABLE)} can change: "
                "`job show --json` has its settings"
            )
        with self._store.transaction():
            self._store.standing.replace_spec(job, spec)
            if changed:
                self._store.standing.revive_tasks(job_id=job.id)
            if "classes" in changed or spec.unknown.false_alarms != job.spec.unknown.false_alarms:
                self._store.standing.mark_revised(job)
            if "promotion" in changed and not job.pinned:
                promotion.follow_mode(self._store, self._store.jobs.get(job.id))
        if changed:
            log.info("%s: changed %s", job.name, ", ".join(changed))
        return self._changed(job), job.spec.changes_to(spec)

    def promote(self, job: Job, version: int | None) -> Job:
        """Pin a version or, with None, lift the pin."""
        if version is None:
            promotion.follow_mode(self._store, job)
        else:
            promotion.pin(self._store, job, version)
        return self._changed(job)

    def withdraw(self, edge: str) -> tuple[list[Job], list[Job]]:
        """Take what a revoked edge has taught out of its jobs.

        Returns the jobs whose next version leaves it out, and those that cannot do so.
        """
        taught = self._store.history.taught_by(edge)
        jobs = [job for job in self._store.jobs.all() if job.id in taught]
        able = [job for job in jobs if _can_withdraw(job)]
        with self._store.transaction():
            self._store.standing.forget(edge, withdrawn=True)
            for job in jobs:
                if job in able:
                    self._store.history.add_withdrawal(job.id, edge)
                if job in able or (job.spec.standing and not job.over):  # there, its prototypes leave at least
                    self._store.standing.mark_revised(job)
                if job.spec.standing:
                    self._purge(job, edge)
            self._store.members.withdraw(edge)
        self._signals.job_changed()
        return able, [job for job in jobs if job not in able]

    def replace(self, edge: str) -> None:
        """Make way for an edge's successor. A standing job keeps its classes until that one teaches them."""
        self._store.standing.forget(edge)
        for job in map(self._store.jobs.get, self._store.history.taught_by(edge)):
            if not job.spec.standing and _can_withdraw(job):
                self._store.history.add_withdrawal(job.id, edge)  # a scenario deals its share out again
                self._store.standing.mark_revised(job)

    def _purge(self, job: Job, edge: str) -> None:
        """Delete the edge's vectors. Only the names of its classes stay on record."""
        for edge_id in self._store.answers.contributors(job.id, revoked_too=True):
            if self._store.members.get(edge_id).name == edge:
                for name in self._store.answers.last_prototypes(job.id, edge_id):
                    self._store.standing.add_removal(job, edge, name, "", emptied=True)
        self._store.answers.purge(job.id, edge)

    def _changed(self, job: Job) -> Job:
        self._signals.job_changed()
        return self._store.jobs.get(job.id)


def _ended(job: Job) -> WrongState:
    remedy = "" if job.over else "; `job resume` takes it up again"
    return WrongState(f"the job {job.name!r} has ended: it is {job.state}{remedy}")


def _can_withdraw(job: Job) -> bool:
    """Whether the job keeps each edge's part apart, and has a version yet to make."""
    has_a_round_left = job.spec.standing or job.step.round < job.last_round or job.step.takes_update
    return is_pooling(job.spec) and not job.over and has_a_round_left
