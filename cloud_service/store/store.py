"""The cloud's state folder: where its files lie, how it is opened, and what a backup holds."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from cloud_service.store import database
from cloud_service.store.answers import Answers, Attendance
from cloud_service.store.history import History
from cloud_service.store.jobs import Job, Jobs, Standing
from cloud_service.store.members import Audit, Members
from protofed import storage
from protofed.errors import BadInput
from protofed.model.tensor_file import FileDigest, Integrity, write_tensors
from protofed.model.tensors import Tensors
from protofed.rounds import Step

DATABASE = "cloud.db"
BACKUP_LOCK = "backup.lock"
"""While a backup holds this lock, no file is deleted."""

_VERSION = "version-{}.safetensors"
# Updates are left out: a restored cloud asks the edges for them again.
_BACKED_UP = ("*.pem", "*.key", "*.profile", "jobs/*/version-*", "jobs/*/aggregator-*")


class JobFiles:
    """The jobs' tensor files. Each is on disk before its record, so a crash leaves spare files but no missing ones."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.integrity = Integrity()

    def version(self, job_id: str, number: int) -> Path:
        return self._root / job_id / _VERSION.format(number)

    def aggregator_state(self, job_id: str, number: int) -> Path:
        """The state that was committed with version `number`."""
        return self._root / job_id / f"aggregator-{number}.safetensors"

    def update(self, step: Step, edge_id: int, digest: FileDigest) -> Path:
        """The upload's file, partial until an answer records it."""
        return self._root / step.job_id / f"update-{step.round}-{edge_id}-{digest.sha256}"

    def begin_update(self, step: Step, edge_id: int, digest: FileDigest) -> Path:
        """As `update`, and deletes the edge's other attempts at this round."""
        path = self.update(step, edge_id, digest)
        for name in _names(storage.make_folder(path.parent), f"update-{step.round}-{edge_id}-"):
            if name != path.name:
                path.with_name(name).unlink()
        return path

    def arriving(self) -> Path:
        """A new name for a file that belongs to no job yet."""
        return storage.make_folder(self._root) / f"arriving-{uuid.uuid4().hex}"

    def delete_orphans(self, job_ids: Collection[str]) -> None:
        """Delete the files of no job, which an import or a deletion that was cut short has left."""
        for path in self._root.glob("arriving-*"):
            path.unlink()
        for folder in self._root.glob("[0-9a-f]" * 32):
            if folder.name not in job_ids:
                shutil.rmtree(folder)

    def delete(self, job_id: str) -> None:
        shutil.rmtree(self._root / job_id, ignore_errors=True)  # what is left goes at the next start

    @property
    def free_bytes(self) -> int:
        return shutil.disk_usage(self._root.parent).free

    def write(self, path: Path, tensors: Tensors) -> FileDigest:
        draft = path.with_name(f"draft-{path.name}")
        try:
            digest = write_tensors(draft, tensors)
            storage.publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)  # on a full disk, it would keep the records from being written too
        self.integrity.trust(path, digest)
        return digest

    def spare(self, job: Job, versions: Iterable[int], others: Iterable[Path]) -> list[Path]:
        """The job's files but for those that are named here, and the uploads of the step that is open."""
        folder = self._root / job.id
        names = set(_names(folder, "draft-", "update-", "aggregator-", "version-"))
        if job.step.takes_update and not job.ended:
            names.difference_update(_names(folder, f"update-{job.step.round}-"))
        names.difference_update(map(_VERSION.format, versions), (path.name for path in others))
        return [folder / name for name in names]


def _names(folder: Path, *prefixes: str) -> list[str]:
    """The names with these prefixes. Far quicker than a glob, in a folder with a file for each round and edge."""
    return [name for name in os.listdir(folder) if name.startswith(prefixes)] if folder.is_dir() else []  # noqa: PTH208


class Store:
    """The state folder, opened.

    Use the records from one thread only. With nothing awaited in between, a check and a write are then atomic.
    """

    def __init__(self, folder: Path) -> None:
        path = folder / DATABASE
        if not (path.exists() and path.stat().st_size) and any(folder.glob("jobs/*/version-*")):
            # With new records, every version would be deleted as an orphan.
            raise BadInput(f"{path} is missing or empty, though {folder} holds models: restore a backup")
        self.folder = folder
        self._connection = database.connect(path)
        self.members = Members(self._connection)
        self.jobs = Jobs(self._connection)
        self.standing = Standing(self._connection)
        self.answers = Answers(self._connection)
        self.attendance = Attendance(self._connection)
        self.audit = Audit(self._connection)
        self.history = History(self._connection)
        self.files = JobFiles(folder / "jobs")

    def transaction(self) -> AbstractContextManager[None]:
        return database.transaction(self._connection)

    def erasing(self) -> AbstractContextManager[None]:
        return database.erasing(self._connection)

    def is_being_backed_up(self) -> bool:
        return storage.is_locked(self.folder / BACKUP_LOCK)

    def close(self) -> None:
        self._connection.close()


def backup_files(state: Path) -> Iterator[storage.BackupFile]:
    """The files of a backup, which can be taken while the cloud runs.

    The records come first. A file is written before its record, and kept while one names it, so none is missing.
    """
    if not (state / DATABASE).exists():
        raise BadInput(f"{state} is not a cloud's state folder")
    with storage.lock(state / BACKUP_LOCK, f"another backup of {state} is under way"):
        with storage.database_snapshot(state / DATABASE) as records:
            yield DATABASE, records
        for path in sorted(path for pattern in _BACKED_UP for path in state.glob(pattern)):
            try:
                file = path.open("rb")
            except FileNotFoundError:
                if path.is_symlink():
                    raise
                continue  # a spare file, deleted by a sweep that began before the lock was taken
            with file:
                yield str(path.relative_to(state)), file
