"""Puts a refusal on record. It is the edge's answer for the step, so the edge is not asked again."""

import logging

from cloud_service.store.attendance import Kind
from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from shared import limits, logs
from shared.names import printable
from shared.rounds import Phase

log = logging.getLogger(__name__)

_ANSWERS = {Phase.SEALING: "the prototypes from {} are", Phase.SCORING: "the scores from {} are"}


def refuse(store: Store, job: Job, edge_id: int, cause: str) -> str:
    """The sentence that the record, the cloud's log and the edge's log all have."""
    step, edge = job.step, store.members.get(edge_id).name
    answer = _ANSWERS.get(step.phase, "the update from {} is").format(edge)
    reason = printable(f"{job.name}: round {step.round}: {answer} refused: {cause}")[: limits.REASON_LENGTH]
    with store.transaction():
        store.answers.withdraw(step, edge_id)
        store.attendance.add_absence(job, edge_id, Kind.REFUSED, reason)
        store.attendance.sit_out(job, edge_id, reason)
        if step.phase is Phase.TRAINING:
            store.standing.let_lapse(job, edge_id)
    with logs.about(job=job.name, round=step.round, phase=step.phase, edge=edge):
        log.warning("%s", reason)
    return reason
