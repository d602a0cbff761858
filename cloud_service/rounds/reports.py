"""Takes an edge's answers other than updates, and puts on record those of any kind that are refused."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from cloud_service.defence.checks import check_width
from cloud_service.defence.refusals import refuse
from cloud_service.rounds.clocks import DISK_TROUBLE, Clocks
from cloud_service.rounds.dispatch import Dispatcher
from cloud_service.rounds.signals import Signals
from cloud_service.rounds.steering import Steering
from cloud_service.store.attendance import Kind
from cloud_service.store.jobs import JobState
from cloud_service.store.members import Member
from cloud_service.store.store import Store
from shared import disk, limits, logs
from shared.errors import BadInput, Busy, Refused
from shared.model.prototypes import PrototypeSet
from shared.model.scores import Scores
from shared.names import printable
from shared.rounds import Phase, Step

log = logging.getLogger(__name__)


class Reports:
    def __init__(
        self, store: Store, dispatcher: Dispatcher, clocks: Clocks, steering: Steering, signals: Signals
    ) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._clocks = clocks
        self._steering = steering
        self._signals = signals

    def is_news(self, edge: Member, step: Step, *phases: Phase) -> bool:
        """False for a repeat of an answer that is recorded: the first one wins."""
        if step.phase not in phases:
            raise BadInput(f"this call answers a {phases[0]} step, not a {step.phase} step")
        if self._store.answers.has(step, edge.id):
            return False
        self._dispatcher.awaiting(edge, step)
        return True

    @contextmanager
    def judging(self, edge: Member, step: Step) -> Iterator[None]:
        """Bad input within this is the edge's answer for the step. A fault of the disk stops the step's clock."""
        try:
            yield
        except BadInput as error:
            raise Refused(self.refuse(edge, step, str(error))) from None
        except Exception as error:
            if not disk.is_storage_fault(error):
                raise
            self._clocks.stop_for_disk(self._dispatcher.awaiting(edge, step), getattr(error, "strerror", error))
            raise Busy(DISK_TROUBLE) from None

    def refuse(self, edge: Member, step: Step, cause: str) -> str:
        reason = refuse(self._store, self._dispatcher.awaiting(edge, step), edge.id, cause)
        self._signals.edge_changed(edge.id)
        return reason

    def take_prototypes(self, edge: Member, step: Step, prototypes: PrototypeSet) -> None:
        check_width([prototypes], self._store.history.version(step.job_id, step.round - 1))
        self._store.answers.add_prototypes(step, edge.id, prototypes)
        self._signals.heard_from_edge()

    def take_scores(self, edge: Member, step: Step, scores: Scores) -> None:
        self._store.answers.add_scores(step, edge.id, scores)
        self._signals.heard_from_edge()

    def take_failure(self, edge: Member, step: Step, reason: str) -> None:
        job, reason = self._dispatcher.awaiting(edge, step), printable(reason[: limits.REASON_LENGTH]) or "no reason"
        if job.spec.requires_every_edge:
            self._steering.set_state(job, JobState.FAILED, f"{edge.name}: {reason}")
            return
        with self._store.transaction():
            self._store.attendance.add_absence(job, edge.id, Kind.FAILED, reason)
            self._store.attendance.sit_out(job, edge.id, reason)
            self._store.standing.drop_news(job, edge.id)
        with logs.about(job=job.name, round=step.round, phase=step.phase):
            log.warning("%s: %s sits out round %d's %s: %s", job.name, edge.name, step.round, step.phase, reason)
        self._signals.edge_changed(edge.id)

    def sit_out(self, edge: Member, step: Step) -> None:
        job = self._dispatcher.awaiting(edge, step)
        if not job.spec.standing:
            raise BadInput(f"only in a standing job can an edge have nothing to give, and {job.name!r} is none")
        with self._store.transaction():
            self._store.attendance.sit_out(job, edge.id, "")
            self._store.standing.drop_news(job, edge.id)
        self._signals.edge_changed(edge.id)
