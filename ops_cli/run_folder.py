"""The folder that a local run writes. `protofed report` reads it in the cloud's image, so this imports no edge code."""

import json
import shutil
from pathlib import Path
from typing import Self

from protofed import storage
from protofed.errors import BadInput, ProtofedError
from protofed.job.spec import JobSpec
from protofed.model.exported import TERMS
from protofed.wire.documents import Document

SUMMARY, CLASSES, MODEL, STATE = "summary.json", "classes.json", "model", "state"
CLASSES_FORMAT = 1
_RECORD, _RECORD_FORMAT = "run.json", 1


def read_record(path: Path) -> Document:
    """The `job` and the `data` path that the run in this folder was begun with."""
    return storage.read_document(path / _RECORD, _RECORD_FORMAT, "run record")


def recorded_job(record: Document) -> JobSpec:
    """The record's job. Compare these, not records, as a later release fills in more defaults."""
    return JobSpec.from_stored(record.get("job"))


def interrupted_job(path: Path) -> JobSpec | None:
    """The job that a run in this folder has begun and not ended."""
    if (path / SUMMARY).exists() or not (path / _RECORD).exists():
        return None
    return recorded_job(read_record(path))


def terms_of_run(model: Path) -> Path | None:
    """The file of the term lists that a run has read, while its model is still in the run's folder."""
    path = (model := model.resolve()).parent / STATE / TERMS
    return path if model.name == MODEL and path.exists() else None


class RunFolder:
    """Writes a run's folder. A `with` block creates the folder, and keeps other runs out of it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary = path / SUMMARY
        self.model = path / MODEL
        self.logs = path / "logs"
        self.state = path / STATE
        self._classes = path / CLASSES
        self._replaced_model = path / "replaced-model"

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        if (lock := storage.try_lock(self.path / ".lock")) is None:
            raise ProtofedError(f"another run is using {self.path}: choose another --out")
        self._lock = lock
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def begin(self, job: JobSpec, data: Path | None, *, overwrite: bool) -> bool:
        """Clear the folder for a new run, or return True if it holds this same run, interrupted.

        Another run's results are cleared only with `overwrite`.
        """
        record = {"job": job.model_dump(mode="json"), "data": data and str(data)}
        parts = [part for part in (self.summary, self._classes, self.model, self.logs, self.state) if part.exists()]
        if (self.path / _RECORD).exists():
            earlier = read_record(self.path)
            same = earlier.get("data") == record["data"] and recorded_job(earlier) == job
            if same and not overwrite and not self.summary.exists():
                return True
            has_results = any(self.state.glob("cloud/jobs/*/version-[1-9]*")) or self.model.exists()
            if has_results and not overwrite:
                raise BadInput(f"{self.path} holds an earlier run: choose another --out, or pass --overwrite")
        elif parts:
            raise BadInput(f"{parts[0]} exists and is not from a run: choose another --out")
        if self.model.exists():  # kept until there is a new one, as the new run may not even start
            shutil.rmtree(self._replaced_model, ignore_errors=True)
            self.model.rename(self._replaced_model)
        for part in filter(Path.exists, parts):
            shutil.rmtree(part) if part.is_dir() else part.unlink()
        storage.write_document(self.path / _RECORD, _RECORD_FORMAT, record)
        return False

    def finish(self, summary: Document, classes: Document) -> None:
        """Write what a report needs. The summary comes last, as it marks the run as ended."""
        storage.write_document(self._classes, CLASSES_FORMAT, classes)
        storage.write_bytes(self.summary, f"{json.dumps(summary, ensure_ascii=False, indent=2)}\n".encode())
        if summary["state"] == "finished":
            shutil.rmtree(self._replaced_model, ignore_errors=True)
