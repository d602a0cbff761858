"""Takes in a model from elsewhere, as a finished job with that one version."""

import asyncio
from collections.abc import AsyncIterable

from cloud_service.aggregators.seam import ALL_CHECKS
from cloud_service.defence.checks import check_tensors
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from cloud_service.transfers.admission import Room
from cloud_service.transfers.spooling import arrived, spool
from shared import disk
from shared.errors import AlreadyExists, BadInput
from shared.job.spec import JobSpec
from shared.model.version import Version
from shared.rounds import Phase, Step
from shared.wire.transfer import Bytes


async def import_version(
    store: Store, room: Room, spec: JobSpec, version: Version, chunks: AsyncIterable[Bytes]
) -> Job:
    if version.classifier is None or not version.number:
        raise BadInput("only a sealed version can be imported")
    draft = store.files.arriving()
    try:
        with room.reserve(draft, version.tensors.size):
            found = await spool(draft, 0, version.tensors.size, chunks)
        await asyncio.to_thread(lambda: check_tensors(arrived(draft, found, version.tensors), None, ALL_CHECKS))
        if existing := store.jobs.find_named(spec.name):
            if version.model_sha256 not in [v.model_sha256 for v in store.history.sealed_versions(existing.id, last=1)]:
                raise AlreadyExists(f"a job with another model is already named {spec.name!r}: try --name")
            return existing
        with store.transaction():
            job = store.jobs.add(spec)
            path = store.files.version(job.id, version.number)
            disk.make_folder(path.parent)
            disk.publish(draft, path)
            store.history.add_version(job.id, version)
            store.history.seal(job.id, version.number, version.classifier)
            store.jobs.move_to(Step(job.id, version.number, Phase.SEALING))
            store.jobs.set_state(job, JobState.FINISHED)
        return store.jobs.get(job.id)
    finally:
        draft.unlink(missing_ok=True)
