"""What a job keeps on disk."""

import asyncio
from pathlib import Path

from cloud_service.store.jobs import Job
from cloud_service.store.store import HOLD, Store
from shared import disk
from shared.rounds import Phase, Step


def expire(store: Store, job: Job) -> None:
    """Give up the versions past the job's retention, unless edges, the gate or another job need them."""
    count = job.spec.retention.versions
    if count is None or not (latest := store.history.sealed_versions(job.id, last=1)):
        return
    up_to, needed = (
        latest[0].number - count,
        {job.promoted or None, job.passed or None, *store.jobs.start_versions(job)},
    )
    if expired := [number for number in store.history.kept(job.id) if number <= up_to and number not in needed]:
        with store.transaction():
            for number in expired:
                store.history.expire(job.id, number)
            store.answers.expire(job.id, up_to)


async def sweep(store: Store, job: Job) -> None:
    """Delete what no record names, and what no further step can need. Never while a version is being written."""
    if not disk.is_locked(store.folder / HOLD) and (spare := _spare(store, job)):
        await asyncio.to_thread(_delete, spare)


def _spare(store: Store, job: Job) -> list[Path]:
    step, files, named = job.step, store.files, []
    if not job.over and step.version is not None:
        named.append(files.aggregator_state(job.id, step.version))
    closed = step.version or 0
    for number in range(max(closed - job.spec.retention.updates, 0) + 1, closed + 1):
        earlier = Step(job.id, number, Phase.TRAINING)
        named += [files.update(earlier, sent.edge_id, sent.content.tensors) for sent in store.answers.updates(earlier)]
    return files.spare(job, store.history.kept(job.id), named)


def _delete(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
