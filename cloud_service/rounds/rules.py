"""When a step closes, who is asked for how much, and what comes next: pure functions of state and clock."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cloud_service.store.jobs import Job, Share
from protofed.job.scenarios import InboxScenario
from protofed.job.spec import JobSpec
from protofed.names import some
from protofed.rounds import Phase, Step

Online = Callable[[int | None], bool]

BUILDER_PATIENCE_SECONDS = 60.0
_LEAST_EFFORT = 0.01
_TARGET_TIME = 0.7  # of the time that there is, for a slow edge's training
_NAMES_SHOWN = 10
_AWAITED = {Phase.TRAINING: "updates", Phase.SEALING: "reports on the new version", Phase.SCORING: "scores"}


@dataclass(frozen=True)
class Participants:
    """Who takes part in a step, and all else that its closing depends on. Times count from the step's start."""

    job: JobSpec
    phase: Phase
    shares: Sequence[Share]
    online: Online
    standby: int = 0
    """How many other edges could take a share."""
    seconds: float = 0.0
    quorum_at: float | None = None
    answered_at: Mapping[int, float] = field(default_factory=dict)
    """By share."""
    progress: Callable[[int], float] = lambda edge_id: 0.0

    @property
    def bound(self) -> list[Share]:
        return [share for share in self.shares if share.edge_id is not None]

    @property
    def missing(self) -> list[Share]:
        return [share for share in self.bound if share.awaited]


def quorum_size(job: JobSpec) -> int:
    """How many edges a step needs. By default a standing job needs none, as a plant may be shut for a week."""
    return job.quorum.edges or (0 if isinstance(job.scenario, InboxScenario) else job.scenario.edges)


def shortfall(job: JobSpec, shares: Sequence[Share]) -> int:
    """How many more answers the quorum needs. It never waits for an edge that has failed or been refused."""
    if job.standing:  # an edge with nothing to teach has been heard all the same
        return max(quorum_size(job) - sum(not share.awaited for share in shares), 0)
    possible = sum(not share.sits_out for share in shares)
    return max(min(quorum_size(job), possible) - sum(share.answered for share in shares), 0)


def closes_at(participants: Participants) -> float:
    """When the step stops waiting for edges that are online: after the grace period, and by the deadline."""
    quorum = participants.job.quorum
    if participants.quorum_at is None or quorum.edges is None:
        return math.inf
    # Less work does not help an edge whose time goes elsewhere, so now and then it gets all the time there is.
    overdue = [share for share in participants.missing if share.late_rounds > 1 and share.late_rounds.bit_count() == 1]
    patient = participants.phase is Phase.TRAINING and any(participants.online(share.edge_id) for share in overdue)
    return min(math.inf if patient else participants.quorum_at + quorum.grace_seconds, quorum.deadline_seconds)


def waiting_for(participants: Participants) -> str | None:
    """Why the step cannot close yet, or None if it can."""
    if participants.phase is Phase.INITIALISING:
        return _builder_awaited(participants)
    lacking, missing = shortfall(participants.job, participants.shares), participants.missing
    if _all_present_heard(participants):
        return None
    if lacking > len(missing):
        return _more_edges(participants, lacking - len(missing))
    if not lacking:
        missing = [share for share in missing if participants.online(share.edge_id)]
        if not missing or participants.seconds >= closes_at(participants):
            return None
    missing.sort(key=lambda share: participants.online(share.edge_id))
    late = " (late)" if participants.seconds > participants.job.quorum.deadline_seconds else ""
    names = [f"{share.edge}{late if participants.online(share.edge_id) else ' (offline)'}" for share in missing]
    part = f"{lacking} of " if 0 < lacking < len(missing) else ""
    return f"{_AWAITED[participants.phase]} from {part}{some(names, _NAMES_SHOWN)}"


def _all_present_heard(participants: Participants) -> bool:
    """Whether a quorum has been heard, if failures and refusals count, and no online edge is still at work."""
    heard = [share for share in participants.shares if not share.awaited]
    enough = len(heard) >= quorum_size(participants.job) and any(share.answered for share in heard)
    return enough and not any(participants.online(share.edge_id) for share in participants.missing)


