"""Hands out assignments, and takes the answers that are not updates."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from cloud_service.rounds import rules
from cloud_service.rounds.checks import check_width
from cloud_service.rounds.presence import Presence
from cloud_service.rounds.signals import Signals
from cloud_service.security.roster import Roster
from cloud_service.store.jobs import Job, JobState, Share
from cloud_service.store.members import Member
from cloud_service.store.store import Store
from shared.errors import BadInput, WrongState
from shared.model.prototypes import PrototypeSet
from shared.model.scores import Tally
from shared.rounds import Assignment, Phase, Step
from shared.wire.channel import POLL_SECONDS


class Dispatcher:
    def __init__(self, store: Store, roster: Roster, presence: Presence, signals: Signals) -> None:
        self._store = store
        self._roster = roster
        self._presence = presence
        self._signals = signals

    async def poll(self, edge: Member, stored_job_ids: Sequence[str]) -> tuple[Assignment | None, list[str]]:
        """Wait for the edge's next assignment, or for one of the jobs that it stores to end."""
        deadline = time.monotonic() + POLL_SECONDS
        with self._presence.polling(edge.id):
            while True:
                self._roster.in_session(edge, edge.session)
                assignment = self._assignment(edge)
                ended = [job.id for job in map(self._store.jobs.find, stored_job_ids) if job and job.ended]
                remaining = deadline - time.monotonic()
                if assignment or ended or remaining <= 0 or self._signals.stopping:
                    return assignment, ended
                await self._signals.edges.wait(remaining)

    def _assignment(self, edge: Member) -> Assignment | None:
        for job in self._store.jobs.held_by(edge.id):
            share = self._store.jobs.share_of(job, edge.id)
            if share and job.state is JobState.RUNNING and self._is_asked(job, share):
                earlier = self._earlier(job) if job.step.phase is Phase.INITIALISING else None
                job_id, number = (earlier.id, job.start_version) if earlier else (job.id, job.step.version)
                return Assignment(
                    job.step,
                    job.spec,
                    share.number,
                    share.tasks_done,
                    share.last_included_round,
                    self._store.history.version(job_id, number),
                    earlier.spec if earlier else None,
                )
        return None

    def _earlier(self, job: Job) -> Job | None:
        """The job that this one starts from."""
        return self._store.jobs.named(job.spec.start_from) if job.spec.start_from and job.start_version else None

    def _is_asked(self, job: Job, share: Share) -> bool:
        if job.step.phase is not Phase.INITIALISING:
            return not share.answered
        waited = time.time() - job.round_started_at
        return share in rules.builders(self._store.jobs.shares(job), self._presence.online, waited)

    def awaiting(self, edge: Member, step: Step) -> Job:
        """The job, provided that it is at this step and still needs this edge's answer."""
        job = self._store.jobs.find(step.job_id)
        if job and job.step == step and not job.ended:
            share = self._store.jobs.share_of(job, edge.id)
            if share and not share.answered:
                return job
        raise WrongState(f"round {step.round} of this job does not need {edge.name}'s {step.phase} any more")

    def heartbeat(self, edge: Member, step: Step, progress: float) -> bool:
        """Whether the step is still wanted."""
        self._presence.heartbeat(edge.id, step, progress)
        try:
            self.awaiting(edge, step)
        except WrongState:
            return False
        return True

    def version_file(self, edge: Member, job_id: str, number: int, *, start: bool) -> Path:
        """Of an earlier job, an edge gets only the one version that its own job starts from."""
        job = self._store.jobs.find(job_id)
        if job and self._store.jobs.share_of(job, edge.id):
            owner = (number == job.start_version and self._earlier(job)) if start else job
            if owner and self._store.history.version(owner.id, number):
                return self._store.files.version(owner.id, number)
        raise WrongState(f"{edge.name} holds no share in a job with such a version")

    def take_prototypes(self, edge: Member, step: Step, prototypes: PrototypeSet) -> None:
        if self._is_news(edge, step, Phase.SEALING):
            check_width([prototypes], self._store.history.version(step.job_id, step.round - 1))
            self._store.answers.add_prototypes(step, edge.id, prototypes)
            self._signals.heard_from_edge()

    def take_scores(self, edge: Member, step: Step, tallies: Iterable[Tally]) -> None:
        if self._is_news(edge, step, Phase.SCORING):
            self._store.answers.add_scores(step, edge.id, tallies)
            self._signals.heard_from_edge()

    def _is_news(self, edge: Member, step: Step, phase: Phase) -> bool:
        """False for a repeat of an answer that is recorded."""
        if step.phase is not phase:
            raise BadInput(f"this call answers a {phase} step, not a {step.phase} step")
        if self._store.answers.has(step, edge.id):
            return False
        self.awaiting(edge, step)
        return True
