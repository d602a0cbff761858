"""Where a job's tensor files lie."""

import uuid
from pathlib import Path

from cloud_service.store.jobs import Job
from shared import disk
from shared.model.tensor_file import FileDigest, write_tensors
from shared.model.tensors import Tensors
from shared.rounds import Step


class JobFiles:
    """A file is on disk before the record that names it, so a crash can leave spare files but no missing ones."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def version(self, job_id: str, number: int) -> Path:
        return self._root / job_id / f"version-{number}.safetensors"

    def aggregator_state(self, job_id: str, number: int) -> Path:
        """The state that was committed with version `number`."""
        return self._root / job_id / f"aggregator-{number}.safetensors"

    def update(self, step: Step, edge_id: int, digest: FileDigest) -> Path:
        """The upload's file, partial until an answer records it."""
        return self._root / step.job_id / f"update-{step.round}-{edge_id}-{digest.sha256}"

    def begin_update(self, step: Step, edge_id: int, digest: FileDigest) -> Path:
        """As `update`, and deletes the edge's other attempts at this round."""
        path = self.update(step, edge_id, digest)
        for attempt in disk.make_folder(path.parent).glob(f"update-{step.round}-{edge_id}-*"):
            if attempt != path:
                attempt.unlink()
        return path

    def arriving(self) -> Path:
        """A new name for a file that belongs to no job yet."""
        return disk.make_folder(self._root) / f"arriving-{uuid.uuid4().hex}"

    def sweep_arrivals(self) -> None:
        for path in self._root.glob("arriving-*"):
            path.unlink()

    def write(self, path: Path, tensors: Tensors) -> FileDigest:
        draft = path.with_name(f"draft-{path.name}")
        digest = write_tensors(draft, tensors)
        disk.publish(draft, path)
        return digest

    def sweep(self, job: Job) -> None:
        """Delete what no record names, and what no further step can need."""
        step, folder = job.step, self._root / job.id
        newest = -1 if step.version is None else step.version
        spare = {*folder.glob("draft-*"), *folder.glob("update-*"), *folder.glob("aggregator-*")}
        spare.add(self.version(job.id, newest + 1))
        if not job.ended:
            spare.discard(self.aggregator_state(job.id, newest))
            if step.takes_update:
                spare.difference_update(folder.glob(f"update-{step.round}-*"))
        for path in spare:
            path.unlink(missing_ok=True)
