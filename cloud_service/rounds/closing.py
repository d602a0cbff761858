"""What closing a step does. Each step closes in one transaction, after its files are on disk."""

import asyncio
import logging
import math
import time
from collections.abc import Sequence

from cloud_service.aggregators.seam import Aggregator, Update, Weight
from cloud_service.rounds import rules
from cloud_service.store.answers import Answer
from cloud_service.store.files import JobFiles
from cloud_service.store.history import Contribution, Round
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from shared.errors import ProtofedError
from shared.job import plugins
from shared.model.prototypes import check_prototypes, merge
from shared.model.scores import pool
from shared.model.tensor_file import FileDigest, TensorFile
from shared.model.version import Version
from shared.rounds import Phase, UpdateHeader

log = logging.getLogger(__name__)

Updates = Sequence[Answer[UpdateHeader]]


async def close_step(store: Store, job: Job) -> None:
    step = job.step
    if step.takes_update:
        await _publish_version(store, job)
        return
    with store.transaction():
        if step.phase is Phase.SEALING:
            classifier = merge([answer.content for answer in store.answers.prototypes(step)])
            store.history.seal(job.id, step.round, check_prototypes(classifier))
        _move_on(store, job)
    for completed in store.history.rounds(job.id, after=step.round - 1, most=1):
        log.info("%s: round %d of %d: %s", job.name, completed.number, job.spec.rounds, _describe(completed))


async def _publish_version(store: Store, job: Job) -> None:
    updates = store.answers.updates(job.step)
    build = _adopt if job.step.phase is Phase.INITIALISING else _aggregate
    digest, weights = await asyncio.to_thread(build, store.files, job, updates)

    # Meanwhile an operator may have cancelled the job, or revoked one of these edges.
    if store.jobs.get(job.id).ended or not all(store.answers.has(job.step, u.edge_id) for u in updates):
        return
    with store.transaction():
        store.history.add_version(job.id, Version(job.step.round, digest, None, updates[0].content.frozen_sha256))
        for update, weight in zip(updates, weights, strict=False):  # version 0 has no weights
            store.history.add_contribution(job.id, job.step.round, _contribution(update, weight))
            store.jobs.use_up_task(job, update.share)
        _move_on(store, job)


def _adopt(files: JobFiles, job: Job, updates: Updates) -> tuple[FileDigest, Sequence[Weight]]:
    built = TensorFile(files.update(job.step, updates[0].edge_id, updates[0].content.tensors))
    return files.write(files.version(job.id, 0), built), []


def _aggregate(files: JobFiles, job: Job, updates: Updates) -> tuple[FileDigest, Sequence[Weight]]:
    number = job.step.round
    aggregator: Aggregator = plugins.build("aggregator", job.spec.aggregator)
    state = files.aggregator_state(job.id, number - 1)
    result = aggregator.aggregate(
        TensorFile(state) if state.exists() else None,
        TensorFile(files.version(job.id, number - 1)),
        [_spooled(files, job, update) for update in updates],
    )
    if len(result.weights) != len(updates) or not all(math.isfinite(weight.value) for weight in result.weights):
        given = [float(weight.value) for weight in result.weights]
        raise ProtofedError(f"the aggregator must give {len(updates)} finite weights, and gave {given}")
    if result.state:
        files.write(files.aggregator_state(job.id, number), result.state)
    return files.write(files.version(job.id, number), result.version), result.weights


def _spooled(files: JobFiles, job: Job, update: Answer[UpdateHeader]) -> Update:
    header = update.content
    tensors = TensorFile(files.update(job.step, update.edge_id, header.tensors))
    return Update(update.edge, header.samples, header.old_prototypes, header.new_prototypes, tensors)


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
    step, following = job.step, rules.following(job.step, job.spec)
    if following is None or following.round > step.round:
        if step.round:
            metrics = pool(store.answers.tallies(step)) if step.phase is Phase.SCORING else {}
            store.history.complete_round(job.id, step.round, time.time() - job.round_started_at, metrics)
        store.jobs.start_clock(job)
    if following:
        store.jobs.move_to(following)
    else:
        store.jobs.set_state(job, JobState.FINISHED)


def _describe(completed: Round) -> str:
    weights = ", ".join(f"{part.edge} {part.weight:.3f}" for part in completed.contributions)
    scores = ", ".join(f"{name} {value:.1%}" for name, value in completed.metrics.items())
    return f"{scores or 'not scored'}; weights {weights}"