def _builder_awaited(participants: Participants) -> str | None:
    """As `waiting_for`, for the step that builds version 0."""
    bound = participants.bound
    if any(share.answered for share in bound):
        return None
    if (absent := quorum_size(participants.job) - len(bound)) > 0:
        return _more_edges(participants, absent)
    if any(participants.online(share.edge_id) for share in participants.missing):
        return "an edge to build version 0"
    if participants.job.standing:
        connected = any(participants.online(share.edge_id) for share in bound)
        return "an edge that can build version 0" if connected else "an edge to connect"
    if participants.missing:
        names = [str(share.edge) for share in participants.missing]
        return f"an edge to build version 0 (offline: {some(names, _NAMES_SHOWN)})"
    return None if len(bound) == len(participants.shares) else "an edge that can build version 0"


def _more_edges(participants: Participants, absent: int) -> str:
    bound = len(participants.bound)
    return f"edges to connect ({bound + min(participants.standby, absent)} of {bound + absent} are here)"


def bindings(job: JobSpec, shares: Sequence[Share], standby: Sequence[int], lost: Online) -> dict[int, int]:
    """The edge for each share that is vacant, or whose edge is `lost`, in order.

    None is bound until the quorum can be, so that early leavers hold nothing up.
    """
    free = [share.number for share in shares if share.edge_id is None]
    if len(shares) - len(free) + len(standby) < quorum_size(job):
        return {}
    if not job.requires_every_edge:
        free += [share.number for share in shares if share.edge_id and not share.answered and lost(share.edge_id)]
    return dict(zip(free, standby, strict=False))


def builders(job: JobSpec, shares: Sequence[Share], online: Online, seconds_waited: float) -> list[Share]:
    """Who is asked for version 0: one edge, and one more each time that patience runs out."""
    if sum(share.edge_id is not None for share in shares) < quorum_size(job) or any(s.answered for s in shares):
        return []
    present = [share for share in shares if share.edge_id and online(share.edge_id) and not share.sits_out]
    return present[: 1 + int(max(seconds_waited, 0) // min(BUILDER_PATIENCE_SECONDS, job.quorum.deadline_seconds))]


def effort_after_missing(effort: float, progress: float) -> float:
    """The part of its usual training to ask of an edge that was late. With no progress, it may have been starting."""
    return max(effort * (_TARGET_TIME * progress if progress else 0.5), _LEAST_EFFORT)


def effort_after_answering(effort: float, seconds_taken: float, seconds_allowed: float) -> float:
    """The same for an edge that was in time. It never falls, and at most doubles."""
    growth = _TARGET_TIME * seconds_allowed / max(seconds_taken, 1e-3)
    return min(effort * min(max(growth, 1), 2), 1.0)


def burst_due_at(job: Job, participants: Participants) -> float | None:
    """When an idle job starts its next rounds. None while there is nothing to learn."""
    assert isinstance(job.spec.scenario, InboxScenario)
    if job.revised:  # an operator is waiting
        return 0.0
    present = [share for share in participants.shares if participants.online(share.edge_id)]
    if any(s.tasks_announced > max(s.tasks_done, s.tasks_lapsed) or (s.unreported and not s.problem) for s in present):
        return job.burst_started_at + job.spec.scenario.interval_seconds
    return None


def following(step: Step, job: JobSpec, last_round: int) -> Step | None:
    """The step after `step`, or None at the job's end. A standing job's `last_round` is that of its burst."""
    if step.phase is Phase.TRAINING:
        return Step(step.job_id, step.round, Phase.SEALING)
    if step.phase is Phase.SEALING and job.scores_round(step.round):
        return Step(step.job_id, step.round, Phase.SCORING)
    if step.round < last_round or step.phase is Phase.IDLE:
        return Step(step.job_id, step.round + 1, Phase.TRAINING)
    return Step(step.job_id, step.round, Phase.IDLE) if job.standing else None
