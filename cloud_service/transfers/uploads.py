"""Takes in updates: admitted, spooled to disk, checked, recorded, and only then acknowledged."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Collection
from pathlib import Path

from cloud_service.aggregators.seam import Check
from cloud_service.defence.checks import WEIGHTS, check_header, check_size, check_tensors
from cloud_service.defence.scatter import check_scatter
from cloud_service.rounds.dispatch import Dispatcher
from cloud_service.rounds.signals import Signals
from cloud_service.security.roster import Roster
from cloud_service.store.jobs import Job
from cloud_service.store.members import Member
from cloud_service.store.store import Store
from cloud_service.transfers.admission import Room, Slots
from cloud_service.transfers.downloads import Downloads
from cloud_service.transfers.spooling import arrived, spool
from cloud_service.versions.aggregating import pools
from shared.errors import BadInput, Damaged
from shared.job import plugins
from shared.model.differences import unpacked
from shared.model.tensor_file import FileDigest, TensorFile
from shared.model.tensors import Tensors
from shared.rounds import Step, UpdateHeader
from shared.wire.transfer import Bytes, bytes_held


class Uploads:
    def __init__(
        self, store: Store, roster: Roster, dispatcher: Dispatcher, downloads: Downloads, signals: Signals
    ) -> None:
        self.slots = Slots("uploads", each=1)
        self.room = Room(store.files)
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
    declared = frozenset[Check](plugins.find("aggregator", job.spec.aggregator).load().checks)
    return declared - {Check.NORM} if pools(job.spec) else declared


def _verify(
    job: Job, path: Path, found: FileDigest, header: UpdateHeader, base_path: Path | None, checks: Collection[Check]
) -> dict[str, float]:
    update: Tensors = arrived(path, found, header.tensors)
    base = TensorFile(base_path) if base_path else None
    if base and job.spec.uploads.compressed:
        update = unpacked(update, base)
    norms = check_tensors(update, base, checks)
    return norms | check_scatter(update, header.new_prototypes) if Check.SCATTER in checks else norms
