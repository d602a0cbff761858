"""Takes in updates: spooled to disk, checked, recorded, and only then acknowledged."""

import asyncio
from collections.abc import AsyncIterable, Collection
from pathlib import Path

from cloud_service.aggregators.seam import Check
from cloud_service.defence.checks import check_header, check_tensors
from cloud_service.rounds.dispatch import Dispatcher
from cloud_service.rounds.signals import Signals
from cloud_service.security.roster import Roster
from cloud_service.store.members import Member
from cloud_service.store.store import Store
from shared import disk
from shared.errors import BadInput, Busy, Damaged
from shared.job import plugins
from shared.model.tensor_file import FileDigest, TensorFile
from shared.rounds import Step, UpdateHeader
from shared.wire.transfer import bytes_held


class Uploads:
    def __init__(self, store: Store, roster: Roster, dispatcher: Dispatcher, signals: Signals) -> None:
        self._store = store
        self._roster = roster
        self._dispatcher = dispatcher
        self._signals = signals
        self._uploading: set[int] = set()

    def locate(self, edge: Member, step: Step, digest: FileDigest) -> int | None:
        """The offset to resume from, or None if the edge's update is recorded."""
        if self._store.answers.has(step, edge.id):
            return None
        self._dispatcher.awaiting(edge, step)
        return bytes_held(self._store.files.update(step, edge.id, digest))

    async def receive(
        self, edge: Member, step: Step, header: UpdateHeader, offset: int, chunks: AsyncIterable[bytes]
    ) -> None:
        if not step.takes_update:
            raise BadInput(f"a {step.phase} step takes no update")
        if self._store.answers.has(step, edge.id):
            return  # the first recorded update wins
        if edge.id in self._uploading:
            raise Busy(f"an earlier upload from {edge.name} is still open")
        self._uploading.add(edge.id)
        try:
            await self._receive(edge, step, header, offset, chunks)
        except BadInput as error:
            raise BadInput(f"the update from {edge.name} is refused: {error}") from None
        except FileNotFoundError:
            self._dispatcher.awaiting(edge, step)  # the usual cause: the step closed, and its files were swept
            raise
        finally:
            self._uploading.remove(edge.id)

    async def _receive(
        self, edge: Member, step: Step, header: UpdateHeader, offset: int, chunks: AsyncIterable[bytes]
    ) -> None:
        job = self._dispatcher.awaiting(edge, step)
        base = self._store.history.version(job.id, step.version)
        check_header(header, base)
        path = self._store.files.begin_update(step, edge.id, header.tensors)
        await spool(path, offset, header.tensors.size, chunks)

        base_path = self._store.files.version(job.id, base.number) if base else None
        checks = plugins.find("aggregator", job.spec.aggregator).load().checks
        try:
            await asyncio.to_thread(verify, path, header.tensors, base_path, checks)
        except (BadInput, Damaged):
            path.unlink()
            raise

        self._roster.in_session(edge, edge.session)
        self._dispatcher.awaiting(edge, step)
        with self._store.transaction():
            self._store.answers.add_update(step, edge.id, header)
            self._store.standing.clear_problem(job, edge.id)
        self._signals.heard_from_edge()


async def spool(path: Path, offset: int, size: int, chunks: AsyncIterable[bytes]) -> None:
    if offset > bytes_held(path):
        raise Damaged(f"the upload resumes at byte {offset}, but only {bytes_held(path)} have arrived")
    with path.open("ab") as file:
        file.truncate(offset)
        async for chunk in chunks:
            offset += len(chunk)
            if offset > size:
                raise BadInput(f"it is longer than the {size} bytes that its header states")
            await asyncio.to_thread(file.write, chunk)
    if offset < size:
        raise Damaged(f"the upload ended after {offset} of {size} bytes")


def verify(path: Path, digest: FileDigest, base_path: Path | None, checks: Collection[Check]) -> None:
    if FileDigest.of(path) != digest:
        raise Damaged("the upload does not match its SHA-256")
    check_tensors(TensorFile(path), TensorFile(base_path) if base_path else None, checks)
    disk.sync(path)
    disk.sync(path.parent)
