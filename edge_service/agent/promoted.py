"""Keeps the edge's model cache in step with the versions that the cloud has promoted.

The gate is at the cloud, but it cannot hear an edge that is away, and a restored cloud has forgotten what it promoted.
So in a standing job the edge keeps its version if the promoted one would lose a class, until an operator decides.
"""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from edge_service.agent.cloud_client import CloudClient
from edge_service.agent.standing import StandingJob
from edge_service.serving.model_cache import ModelCache, ServedJob
from edge_service.state import EdgeStore, StateLost
from protofed.errors import WrongState
from protofed.job.policies import ClassNames
from protofed.model.version import Version
from protofed.rounds import Assignment, JobMembership


class Follower:
    def __init__(self, model_cache: ModelCache, link: CloudClient, store: EdgeStore) -> None:
        self._model_cache = model_cache
        self._link = link
        self._store = store
        self._last: Assignment | None = None
        self._scored: dict[str, tuple[str, str]] = {}
        self._refused: dict[str, JobMembership] = {}

    def note(self, assignment: Assignment) -> None:
        """The edge has done this step. The cloud need not describe its version again, nor the edge check it again."""
        self._last = assignment
        if assignment.version and assignment.promoted:
            self._scored[assignment.step.job_id] = assignment.promoted.model_sha256, assignment.version.model_sha256

    def follow(self, membership: JobMembership, standing: StandingJob | None) -> None:
        job_id, model_cache = membership.job_id, self._model_cache
        if self._refused.get(job_id) == membership:
            return
        model_cache.revise(job_id, membership.job, ended=membership.ended)
        objections: dict[str, str] = {}
        if not model_cache.serves(job_id, membership.promoted_version, membership.promoted_sha256):
            version = self._describe(membership) if membership.promoted_version else None
            if standing and (served := model_cache.served(job_id)) and membership.choices <= standing.record.choices:
                objections = self._objections(membership, standing, served, version)
            if objections:
                self._refused[job_id] = membership
            elif version:
                model_cache.put(
                    job_id, membership.job, version, partial(self._fetch, job_id, version), ended=membership.ended
                )
            else:
                model_cache.drop(job_id)
        if not objections:
            self._refused.pop(job_id, None)
        if standing:
            standing.followed(membership, objections)

    def _describe(self, membership: JobMembership) -> Version:
        known = self._last.version if self._last else None
        if known and membership.promotes(known):
            return known
        return self._link.describe(membership.job_id, membership.promoted_version)

    def _objections(
        self, membership: JobMembership, standing: StandingJob, served: ServedJob, version: Version | None
    ) -> dict[str, str]:
        """By class: why the served version must stay."""
        record, own = served.record, served.holds()
        if not (record and own) or own == membership.promoted_sha256:
            return {}
        if self._scored.get(membership.job_id) == (own, membership.promoted_sha256):
            return {}
        about = self._link.ask_about_served(membership.job_id, own)
        if about.served_unknown:
            if not version:
                return dict.fromkeys(record.classes or [""], "the cloud has been restored to before it")
            if lost := _lost(membership, record.classes, version, about.removed_classes):
                return {name: f"the restored cloud lacks {name!r}" for name in lost}
        elif version is None or version.number <= record.version:  # an operator has rolled the job back
            return {}
        falls = {}
        if membership.job.promotion.mode == "gated" and standing.is_open:
            with suppress(StateLost, WrongState):  # with nothing to measure by, the cloud's word holds
                falls = standing.worker.falls(membership, served.model(), version)
        if (
            not about.served_unknown and record.version < membership.accepted_version
        ):  # an operator has asked for a loss
            falls = {label: fall for label, fall in falls.items() if label in standing.record.objections}
        return {label: f"recall of {label!r} falls {fall}" for label, fall in falls.items()}

    def _fetch(self, job_id: str, version: Version, path: Path) -> None:
        """An edge that has just scored the version has its file."""
        held = self._store.job(job_id).stored_version(version) if job_id in self._store.job_ids() else None
        if held and self._store.integrity.holds(held, version.tensors):
            path.unlink(missing_ok=True)
            try:
                os.link(held, path)
            except OSError:
                shutil.copyfile(held, path)
        else:
            self._link.fetch(job_id, version, path)


def _lost(membership: JobMembership, served: Collection[str], version: Version, removed: Collection[str]) -> list[str]:
    """The served classes that the version lacks, though nobody has taken them out. Entity types are always there."""
    names = ClassNames(membership.job.classes)
    accounted = {None, *map(names, (*(version.classifier or ()), *removed))}
    return [] if membership.job.reads_texts else [name for name in served if names(name) not in accounted]
