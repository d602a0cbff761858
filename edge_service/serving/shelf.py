"""The promoted model of each job, kept so that an edge answers after a restart with the cloud down."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from edge_service.hardware import Host
from edge_service.serving.choosing import Kind, choose
from edge_service.serving.records import Record, shelf_folder
from edge_service.serving.review import ReviewFolder
from edge_service.serving.served_job import ServedJob
from shared import disk
from shared.job.spec import JobSpec
from shared.model.integrity import Integrity
from shared.model.version import Version
from shared.names import check_name

log = logging.getLogger(__name__)


class Shelf:
    """Any thread may read it at any time. A job is stocked, revised or dropped by one thread at a time."""

    def __init__(self, state: Path, host: Host, integrity: Integrity | None = None) -> None:
        self._state = state
        self._open = partial(ServedJob, host=host, integrity=integrity or Integrity())
        self._folder = disk.make_folder(shelf_folder(state))
        self._lock = threading.Lock()
        self._jobs = {folder.name: self._open(folder) for folder in self._folder.glob("*/")}
        self._reviews: dict[str, ReviewFolder] = {}
        for record in self.records():
            self.review(record.job).trim(record.spec.unknown.review_size)

    def job_ids(self) -> list[str]:
        """Of all jobs that take up room here, even with a first version that has not arrived."""
        with self._lock:
            return sorted(self._jobs)

    def holds(self, job_id: str) -> str:
        """The served version's `model_sha256`. Empty if there is none, or if its files are damaged."""
        served = self._jobs.get(job_id)
        return served.holds() if served else ""

    def served(self, job_id: str) -> ServedJob | None:
        return self._jobs.get(job_id)

    def rename(self, job_id: str, new_id: str) -> None:
        """The job's model goes on answering, as that of the job which has taken its place."""
        with self._lock:
            if job_id in self._jobs and new_id not in self._jobs:
                self._jobs[job_id].move(self._folder / check_name(new_id))
                self._jobs[new_id] = self._jobs.pop(job_id)

    def serves(self, job_id: str, number: int, model_sha256: str) -> bool:
        """A round that changes nothing gives the same hash another number."""
        record = served.record if (served := self._jobs.get(job_id)) else None
        return record is not None and (record.version, self.holds(job_id)) == (number, model_sha256)

    def stock(self, job_id: str, job: JobSpec, version: Version, fetch: Callable[[Path], None], *, ended: bool) -> None:
        """Serve this version from now on. The one before answers until then, and stays if anything here raises."""
        with self._lock:
            if job_id not in self._jobs:
                self._jobs[job_id] = self._open(self._folder / check_name(job_id))
            served = self._jobs[job_id]
        self.revise(job_id, job, ended=ended)
        if self.serves(job_id, version.number, version.model_sha256):
            return
        served.stock(job, version, fetch, ended=ended)
        log.info("%s: serving version %d", job.name, version.number)

    def revise(self, job_id: str, job: JobSpec, *, ended: bool) -> None:
        if (served := self._jobs.get(job_id)) and (before := served.record):
            served.revise(job, ended=ended)
            if job.unknown.review_size < before.spec.unknown.review_size:
                self.review(job.name).trim(job.unknown.review_size)

    def end(self, job_id: str) -> None:
        """Its model still answers, unless that of a job which goes on can."""
        if (served := self._jobs.get(job_id)) and (record := served.record):
            served.revise(record.spec, ended=True)

    def drop(self, job_id: str) -> None:
        """The review folder stays: its files are the plant's."""
        with self._lock:
            served = self._jobs.pop(job_id, None)
        if served:
            served.drop()

    def warm(self) -> None:
        """Load the models of unended jobs, so that their first request is quick. Cheap once it is done."""
        for _, served in self._stocked():
            served.warm()

    def records(self) -> list[Record]:
        return sorted((record for record, _ in self._stocked()), key=lambda record: record.job)

    def find(self, job: str, kinds: Sequence[Kind], likely: Collection[Kind] = ()) -> tuple[Record, ServedJob]:
        stocked = self._stocked()
        chosen = choose([record for record, _ in stocked], job, kinds, likely)
        return next((record, served) for record, served in stocked if record is chosen)

    def review(self, job: str) -> ReviewFolder:
        with self._lock:
            return self._reviews.setdefault(job, ReviewFolder(self._state, job))

    def _stocked(self) -> list[tuple[Record, ServedJob]]:
        with self._lock:
            return [(record, served) for served in self._jobs.values() if (record := served.record)]
