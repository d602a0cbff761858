"""Which version the edges serve."""

import logging
from collections.abc import Iterable, Mapping

from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from shared.errors import NotFound
from shared.model.scores import Scores, Tally
from shared.names import some
from shared.rounds import Phase

log = logging.getLogger(__name__)

_RECALLS = ("accuracy", "recall")  # by class, and by entity type


def objection(scores: Mapping[str, Scores], tolerance: float) -> str:
    """Why the gate holds a version back, or nothing. One sample is no evidence, however few a class holds out."""
    falls = []
    for edge, report in scores.items():
        now = _recalls(report.tallies)
        for label, before in _recalls(report.promoted).items():
            lost = before.hits - (now[label].hits if label in now else 0)
            if lost > max(tolerance * before.total, 1):
                change = f"from {before.hits} to {before.hits - lost} of {before.total}"
                falls.append((-lost / before.total, f"{label!r} at {edge} {change}"))
    return f"recall falls: {some([text for _, text in sorted(falls)])}" if falls else ""


def _recalls(tallies: Iterable[Tally]) -> dict[str, Tally]:
    return {tally.label: tally for tally in tallies if tally.label and tally.metric in _RECALLS}


def judge(store: Store, job: Job) -> None:
    """Promote the version whose round is ending, or hold it back, as the job's mode says."""
    promotion, number = job.spec.promotion, job.step.round
    if promotion.mode == "gated":
        scored = job.step.phase is Phase.SCORING
        scores = {answer.edge: answer.content for answer in store.answers.scores(job.step)} if scored else {}
        if reason := objection(scores, promotion.tolerance) if scores else "no edge has scored it":
            store.history.hold_back(job.id, number, reason)
            log.log(
                logging.WARNING if scored else logging.INFO, "%s: version %d is held back: %s", job.name, number, reason
            )
            return
    if promotion.mode != "manual" and not job.pinned:
        store.jobs.promote(job, number, pinned=False)


def pin(store: Store, job: Job, number: int) -> None:
    """Serve this version, or with 0 none, whatever comes after it."""
    if number and not store.history.model_sha256(job.id, number):
        raise NotFound(f"the job {job.name!r} has no sealed version {number}: `model list` shows them")
    store.jobs.promote(job, number, pinned=True)
    log.info("%s: pinned to %s", job.name, f"version {number}" if number else "no version")


def follow_mode(store: Store, job: Job) -> None:
    """Lift any pin, and serve the newest version that the job's mode allows."""
    mode, under_way = job.spec.promotion.mode, job.step.round if job.step.phase is Phase.SCORING else None
    allowed = [
        version.number
        for version in store.history.sealed_versions(job.id)
        if mode == "automatic"
        or (mode == "gated" and not version.held_back and (job.ended or version.number != under_way))
    ]
    # The gate never takes back a later version that an operator has accepted.
    store.jobs.promote(job, max([job.promoted, *allowed]), pinned=False)
