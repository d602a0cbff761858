"""The folder that a local run writes."""

import json
import shutil
from pathlib import Path

from ops_cli.display.documents import Document
from shared import disk
from shared.errors import BadInput, ProtofedError
from shared.job.spec import JobSpec

FORMAT = 1
CLASSES_FORMAT = 1
SUMMARY, CLASSES, STATE = "summary.json", "classes.json", "state"
_RECORD = "run.json"


def interrupted_job(path: Path) -> JobSpec | None:
    """The job that a run in this folder has begun and not ended."""
    if (path / SUMMARY).exists() or not (path / _RECORD).exists():
        return None
    return JobSpec.check(disk.read_document(path / _RECORD, FORMAT, "run record").get("job"))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary = path / SUMMARY
        self._classes = path / CLASSES
        self.model = path / "model"
        self.logs = path / "logs"
        self.state = path / STATE
        self._replaced = path / "replaced-model"
        self._record = path / _RECORD
        path.mkdir(parents=True, exist_ok=True)
        self._lock = disk.try_lock(path / ".lock")
        if self._lock is None:
            raise ProtofedError(f"another run is using {path}: choose another --out")

    def begin(self, job: JobSpec, data: Path | None, *, overwrite: bool) -> bool:
        """Ready the folder, and say whether it holds this very run, interrupted. Results go only with `overwrite`."""
        record = {"job": job.model_dump(mode="json"), "data": data and str(data)}
        parts = [part for part in (self.summary, self._classes, self.model, self.logs, self.state) if part.exists()]
        if self._record.exists():
            earlier = disk.read_document(self._record, FORMAT, "run record")
            # Compared as jobs, since a later release fills in more defaults.
            same = earlier.get("data") == record["data"] and JobSpec.check(earlier.get("job")) == job
            if same and not overwrite and not self.summary.exists():
                return True
            has_results = any(self.state.glob("cloud/jobs/*/version-[1-9]*")) or self.model.exists()
            if has_results and not overwrite:
                raise BadInput(f"{self.path} holds an earlier run: choose another --out, or pass --overwrite")
        elif parts:
            raise BadInput(f"{parts[0]} exists and is not from a run: choose another --out")
        if self.model.exists():  # kept until there is a new one, as the new run may not even start
            shutil.rmtree(self._replaced, ignore_errors=True)
            self.model.rename(self._replaced)
        for part in filter(Path.exists, parts):
            shutil.rmtree(part) if part.is_dir() else part.unlink()
        disk.write_document(self._record, FORMAT, record)
        return False

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def write_classes(self, classes: Document) -> None:
        disk.write_document(self._classes, CLASSES_FORMAT, classes)

    def write_summary(self, summary: Document) -> None:
        disk.write_bytes(self.summary, f"{json.dumps(summary, ensure_ascii=False, indent=2)}\n".encode())
        if summary["state"] == "finished":
            shutil.rmtree(self._replaced, ignore_errors=True)
