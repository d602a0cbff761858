"""Records whom a step has gone without, and fits a slow edge's work to the time that it gets."""

import logging
from collections.abc import Callable, Mapping

from cloud_service.rounds import rules
from cloud_service.store.attendance import Kind
from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from shared import logs
from shared.rounds import Phase

log = logging.getLogger(__name__)

_LEAST_EFFORT = 0.01
_AIM = 0.7  # of the time that there is
_MOST_LATE_ROUNDS = 8


def after_missing(effort: float, progress: float) -> float:
    """An edge that had reported no progress yet may only have been starting up."""
    return max(effort * (_AIM * progress if progress else 0.5), _LEAST_EFFORT)


def after_answering(effort: float, seconds_taken: float, seconds_allowed: float) -> float:
    room = _AIM * seconds_allowed / max(seconds_taken, 1e-3)
    return min(effort * min(max(room, 1), 2), 1.0)


def take_roll(
    store: Store, job: Job, roll: rules.Roll, answered_at: Mapping[int, float], progress: Callable[[int], float]
) -> None:
    """Part of the transaction that closes the step."""
    if roll.phase in (Phase.INITIALISING, Phase.IDLE):
        return
    for share in roll.shares:
        if share.edge_id is None:
            continue
        late = share.awaited and roll.online(share.edge_id)
        if share.awaited:
            store.attendance.add_absence(job, share.edge_id, Kind.LATE if late else Kind.OFFLINE)
        if roll.phase is not Phase.TRAINING:
            continue
        if late:
            effort = after_missing(share.effort, progress(share.edge_id))
            store.attendance.set_pace(job, share.edge_id, effort, share.late_rounds + 1)
            if share.late_rounds + 1 >= _MOST_LATE_ROUNDS:
                store.standing.let_lapse(job, share.edge_id)
            with logs.about(edge=share.edge):
                message = "%s: round %d: %s is late, and is now asked for %.0f%% of its usual training"
                log.warning(message, job.name, job.step.round, share.edge, 100 * effort)
        elif share.answered and (share.effort < 1 or share.late_rounds):
            effort = after_answering(share.effort, answered_at.get(share.number, roll.seconds), rules.closes_at(roll))
            store.attendance.set_pace(job, share.edge_id, effort, 0)
