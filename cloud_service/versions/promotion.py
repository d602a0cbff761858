"""Which version the edges serve."""

import logging
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from cloud_service.store.jobs import Job
from cloud_service.store.store import Store
from cloud_service.versions import gate
from shared.errors import NotFound
from shared.job.class_names import ClassNames
from shared.model.prototypes import merge
from shared.model.scatter import Scatter
from shared.model.tensor_file import TensorFile
from shared.model.tensors import whole
from shared.rounds import Phase

log = logging.getLogger(__name__)

UNSCORED = "no edge has scored it"


def is_gated(job: Job) -> bool:
    """A standing job under manual promotion is judged too, so that a later change of its mode serves nothing unseen."""
    return job.spec.promotion.mode == "gated" or (job.spec.promotion.mode == "manual" and job.spec.standing)


def judge(store: Store, job: Job) -> None:
    """Promote the version whose round is ending, or hold it back, as the job's mode says."""
    number, requested = job.step.round, store.history.is_requested(job.id, job.step.round)
    notes = gate.Notes.from_json(store.jobs.gate_notes(job))
    excused = (requested and _may_lose(store, job)) or bool(notes.excused)
    if not is_gated(job) or job.passed == number:
        store.jobs.set_gate_notes(job, "{}")
    elif reason := _objection(store, job, notes, requested=requested):
        store.history.hold_back(job.id, number, reason)
        level = logging.WARNING if job.step.phase is Phase.SCORING else logging.INFO
        log.log(level, "%s: version %d is held back: %s", job.name, number, reason)
        return
    store.jobs.let_pass(job, number, accepted=excused)
    if job.spec.promotion.mode != "manual" and not job.pinned:
        store.jobs.promote(job, number, pinned=False)


def _may_lose(store: Store, job: Job) -> bool:
    """Whether a class has come or changed with this version. If none has, no other class can have lost by it."""
    before, after = (store.history.version(job.id, number) for number in (job.step.round - 1, job.step.round))
    counts = {name: p.samples for name, p in ((before and before.classifier) or {}).items()}
    return any(counts.get(name) != p.samples for name, p in ((after and after.classifier) or {}).items())


def _objection(store: Store, job: Job, notes: gate.Notes, *, requested: bool) -> str:
    shares, follows_passed = store.jobs.shares(job), job.passed == job.step.round - 1
    scored = job.step.phase is Phase.SCORING and any(share.answered for share in shares)
    if not scored and not requested:
        store.jobs.set_gate_notes(job, notes.unscored().to_json())
        return UNSCORED
    judged = {
        tally.label for answer in store.answers.scores(job.step) for tally in answer.content.promoted if tally.hits
    }
    notes = gate.judge(
        notes,
        ((answer.edge, answer.content) for answer in store.answers.scores(job.step)),
        _own_findings(store, job, judged) if job.spec.standing else {},
        job.spec.promotion.tolerance,
        members={share.edge for share in shares if share.edge},
        requested=requested,
        follows_passed=follows_passed,
    )
    store.jobs.set_gate_notes(job, notes.to_json())
    return notes.objection


def _own_findings(store: Store, job: Job, judged: Collection[str]) -> gate.Findings:
    """What the cloud can tell alone: classes that are gone and, from totals, what absent plants would lose."""
    passed, version = (store.history.version(job.id, number) for number in (job.passed, job.step.round))
    if not (passed and passed.classifier and version):
        return {}
    after = version.classifier or {}
    names = ClassNames(job.spec.classes, after)
    findings = gate.lost_classes(passed.classifier, after, names, store.standing.emptied(job, job.passed))
    before = merge([passed.classifier], names)
    unjudged = (before.keys() & after.keys()) - set(map(names, judged))
    path = store.files.version(job.id, passed.number)
    if unjudged and job.spec.aggregator.name == "totals" and store.files.integrity.holds(path, passed.tensors):
        tensors = TensorFile(path)
        scatter = Scatter.of(whole(tensors, "scatter"), whole(tensors, "samples"))
        with suppress(np.linalg.LinAlgError):  # no edge could use that version either
            findings |= gate.likely_falls(before, after, scatter, unjudged, job.spec.promotion.tolerance)
    return findings


def held_back(store: Store, job: Job) -> tuple[int, str]:
    """The newest version that the gate has judged, and why it is not served. No reason if it has been let through."""
    number, reason = store.history.last_verdict(job.id)
    return number, reason if number > job.passed else ""


def pin(store: Store, job: Job, number: int) -> None:
    """Serve this version, or with 0 none, whatever comes after it. Later versions are measured against a newer one."""
    if number and not store.history.model_sha256(job.id, number):
        raise NotFound(f"the job {job.name!r} has no sealed version {number}: `model list` shows them")
    with store.transaction():
        store.jobs.promote(job, number, pinned=True)
        store.jobs.count_choice(job)
        if number > job.passed:
            store.jobs.let_pass(job, number, accepted=True)
            store.jobs.set_gate_notes(job, "{}")
    log.info("%s: pinned to %s", job.name, f"version {number}" if number else "no version")


def follow_mode(store: Store, job: Job) -> None:
    """Lift any pin, and serve the newest version that the job's mode allows. That is never one which is held back."""
    with store.transaction():
        store.jobs.promote(job, job.promoted if job.spec.promotion.mode == "manual" else job.passed, pinned=False)
        if job.pinned:
            store.jobs.count_choice(job)


def default_version(store: Store, job: Job) -> int | None:
    """The one to export or to start from: what a standing job serves, and the latest of any other job."""
    if job.spec.standing and not job.over:
        return job.promoted or job.passed or None
    return next((version.number for version in store.history.sealed_versions(job.id, last=1)), None)
