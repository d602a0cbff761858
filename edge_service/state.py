"""An edge's state folder: its credential and its jobs, and how to erase a job or back the folder up.

    edge.json, edge.profile    the folder's format, and the edge's credential
    jobs/ID/                   a job's stages, its inbox's ledger, its lessons, its vocabulary, and standing.json
    served/ID/                 the job's model in the model cache, and an ended scenario's vocabulary
    afresh/ID                  an empty file, which says that the job's state is gone on purpose
    rules.yaml                 the plant's own rules
    private-data/NAME          an empty file, which says that a private job has read that data set, or @NAME's lessons

Nothing here needs torch or the cloud, so `edge status`, `edge forget` and `edge backup` start quickly.
"""

import itertools
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edge_service.serving.review import QUEUES, ReviewQueue
from edge_service.serving.status import served_folder, served_models
from edge_service.tasks.ledger import FILE_NAME as LEDGER
from edge_service.tasks.lessons import Lessons
from protofed import limits, storage
from protofed.errors import BadInput, NotFound, ProtofedError, suggestion
from protofed.job.spec import JobSpec
from protofed.model.exported import TERMS
from protofed.model.tensor_file import Integrity
from protofed.names import printable
from protofed.wire.credentials import Profile, new_token, same_service

log = logging.getLogger(__name__)

FORMAT = 2
"""Of all the edge's state. Format 1 has totals as floats, and lacks the fields of `Membership` that have defaults."""
MARKER = "edge.json"
PINS = "job.json"
_MEMBERSHIP = "standing.json"
_ERASING = "erasing"
_AFRESH, _EVERY_JOB = "afresh", "all"

# A backup leaves out the plant's own folders, and whatever the edge can fetch or work out again.
_BACKED_UP = (
    MARKER,
    "*.profile",
    "tls/ca.key",  # and no other key that a plant may keep there
    "tls/ca.pem",
    "rules.yaml",
    "private-data/*",
    "jobs/*/*.json",
    "jobs/*/baseline-*.safetensors",
    "jobs/*/round-[0-9c]*/stage.json",  # a numbered stage or a carried one, and not a draft
    "jobs/*/round-[0-9c]*/state.safetensors",
    "served/*/served.json",
    f"served/*/{TERMS}",
    "served/*/version-*/*",
)
_BACKUP_ATTEMPTS, _BACKUP_PAUSE_SECONDS = 50, 0.1


def read_document(path: Path) -> dict[str, Any]:
    """Read one of the folder's JSON files. Raises BadInput if it is missing, damaged or of a later format."""
    return storage.read_document(path, FORMAT, "edge state")


@contextmanager
def first_free_site(pool: Path) -> Iterator[Path]:
    """Hold the first `site-N` folder that no other edge holds. Replicas have no other way to tell themselves apart."""
    for number in itertools.count(1):
        folder = storage.make_folder(pool / f"site-{number}")
        if claim := storage.try_lock(folder / "claim"):
            with claim:
                yield folder
            return


class EdgeStore:
    """The state folder, opened by the edge that runs in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.profile_path = folder / "edge.profile"
        self.integrity = Integrity()
        self._jobs = folder / "jobs"
        if (folder / MARKER).exists():
            read_document(folder / MARKER)
        else:
            storage.write_document(folder / MARKER, FORMAT, {})
        _finish_erasing(folder)

    def credential(self, invite: Profile | None) -> Profile:
        """Load the edge's credential, or make and save one before any cloud hears of it.

        An invite from the edge's own cloud brings the address and the trusted CAs up to date.
        """
        stored = Profile.read(self.profile_path) if self.profile_path.exists() else None
        if invite is None:
            if stored is None:
                raise BadInput("this edge has not enrolled: pass --invite, with what `protofed invite NAME` prints")
            return stored
        new_cas = stored and stored.ca_certificate != invite.ca_certificate
        if stored and new_cas and not same_service(stored.ca_certificate, invite.ca_certificate):
            raise BadInput(f"the invite is from another cloud than this edge's: to join it, delete {self.profile_path}")
        profile = replace(invite, token=stored.token if stored else new_token())
        if profile != stored:  # an edge must start on a full disk too
            profile.write(self.profile_path)
        if new_cas:
            log.info("now trusting the CAs in the invite")
        return profile

    def job_ids(self) -> list[str]:
        return [folder.name for folder in self._jobs.glob("*/")]

    def job_folder(self, job_id: str) -> Path:
        """Where the job's state is, or belongs."""
        return self._jobs / job_id

    def delete_job(self, job_id: str) -> None:
        """Delete an ended job's state, which holds the plant's samples. A served model keeps its vocabulary."""
        if job_id in self.job_ids():
            if (served := served_folder(self.folder) / job_id).exists() and (self._jobs / job_id / TERMS).exists():
                storage.publish(self._jobs / job_id / TERMS, served / TERMS)
            shutil.rmtree(self._jobs / job_id)

    def rename_job(self, job_id: str, new_id: str) -> None:
        storage.publish(self._jobs / job_id, self._jobs / new_id)


