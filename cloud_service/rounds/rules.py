"""When a step closes, who is asked, and what comes next: pure functions of state and clock."""

from collections.abc import Callable, Sequence

from cloud_service.store.jobs import Job, Share
from shared.job.scenarios import InboxScenario
from shared.job.spec import JobSpec
from shared.names import some
from shared.rounds import Phase, Step

Online = Callable[[int | None], bool]

BUILDER_PATIENCE_SECONDS = 60.0
_NAMES_SHOWN = 10
_AWAITED = {Phase.TRAINING: "updates", Phase.SEALING: "reports on the new version", Phase.SCORING: "scores"}


def bindings(shares: Sequence[Share], standby: Sequence[int]) -> dict[int, int]:
    """The edge for each vacant share, in order. None is bound until all can be, so early leavers hold nothing up."""
    vacant = [share.number for share in shares if share.edge_id is None]
    return dict(zip(vacant, standby, strict=False)) if len(standby) >= len(vacant) else {}


def waiting_for(phase: Phase, shares: Sequence[Share], online: Online, standby: int) -> str | None:
    """Why the step cannot close yet, or None if it can."""
    if vacant := sum(share.edge_id is None for share in shares):
        return f"edges to connect ({len(shares) - vacant + min(standby, vacant)} of {len(shares)} are here)"
    if phase is Phase.INITIALISING:
        if any(share.answered for share in shares):
            return None
        return "an edge to build version 0" + ("" if any(online(s.edge_id) for s in shares) else " (all are offline)")
    missing = [share for share in shares if not share.answered]
    if not missing:
        return None
    missing.sort(key=lambda share: online(share.edge_id))
    names = [f"{share.edge}{'' if online(share.edge_id) else ' (offline)'}" for share in missing]
    return f"{_AWAITED[phase]} from {some(names, _NAMES_SHOWN)}"


def builders(shares: Sequence[Share], online: Online, seconds_waited: float) -> list[Share]:
    """Who is asked for version 0: one edge, and one more each time that patience runs out."""
    if any(share.edge_id is None or share.answered for share in shares):
        return []
    present = [share for share in shares if online(share.edge_id) and not share.sits_out]
    return present[: 1 + int(max(seconds_waited, 0) // BUILDER_PATIENCE_SECONDS)]


def standing_waiting_for(job: Job, shares: Sequence[Share], expected: Online, now: float) -> str | None:
    """As `waiting_for`. A plant may be shut for a week, so a standing job waits only for the edges that are there."""
    present = [share for share in shares if expected(share.edge_id)]
    if job.step.phase is Phase.IDLE:
        due = burst_due_at(job, present)
        return "new data" if due is None else "its interval to pass, to learn what is new" if due > now else None
    if not any(share.awaited for share in present):
        if job.step.phase is not Phase.INITIALISING or any(share.answered for share in shares):
            return None
        return "an edge that can build version 0" if present else "an edge to connect"
    return waiting_for(job.step.phase, [s for s in shares if s.answered or (s in present and s.awaited)], expected, 0)


def burst_due_at(job: Job, present: Sequence[Share]) -> float | None:
    """When an idle job starts its next rounds. None while there is nothing to learn."""
    assert isinstance(job.spec.scenario, InboxScenario)
    if job.revised:  # an operator is waiting
        return 0.0
    if any(s.tasks_announced > s.tasks_done or (s.unreported and not s.problem) for s in present):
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
