"""Tensor files on their way in and out: downloads of versions, uploads of updates, and imported models."""

import asyncio
import logging
from collections.abc import AsyncIterable, AsyncIterator, Collection
from pathlib import Path

from cloud_service import versions
from cloud_service.aggregators.seam import ALL_CHECKS, Check
from cloud_service.auth import Roster
from cloud_service.capacity import DiskReservations, Slots
from cloud_service.rounds.control import JobControl
from cloud_service.rounds.dispatch import Dispatcher
from cloud_service.rounds.presence import Signals
from cloud_service.store.jobs import Job, JobState
from cloud_service.store.members import Member
from cloud_service.store.store import Store
from cloud_service.validation import WEIGHTS, check_header, check_scatter, check_size, check_tensors
from cloud_service.versions import pools
from protofed import storage
from protofed.errors import AlreadyExists, BadInput, Corrupt, Damaged, WrongState
from protofed.job import settings
from protofed.job.spec import JobSpec
from protofed.model.tensor_file import Arriving, FileDigest, TensorFile
from protofed.model.tensors import Tensors, unpacked_difference
from protofed.model.version import Version
from protofed.rounds import Phase, Step, UpdateHeader
from protofed.wire.transfer import Bytes, bytes_held, read_chunks

log = logging.getLogger(__name__)

# Writes an upload to its file, and checks that it has arrived whole.


async def spool(path: Path, offset: int, size: int, chunks: AsyncIterable[Bytes]) -> FileDigest:
    if offset > bytes_held(path):
        raise Damaged(f"the upload resumes at byte {offset}, but only {bytes_held(path)} have arrived")
    file = await asyncio.to_thread(Arriving, path, offset) if offset else Arriving(path, 0)
    async for chunk in chunks:
        if file.size + len(chunk) > size:
            raise BadInput(f"it is longer than the {size} bytes that its header states")
        await asyncio.to_thread(file.append, chunk)
    if file.size < size:
        raise Damaged(f"the upload ended after {file.size} of {size} bytes")
    return file.digest


def arrived(path: Path, found: FileDigest, stated: FileDigest) -> TensorFile:
    """The file, once it is safe on the disk."""
    if found != stated:
        raise Damaged("the upload does not match its SHA-256")
    storage.sync(path)
    storage.sync(path.parent)
    return TensorFile(path)


# Hands out versions' files, and never one that has been damaged.


class Downloads:
    def __init__(self, store: Store, steering: JobControl) -> None:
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
            await versions.require_intact(self._store, path, version.tensors, recheck=recheck)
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


# Takes in updates: admitted, spooled to disk, checked, recorded, and only then acknowledged.


class Uploads:
    def __init__(
        self, store: Store, roster: Roster, dispatcher: Dispatcher, downloads: Downloads, signals: Signals
    ) -> None:
        self.slots = Slots("uploads", each=1)
        self.room = DiskReservations(store.files)
        self.bytes_taken = 0
        self._store = store
        self._roster = roster
        self._dispatcher = dispatcher
        self._downloads = downloads
        self._signals = signals

    async def locate(self, edge: Member, step: Step, digest: FileDigest) -> int | None:
        """The offset to resume from, once it is the edge's turn, or None if its update is recorded."""

        def wanted() -> bool:
            self._roster.in_session(edge, edge.session)
            return not self._store.answers.has(step, edge.id) and bool(self._dispatcher.awaiting(edge, step))

        if not await self.slots.queue(edge, wanted):
            return None
        return min(bytes_held(self._store.files.update(step, edge.id, digest)), digest.size)

    async def receive(
        self, edge: Member, step: Step, header: UpdateHeader, offset: int, chunks: AsyncIterable[Bytes]
    ) -> None:
        job = self._dispatcher.awaiting(edge, step)
        base, checks = self._store.history.version(job.id, step.version), _checks(job)
        check_header(header, base)
        check_size(header, base, checks)
        path = self._store.files.begin_update(step, edge.id, header.tensors)
        state = base and self._store.history.aggregator_state(job.id, base.number)
        next_version = (base or header).tensors.size + (state.size if state else 0)
        found = None
        try:
            with self.room.reserve(path, header.tensors.size, next_version):
                found = await spool(path, offset, header.tensors.size, self._while_wanted(edge, step, chunks))
            self._dispatcher.awaiting(edge, step)
            base_path = await self._downloads.sound_file(job, base) if base else None
            norms = await asyncio.to_thread(_verify, job, path, found, header, base_path, checks)
            if (bound := job.spec.bounds.norm) and norms.get(WEIGHTS, 0) > bound:
                raise BadInput(f"its weights move by {norms[WEIGHTS]:.3g} (bounds.norm is {bound:g})")
            self._store.files.integrity.trust(path, header.tensors)
        except (BadInput, Damaged) as error:
            if found or isinstance(error, BadInput):  # one that was only cut short is resumed
                path.unlink(missing_ok=True)
            raise
        except FileNotFoundError:
            self._dispatcher.awaiting(edge, step)  # the usual cause: the step closed, and its files were swept
            raise

        self._roster.in_session(edge, edge.session)
        self._dispatcher.awaiting(edge, step)
        self._store.answers.add_update(step, edge.id, header, norms)
        self.bytes_taken += header.tensors.size
        self._signals.heard_from_edge()

    async def _while_wanted(self, edge: Member, step: Step, chunks: AsyncIterable[Bytes]) -> AsyncIterator[Bytes]:
        """An edge on a narrow link must not spend the next round on an update that has missed this one."""
        async for chunk in chunks:
            self._dispatcher.awaiting(edge, step)
            yield chunk


def _checks(job: Job) -> Collection[Check]:
    declared = frozenset[Check](settings.find_plugin("aggregator", job.spec.aggregator).load().checks)
    return declared - {Check.NORM} if pools(job.spec) else declared


def _verify(
    job: Job, path: Path, found: FileDigest, header: UpdateHeader, base_path: Path | None, checks: Collection[Check]
) -> dict[str, float]:
    update: Tensors = arrived(path, found, header.tensors)
    base = TensorFile(base_path) if base_path else None
    if base and job.spec.uploads.compressed:
        update = unpacked_difference(update, base)
    norms = check_tensors(update, base, checks)
    return norms | check_scatter(update, header.new_prototypes) if Check.SCATTER in checks else norms


# Takes in a model from elsewhere, as a finished job with that one version.


async def import_version(
    store: Store, room: DiskReservations, spec: JobSpec, version: Version, chunks: AsyncIterable[Bytes]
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
            storage.make_folder(path.parent)
            storage.publish(draft, path)
            store.history.add_version(job.id, version)
            store.history.seal(job.id, version.number, version.classifier)
            store.jobs.move_to(Step(job.id, version.number, Phase.SEALING))
            store.jobs.set_state(job, JobState.FINISHED)
        return store.jobs.get(job.id)
    finally:
        draft.unlink(missing_ok=True)
