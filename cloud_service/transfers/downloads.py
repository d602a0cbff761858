"""Hands out versions' files, and never one that has been damaged."""

import asyncio
import logging
from collections.abc import AsyncIterator
from pathlib import Path

from cloud_service.rounds.steering import Steering
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.store import Store
from cloud_service.transfers.admission import Slots
from cloud_service.versions import soundness
from shared.errors import Corrupt, WrongState
from shared.model.version import Version
from shared.wire.transfer import read_chunks

log = logging.getLogger(__name__)


class Downloads:
    def __init__(self, store: Store, steering: Steering) -> None:
        self.slots = Slots("downloads", each=2)
        self.bytes_given = 0
        self._store = store
        self._steering = steering

    async def sound_file(
        self, owner: Job, version: Version, needed_by: Job | None = None, *, recheck: bool = False
    ) -> Path:
        """If it is damaged, the job whose step cannot do without it is paused."""
        path = self._store.files.version(owner.id, version.number)
        try:
            await soundness.require(self._store, path, version.tensors, recheck=recheck)
        except Corrupt as error:
            if self._store.history.version(owner.id, version.number) is None:
                raise WrongState(f"version {version.number} of {owner.name!r} has just expired") from None
            job = self._store.jobs.get((needed_by or owner).id)
            in_use = job.id != owner.id or version.number in (job.step.version, job.promoted)
            if in_use and job.state is JobState.RUNNING:
                self._steering.set_state(job, JobState.PAUSED, str(error))
            else:
                log.error("%s: %s", owner.name, error)
            raise
        return path

    async def chunks(self, path: Path, offset: int = 0) -> AsyncIterator[bytes]:
        """Read in a thread, so as not to hold up the other calls."""
        chunks = read_chunks(path, min(offset, path.stat().st_size))
        while chunk := await asyncio.to_thread(next, chunks, b""):
            self.bytes_given += len(chunk)
            yield chunk
