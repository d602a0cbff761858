"""What a job keeps on disk."""

from cloud_service.store.jobs import Job
from cloud_service.store.store import HOLD, Store
from shared import disk
from shared.rounds import Phase, Step


def expire(store: Store, job: Job) -> None:
    """Give up the versions past the job's retention, but for the served one and those that jobs start from."""
    count = job.spec.retention.versions
    if count is None or not (latest := store.history.sealed_versions(job.id, last=1)):
        return
    up_to, needed = latest[0].number - count, {job.promoted or None, *store.jobs.start_versions(job)}
    if expired := [number for number in store.history.kept(job.id) if number <= up_to and number not in needed]:
        with store.transaction():
            for number in expired:
                store.history.expire(job.id, number)
            store.answers.expire(job.id, up_to)


def sweep(store: Store, job: Job) -> None:
    """Delete what no record names, and what no further step can need. Never while a version is being written."""
    if disk.is_locked(store.folder / HOLD):
        return
    step, files = job.step, store.files
    named = {files.version(job.id, number) for number in store.history.kept(job.id)}
    if not job.ended and step.version is not None:
        named.add(files.aggregator_state(job.id, step.version))
    closed = step.version or 0
    for number in range(max(closed - job.spec.retention.updates, 0) + 1, closed + 1):
        earlier = Step(job.id, number, Phase.TRAINING)
        named |= {files.update(earlier, sent.edge_id, sent.content.tensors) for sent in store.answers.updates(earlier)}
    files.sweep(job, named)
