"""When a step closes, who is asked, and what comes next: pure functions of state and clock."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cloud_service.store.jobs import Job, Share
from protofed.job.scenarios import InboxScenario
from protofed.job.spec import JobSpec
from protofed.names import some
from protofed.rounds import Phase, Step

Online = Callable[[int | None], bool]

BUILDER_PATIENCE_SECONDS = 60.0
_NAMES_SHOWN = 10
_AWAITED = {Phase.TRAINING: "updates", Phase.SEALING: "reports on the new version", Phase.SCORING: "scores"}


@dataclass(frozen=True)
class Participants:
    """All that the closing of a step depends on. Times count from the step's start."""

    job: JobSpec
    phase: Phase
    shares: Sequence[Share]
    online: Online
    standby: int = 0
    seconds: float = 0.0
    quorum_at: float | None = None

    @property
    def missing(self) -> list[Share]:
        return [share for share in self.shares if share.edge_id is not None and share.awaited]


def quorum_size(job: JobSpec) -> int:
    """A plant may be shut for a week, so unless it says otherwise a standing job needs no edge that is away."""
    return job.quorum.edges or (0 if isinstance(job.scenario, InboxScenario) else job.scenario.edges)


def shortfall(job: JobSpec, shares: Sequence[Share]) -> int:
    """How many more answers the quorum needs. It never waits for an edge that has failed or been refused."""
    if job.standing:  # an edge with nothing to teach has been heard all the same
        return max(quorum_size(job) - sum(not share.awaited for share in shares), 0)
    possible = sum(not share.sits_out for share in shares)
    return max(min(quorum_size(job), possible) - sum(share.answered for share in shares), 0)


def closes_at(roll: Participants) -> float:
    """When the step stops waiting for edges that are online: after the grace period, and by the deadline."""
    quorum = roll.job.quorum
    if roll.quorum_at is None or quorum.edges is None:
        return math.inf
    # Less work does not help an edge whose time goes elsewhere, so now and then it gets all the time there is.
    overdue = [share for share in roll.missing if share.late_rounds > 1 and share.late_rounds.bit_count() == 1]
    patient = roll.phase is Phase.TRAINING and any(roll.online(share.edge_id) for share in overdue)
    return min(math.inf if patient else roll.quorum_at + quorum.grace_seconds, quorum.deadline_seconds)


def waiting_for(roll: Participants) -> str | None:
    """Why the step cannot close yet, or None if it can."""
    if roll.phase is Phase.INITIALISING:
        return _builder_awaited(roll)
    lacking, missing = shortfall(roll.job, roll.shares), roll.missing
    if _all_present_heard(roll):
        return None
    if lacking > len(missing):
        return _more_edges(roll, lacking - len(missing))
    if not lacking:
        missing = [share for share in missing if roll.online(share.edge_id)]
        if not missing or roll.seconds >= closes_at(roll):
            return None
    missing.sort(key=lambda share: roll.online(share.edge_id))
    late = " (late)" if roll.seconds > roll.job.quorum.deadline_seconds else ""
    names = [f"{share.edge}{late if roll.online(share.edge_id) else ' (offline)'}" for share in missing]
    part = f"{lacking} of " if 0 < lacking < len(missing) else ""
    return f"{_AWAITED[roll.phase]} from {part}{some(names, _NAMES_SHOWN)}"


def _all_present_heard(roll: Participants) -> bool:
    """Enough edges were there, and some failed or were refused. They are asked again in the next step."""
    heard = [share for share in roll.shares if not share.awaited]
    enough = len(heard) >= quorum_size(roll.job) and any(share.answered for share in heard)
    return enough and not any(roll.online(share.edge_id) for share in roll.missing)


def _builder_awaited(roll: Participants) -> str | None:
    bound = [share for share in roll.shares if share.edge_id is not None]
    if any(share.answered for share in bound):
        return None
    if (absent := quorum_size(roll.job) - len(bound)) > 0:
        return _more_edges(roll, absent)
    if any(roll.online(share.edge_id) for share in roll.missing):
        return "an edge to build version 0"
    if roll.job.standing:
        return (
            "an edge that can build version 0" if any(roll.online(s.edge_id) for s in bound) else "an edge to connect"
        )
    if roll.missing:
        return f"an edge to build version 0 (offline: {some([str(s.edge) for s in roll.missing], _NAMES_SHOWN)})"
    return None if len(bound) == len(roll.shares) else "an edge that can build version 0"


def _more_edges(roll: Participants, absent: int) -> str:
    bound = sum(share.edge_id is not None for share in roll.shares)
    return f"edges to connect ({bound + min(roll.standby, absent)} of {bound + absent} are here)"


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


def burst_due_at(job: Job, present: Sequence[Share]) -> float | None:
    """When an idle job starts its next rounds. None while there is nothing to learn."""
    assert isinstance(job.spec.scenario, InboxScenario)
    if job.revised:  # an operator is waiting
        return 0.0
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
