"""Checks stored files against their hashes before anything is made of them."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from cloud_service.store.answers import Answer
from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from shared.errors import Corrupt
from shared.model.tensor_file import FileDigest
from shared.model.version import Version
from shared.rounds import UpdateHeader

log = logging.getLogger(__name__)


async def require(store: Store, path: Path, digest: FileDigest, *, recheck: bool = False) -> None:
    integrity = store.files.integrity
    known = not recheck and integrity.trusts(path, digest)
    if not known and not await asyncio.to_thread(integrity.holds, path, digest, recheck=recheck):
        raise Corrupt(
            f"the cloud's file {path.relative_to(store.folder)} is missing or does not match its SHA-256, "
            f"{digest.sha256}: put a good copy in its place, as docs/runbook.md shows"
        )


async def require_base(store: Store, job: Job, base: Version) -> None:
    await require(store, store.files.version(job.id, base.number), base.tensors)
    if state := store.history.aggregator_state(job.id, base.number):
        await require(store, store.files.aggregator_state(job.id, base.number), state)


async def updates_hold(store: Store, job: Job, updates: Sequence[Answer[UpdateHeader]]) -> bool:
    """An edge keeps its update until a version includes it, so one that is damaged here is simply asked for again."""
    paths = [store.files.update(job.step, update.edge_id, update.content.tensors) for update in updates]
    holds = store.files.integrity.holds
    sound = await asyncio.to_thread(list, map(holds, paths, [update.content.tensors for update in updates]))
    for update, path, whole in zip(updates, paths, sound, strict=True):
        if not whole:
            log.warning(
                "%s: the stored update from %s is missing or damaged: asking for it again", job.name, update.edge
            )
            store.answers.withdraw(job.step, update.edge_id)
            path.unlink(missing_ok=True)
    return all(sound)