@dataclass(frozen=True)
class Membership:
    """An edge's record of a standing job, with which it watches the inbox even if it starts while the cloud is down."""

    job: JobSpec
    folder: Path
    """The inbox."""
    problem: str = ""
    """Why the edge sits the job's rounds out."""
    frozen_sha256: str = ""
    encoder_commit: str = ""
    """These two say what the job's version 0 was built on."""
    cancelled_at: float | None = None
    """When the edge heard that the job was cancelled."""
    choices: int = 0
    """The cloud's count of the operators' choices of a version, as far as the edge has followed them."""
    objections: tuple[str, ...] = ()
    """The classes for whose sake the edge keeps its version, and does not take the promoted one."""

    @property
    def erased_at(self) -> float | None:
        """When the edge erases what it has learnt in a cancelled job."""
        return None if self.cancelled_at is None else self.cancelled_at + limits.CANCELLED_DAYS * 86400

    def write(self, job_folder: Path) -> None:
        texts = {"folder": printable(str(self.folder)), "problem": printable(self.problem)}
        fields = {**vars(self), "job": self.job.model_dump(mode="json"), **texts}
        storage.write_document(job_folder / _MEMBERSHIP, FORMAT, fields)

    @classmethod
    def read(cls, job_folder: Path) -> "Membership | None":
        """None unless the folder is a standing job's. Raises BadInput if the record is damaged."""
        path = job_folder / _MEMBERSHIP
        if not path.exists():
            return None
        fields = read_document(path)
        job, folder = JobSpec.from_stored(fields.pop("job", None)), Path(fields.pop("folder", ""))
        try:
            return cls(job, folder, **{**fields, "objections": tuple(fields.get("objections", ()))})
        except TypeError:
            raise BadInput(f"{path} is damaged") from None


def memberships(state: Path) -> dict[Path, Membership]:
    """The record of each standing job, by its folder. A damaged one is left out, as the edge writes it anew."""
    records = {}
    for folder in state.glob("jobs/*/"):
        with suppress(BadInput):
            if record := Membership.read(folder):
                records[folder] = record
    return records


def job_names(state: Path) -> dict[str, str]:
    """The names, by id, of the jobs that the edge holds anything of. One with no name on record goes by its id."""
    names = {}
    for folder in state.glob("jobs/*/"):
        names[folder.name] = folder.name
        with suppress(BadInput):
            membership = Membership.read(folder)
            names[folder.name] = membership.job.name if membership else _pinned_name(folder)
    return names | {model.job_id: model.job for model in served_models(state)}


def _pinned_name(job_folder: Path) -> str:
    return str(read_document(job_folder / PINS).get("name", job_folder.name))


def find_job(state: Path, name: str) -> list[str]:
    """The ids under that name. There are several if the edge has changed clouds."""
    names = job_names(state)
    ids = [job_id for job_id in names if name in (job_id, names[job_id])]
    if not ids and name not in (folder.name for part in ("review", QUEUES) for folder in state.glob(f"{part}/*/")):
        raise NotFound(f"the edge in {state} has no job named {name[:80]!r}; {suggestion(name, names.values())}")
    return ids


def forget_job(state: Path, name: str) -> None:
    """Erase what the edge has learnt, its copy of the model, and the inputs that it kept for review.

    The caller must hold the folder's lock.
    """
    ids, names = find_job(state, name), job_names(state)
    for job_id in ids:
        erase_learnt(state, job_id)
        shutil.rmtree(served_folder(state) / job_id, ignore_errors=True)
    ReviewQueue(state, names.get(name, name)).erase()


def erase_learnt(state: Path, job_id: str) -> None:
    """Delete the job's ledger, lessons, samples and totals. A crash leaves all of them or none."""
    if (folder := state / "jobs" / job_id).exists():
        allow_fresh_start(state, job_id)
        _finish_erasing(state)
        storage.publish(folder, state / _ERASING)
        _finish_erasing(state)


def _finish_erasing(state: Path) -> None:
    shutil.rmtree(state / _ERASING, ignore_errors=True)


def allow_fresh_start(state: Path, job_id: str = _EVERY_JOB) -> None:
    """Note that a job's state is gone on purpose. Without this note, an edge that lacks it sits the job out."""
    (storage.make_folder(state / _AFRESH) / job_id).touch()


def may_start_afresh(state: Path, job_id: str) -> bool:
    return any((state / _AFRESH / name).exists() for name in (job_id, _EVERY_JOB))


def backup_files(state: Path) -> Iterator[storage.BackupFile]:
    """The files of a backup: the state as a crash would have left it at one moment. The edge may be running."""
    if not (state / MARKER).exists():
        raise BadInput(f"{state} is not an edge's state folder; a replica's is STATE/site-N")
    for _ in range(_BACKUP_ATTEMPTS):
        with ExitStack() as stack:
            if files := _open_at_one_moment(state, stack):
                yield from files
                break
        time.sleep(_BACKUP_PAUSE_SECONDS)
    else:
        raise ProtofedError(f"{state} changes too quickly for a backup: pause its jobs, or stop the edge")
    for folder in sorted(state.glob("jobs/*/")):  # these may be newer than the ledger, which then takes them in
        yield from Lessons(folder).backup_files(state)


def _open_at_one_moment(state: Path, stack: ExitStack) -> list[storage.BackupFile] | None:
    """Open every file, as an open file outlasts its deletion. None if any has changed meanwhile."""
    with suppress(FileNotFoundError):
        before = _listing(state)
        files = {path: stack.enter_context(path.open("rb")) for path in before}
        copies = {path: stack.enter_context(storage.database_snapshot(path)) for path in state.glob(f"jobs/*/{LEDGER}")}
        if _listing(state) == before:
            return [(str(path.relative_to(state)), file) for path, file in (files | copies).items()]
    return None


def _listing(state: Path) -> dict[Path, tuple[int, int]]:
    paths = sorted(path for pattern in _BACKED_UP for path in state.glob(pattern) if not path.name.startswith("."))
    return {path: ((status := path.stat()).st_ino, status.st_mtime_ns) for path in paths}
