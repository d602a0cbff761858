"""What an operator changes about jobs that exist."""

import logging

from cloud_service.rounds.clocks import Clocks
from cloud_service.rounds.signals import Signals
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from cloud_service.versions import promotion
from cloud_service.versions.aggregating import pools
from shared import limits
from shared.errors import BadInput, WrongState
from shared.job.spec import JobSpec
from shared.names import printable

log = logging.getLogger(__name__)

_CHANGEABLE = ("rounds", "scenario", "classes", "unknown", "promotion", "quorum", "bounds", "retention")


class Steering:
    def __init__(self, store: Store, clocks: Clocks, signals: Signals) -> None:
        self._store = store
        self._clocks = clocks
        self._signals = signals

    def set_state(self, job: Job, state: JobState, error: str = "") -> Job:
        if job.state is not state:
            if job.ended:
                raise WrongState(f"the job {job.name!r} has ended: it is {job.state}")
            error = printable(error[: limits.REASON_LENGTH])
            self._store.jobs.set_state(job, state, error)
            self._clocks.forget(job)  # a pause is no edge's fault
            log.log(
                logging.ERROR if error else logging.INFO, "%s: %s", job.name, f"{state}: {error}" if error else state
            )
        return self._changed(job)

    def update(self, spec: JobSpec) -> tuple[Job, bool]:
        """The job, and whether it has changed."""
        job = self._store.jobs.named(spec.name)
        if not job.spec.standing or not spec.standing:
            raise BadInput(f"only a standing job can be changed: submit {spec.name!r} under another name")
        if job.ended:
            raise WrongState(f"the job {job.name!r} has ended: it is {job.state}")
        changed = [key for key in JobSpec.model_fields if getattr(spec, key) != getattr(job.spec, key)]
        if fixed := [key for key in changed if key not in _CHANGEABLE]:
            raise BadInput(
                f"{fixed[0]} differs from the running job's, and only {', '.join(_CHANGEABLE)} can change: "
                "`job show --json` has its settings"
            )
        with self._store.transaction():
            self._store.standing.replace_spec(job, spec)
            if changed:
                self._store.standing.revive(job_id=job.id)
            if "classes" in changed or spec.unknown.false_alarms != job.spec.unknown.false_alarms:
                self._store.standing.revise(job)
            if "promotion" in changed and not job.pinned:
                promotion.follow_mode(self._store, self._store.jobs.get(job.id))
        if changed:
            log.info("%s: changed %s", job.name, ", ".join(changed))
        return self._changed(job), bool(changed)

    def promote(self, job: Job, version: int | None) -> Job:
        """Pin a version or, with None, lift the pin."""
        if version is None:
            promotion.follow_mode(self._store, job)
        else:
            promotion.pin(self._store, job, version)
        return self._changed(job)

    def withdraw(self, edge: str) -> tuple[list[Job], list[Job]]:
        """Of the jobs that the edge has taught, those whose next version leaves it out, and those that cannot."""
        taught = self._store.history.taught_by(edge)
        jobs = [job for job in self._store.jobs.all() if job.id in taught]
        able = [job for job in jobs if pools(job.spec) and not job.ended and _has_a_round_left(job)]
        with self._store.transaction():
            self._store.standing.forget(edge)
            for job in able:
                self._store.history.add_withdrawal(job.id, edge)
                self._store.standing.revise(job)
        self._signals.job_changed()
        return able, [job for job in jobs if job not in able]

    def _changed(self, job: Job) -> Job:
        self._signals.job_changed()
        return self._store.jobs.get(job.id)


def _has_a_round_left(job: Job) -> bool:
    return job.spec.standing or job.step.round < job.last_round or job.step.takes_update
