"""Erases a job from an edge's state folder. It needs neither torch nor the cloud."""

import shutil
from contextlib import suppress
from pathlib import Path

from edge_service.serving.review import ReviewFolder
from edge_service.serving.status import served_folder, served_models
from edge_service.tasks.membership import FORMAT, Membership
from protofed import storage
from protofed.errors import BadInput, NotFound, suggestion

_ERASING = "erasing"
# An edge whose state is simply missing sits the job out. These empty files say that it is gone on purpose.
_AFRESH, _EVERY_JOB = "afresh", "all"


def erase_learnt(state: Path, job_id: str) -> None:
    """Delete the job's ledger, samples and totals. A crash leaves all of them or none."""
    if (folder := state / "jobs" / job_id).exists():
        allow_fresh_start(state, job_id)
        finish_erasing(state)
        storage.publish(folder, state / _ERASING)
        finish_erasing(state)


def finish_erasing(state: Path) -> None:
    shutil.rmtree(state / _ERASING, ignore_errors=True)


def allow_fresh_start(state: Path, job_id: str = _EVERY_JOB) -> None:
    (storage.make_folder(state / _AFRESH) / job_id).touch()


def may_start_afresh(state: Path, job_id: str) -> bool:
    return any((state / _AFRESH / name).exists() for name in (job_id, _EVERY_JOB))


def job_names(state: Path) -> dict[str, str]:
    """By id, of the jobs that the edge holds anything of. One whose name is not on record goes by its id."""
    names = {folder.name: folder.name for folder in state.glob("jobs/*/")}
    for folder in state.glob("jobs/*/"):
        with suppress(BadInput):
            if membership := Membership.read(folder):
                names[folder.name] = membership.job.name
            else:
                names[folder.name] = _pins(folder).get("name", folder.name)
    return names | {model.job_id: model.job for model in served_models(state)}


def _pins(folder: Path) -> dict[str, str]:
    return storage.read_document(folder / "job.json", FORMAT, "edge state")


def find_job(state: Path, name: str) -> list[str]:
    """The ids under that name. There are several if the edge has changed clouds."""
    names = job_names(state)
    ids = [job_id for job_id in names if name in (job_id, names[job_id])]
    if not ids and name not in (folder.name for folder in state.glob("review/*/")):
        raise NotFound(f"the edge in {state} has no job named {name[:80]!r}; {suggestion(name, names.values())}")
    return ids


def forget_job(state: Path, name: str) -> None:
    """Erase what the edge has learnt, its copy of the model, and the inputs that it kept for review. Own the folder."""
    ids, names = find_job(state, name), job_names(state)
    for job_id in ids:
        erase_learnt(state, job_id)
        shutil.rmtree(served_folder(state) / job_id, ignore_errors=True)
    review = ReviewFolder(state, names.get(name, name))
    review.trim(0)
    with suppress(OSError):  # what else it holds is the plant's own
        review.path.rmdir()
