"""What closing a step does. Each step closes in one transaction, after its files are on disk."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection

from cloud_service import promotion, versions
from cloud_service.aggregators.seam import Weight
from cloud_service.rounds import rules
from cloud_service.store.answers import Answer
from cloud_service.store.history import Contribution, Round
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from cloud_service.validation import Screening, refuse
from protofed.errors import ProtofedError
from protofed.job.policies import ClassNames
from protofed.model.scores import pool
from protofed.names import natural_order, some
from protofed.rounds import Phase, Step, UpdateHeader

log = logging.getLogger(__name__)


async def close_step(store: Store, job: Job, take_roll: Callable[[], None]) -> None:
    """Unless it turns out that the step must stay open. `take_roll` is called within the closing transaction."""
    if job.applies_changes:
        await _publish_version(store, job, [], lambda: None, requested=True)
        return
    step, screening = job.step, Screening(store, job)
    if causes := screening.causes():
        with store.transaction():
            for edge_id, cause in causes.items():
                refuse(store, job, edge_id, cause)
        return

    def record() -> None:
        take_roll()
        store.jobs.set_usual(job, screening.usual)

    if step.takes_update:
        await _close_training(store, job, record)
        return
    with store.transaction():
        record()
        if step.phase is Phase.SEALING:
            versions.seal(store, job)
        _move_on(store, job)
    if step.phase is not Phase.IDLE:
        planned = "" if job.spec.standing else f" of {job.last_round}"
        for completed in store.history.rounds(job.id, after=step.round - 1, most=1):
            log.info("%s: round %d%s: %s", job.name, completed.number, planned, _describe(completed))


async def _close_training(store: Store, job: Job, record: Callable[[], None]) -> None:
    updates = list(store.answers.updates(job.step))
    if job.spec.standing:  # its shares are numbered as the edges happened to join
        updates.sort(key=lambda update: natural_order(update.edge))
    if not updates:
        with store.transaction():
            record()
            _abandon(store, job)
    elif await versions.updates_hold(store, job, updates):
        # A withdrawal that is undone is an operator's change too. The other edges are asked again in the next round.
        withdrawn = store.standing.withdrawn_updates(job)
        joining = {share.number for share in store.jobs.shares(job) if not share.last_included_round}
        returning = [u for u in updates if u.share in joining and u.content.tensors.sha256 in withdrawn]
        await _publish_version(store, job, returning or updates, record, requested=bool(returning))


async def _publish_version(
    store: Store, job: Job, updates: versions.Updates, record: Callable[[], None], *, requested: bool
) -> None:
    step, following = job.step, versions.successions(store, job, updates)
    if (base := store.history.version(job.id, step.version)) is None:
        built = await asyncio.to_thread(versions.adopt, store.files, job, updates[0])
    else:
        await versions.require_base(store, job, base)
        withdrawn = versions.leaving(store, job, updates)
        built = await asyncio.to_thread(versions.aggregate, store.files, job, base, updates, withdrawn, following)
    # Meanwhile an operator may have cancelled or changed the job or revoked an edge, or an absent edge has answered.
    now, included = store.jobs.get(job.id), {update.edge_id for update in updates}
    present = _answered(store, now)
    if now.ended or now.revision != job.revision or (included != present and not (requested and included <= present)):
        return
    with store.transaction():
        record()
        store.history.add_version(job.id, built.version, built.state, requested=requested)
        for edge_id in present - included:
            store.answers.withdraw(step, edge_id)
        for update in updates:
            store.attendance.clear_problem(job, update.edge_id)
        for update, weight in zip(updates, built.weights, strict=False):  # version 0 has no weights
            store.history.add_contribution(job.id, step.round, _contribution(update, weight))
            store.jobs.use_up_task(job, update.share, update.content.tensors.sha256)
            store.standing.undo_withdrawal(job, update.content.tensors.sha256)
            _record_removals(store, job, update, following[update.edge].corrected or ())
        store.history.clear_withdrawals(job.id)
        store.standing.catch_up(job)
        if requested and not updates:
            store.standing.extend_burst(job)
        _move_on(store, store.jobs.get(job.id))


def _answered(store: Store, job: Job) -> set[int]:
    return {share.edge_id for share in store.jobs.shares(job) if share.edge_id and share.answered}


def _record_removals(store: Store, job: Job, update: Answer[UpdateHeader], corrected: Collection[str]) -> None:
    names, marks = ClassNames(), update.content.corrections or {}
    left = set(map(names, update.content.new_prototypes)) if corrected else set()
    for name in corrected:
        store.standing.add_removal(job, update.edge, name, marks[name], emptied=names(name) not in left)


def _abandon(store: Store, job: Job) -> None:
    """No edge has given an update. A standing job goes back to rest, and uses the round's number again."""
    if not job.spec.standing:  # the same round would end the same way
        problems = [share.problem.removeprefix(f"{job.name}: ") for share in store.jobs.shares(job) if share.problem]
        raise ProtofedError(f"no update is left: {some(problems)}")
    store.standing.catch_up(job)
    store.standing.end_burst(job, job.step.round - 1)
    store.jobs.move_to(Step(job.id, job.step.round - 1, Phase.IDLE))


def _contribution(update: Answer[UpdateHeader], weight: Weight) -> Contribution:
    return Contribution(
        share=update.share,
        edge=update.edge,
        samples=update.content.samples,
        weight=float(weight.value),
        local_credibility=weight.local_credibility,
        global_credibility=weight.global_credibility,
        metrics=update.content.metrics,
    )


def _move_on(store: Store, job: Job) -> None:
    step, following = job.step, rules.following(job.step, job.spec, job.last_round)
    if following is None or following.phase in (Phase.TRAINING, Phase.IDLE):
        if step.phase in (Phase.SEALING, Phase.SCORING):
            metrics = pool(store.answers.tallies(step)) if step.phase is Phase.SCORING else {}
            store.history.complete_round(job.id, step.round, max(time.time() - job.round_started_at, 0), metrics)
            promotion.judge(store, job)
        store.jobs.start_clock(job)
    if step.phase is Phase.IDLE and not (job.revised and step.round):  # an operator's change gets a round of its own
        store.standing.begin_burst(job)
    elif following and following.phase is Phase.IDLE:
        store.standing.end_burst(job, step.round)
    if following:
        store.jobs.move_to(following)
    else:
        store.jobs.set_state(job, JobState.FINISHED)


def _describe(completed: Round) -> str:
    weights = ", ".join(f"{part.edge} {part.weight:.3f}" for part in completed.contributions)
    scores = ", ".join(f"{name} {value:.1%}" for name, value in completed.metrics.items())
    return f"{scores or 'not scored'}; weights {weights}"
