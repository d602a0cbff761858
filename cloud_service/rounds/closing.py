"""What closing a step does. Each step closes in one transaction, after its files are on disk."""

import asyncio
import logging
import time

from cloud_service.aggregators.seam import Weight
from cloud_service.rounds import rules
from cloud_service.store.answers import Answer
from cloud_service.store.history import Contribution, Round
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from cloud_service.versions import aggregating, promotion, sealing
from shared.model.scores import pool
from shared.names import natural_order
from shared.rounds import Phase, Step, UpdateHeader

log = logging.getLogger(__name__)


async def close_step(store: Store, job: Job) -> None:
    step = job.step
    if step.takes_update:
        await _publish_version(store, job)
        return
    with store.transaction():
        if step.phase is Phase.SEALING:
            store.history.seal(job.id, step.round, sealing.classifier(store, job))
        _move_on(store, job)
    if step.phase is not Phase.IDLE:
        planned = "" if job.spec.standing else f" of {job.last_round}"
        for completed in store.history.rounds(job.id, after=step.round - 1, most=1):
            log.info("%s: round %d%s: %s", job.name, completed.number, planned, _describe(completed))


async def _publish_version(store: Store, job: Job) -> None:
    step, updates = job.step, store.answers.updates(job.step)
    answered = {update.edge_id for update in updates}
    if job.spec.standing:  # its shares are numbered as the edges happened to join
        updates.sort(key=lambda update: natural_order(update.edge))
    base = store.history.version(job.id, step.version)
    if not updates and not (job.revised and step.round > 1):
        _abandon(store, job)
        return
    if base is None:
        built = await asyncio.to_thread(aggregating.adopt, store.files, job, updates[0])
    else:
        withdrawn = store.history.withdrawals(job.id)
        built = await asyncio.to_thread(aggregating.aggregate, store.files, job, base, updates, withdrawn)

    # Meanwhile an operator may have cancelled or changed the job or revoked an edge, or an absent edge has answered.
    now = store.jobs.get(job.id)
    if (
        now.ended
        or now.revision != job.revision
        or answered != {s.edge_id for s in store.jobs.shares(now) if s.answered}
    ):
        return
    with store.transaction():
        store.history.add_version(job.id, built.version)
        for update, weight in zip(updates, built.weights, strict=False):  # version 0 has no weights
            store.history.add_contribution(job.id, step.round, _contribution(update, weight))
            store.jobs.use_up_task(job, update.share)
        store.history.clear_withdrawals(job.id)
        store.standing.catch_up(job)
        _move_on(store, now)


def _abandon(store: Store, job: Job) -> None:
    """Every edge of a standing job has sat the step out or gone away. The round's number is used again."""
    with store.transaction():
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
            store.history.complete_round(job.id, step.round, time.time() - job.round_started_at, metrics)
            promotion.judge(store, job)
        store.jobs.start_clock(job)
    if step.phase is Phase.IDLE:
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
