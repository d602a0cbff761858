"""Keeps the edge's shelf in step with the versions that the cloud has promoted.

The gate is at the cloud, but it cannot hear an edge that is away, and a restored cloud has forgotten what it promoted.
So in a standing job the edge keeps its version if the promoted one would lose a class, until an operator decides.
"""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from edge_service.agent.link import Link
from edge_service.agent.standing import StandingJob
from edge_service.serving.served_job import ServedJob
from edge_service.serving.shelf import Shelf
from edge_service.store import EdgeStore, StateLost
from shared.errors import WrongState
from shared.job.class_names import ClassNames
from shared.model.version import Version
from shared.rounds import Assignment, Holding


class Follower:
    def __init__(self, shelf: Shelf, link: Link, store: EdgeStore) -> None:
        self._shelf = shelf
        self._link = link
        self._store = store
        self._last: Assignment | None = None
        self._scored: dict[str, tuple[str, str]] = {}
        self._refused: dict[str, Holding] = {}

    def note(self, assignment: Assignment) -> None:
        """The edge has done this step. The cloud need not describe its version again, nor the edge check it again."""
        self._last = assignment
        if assignment.version and assignment.promoted:
            self._scored[assignment.step.job_id] = assignment.promoted.model_sha256, assignment.version.model_sha256

    def follow(self, holding: Holding, standing: StandingJob | None) -> None:
        job_id, shelf = holding.job_id, self._shelf
        if self._refused.get(job_id) == holding:
            return
        shelf.revise(job_id, holding.job, ended=holding.ended)
        objections: dict[str, str] = {}
        if not shelf.serves(job_id, holding.promoted_version, holding.promoted_sha256):
            version = self._describe(holding) if holding.promoted_version else None
            if standing and (served := shelf.served(job_id)) and holding.choices <= standing.record.choices:
                objections = self._objections(holding, standing, served, version)
            if objections:
                self._refused[job_id] = holding
            elif version:
                shelf.stock(job_id, holding.job, version, partial(self._fetch, job_id, version), ended=holding.ended)
            else:
                shelf.drop(job_id)
        if not objections:
            self._refused.pop(job_id, None)
        if standing:
            standing.followed(holding, objections)

    def _describe(self, holding: Holding) -> Version:
        known = self._last.version if self._last else None
        if known and holding.promotes(known):
            return known
        return self._link.describe(holding.job_id, holding.promoted_version)

    def _objections(
        self, holding: Holding, standing: StandingJob, served: ServedJob, version: Version | None
    ) -> dict[str, str]:
        """By class: why the served version must stay."""
        record, own = served.record, served.holds()
        if not (record and own) or own == holding.promoted_sha256:
            return {}
        if self._scored.get(holding.job_id) == (own, holding.promoted_sha256):
            return {}
        about = self._link.ask_about_served(holding.job_id, own)
        if about.served_unknown:
            if not version:
                return dict.fromkeys(record.classes or [""], "the cloud has been restored to before it")
            if lost := _lost(holding, record.classes, version, about.removed_classes):
                return {name: f"the restored cloud lacks {name!r}" for name in lost}
        elif version is None or version.number <= record.version:  # an operator has rolled the job back
            return {}
        falls = {}
        if holding.job.promotion.mode == "gated" and standing.is_open:
            with suppress(StateLost, WrongState):  # with nothing to measure by, the cloud's word holds
                falls = standing.worker.falls(holding, served.model(), version)
        if not about.served_unknown and record.version < holding.accepted_version:  # an operator has asked for a loss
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


def _lost(holding: Holding, served: Collection[str], version: Version, removed: Collection[str]) -> list[str]:
    """The served classes that the version lacks, though nobody has taken them out. Entity types are always there."""
    names = ClassNames(holding.job.classes)
    accounted = {None, *map(names, (*(version.classifier or ()), *removed))}
    return [] if holding.job.reads_texts else [name for name in served if names(name) not in accounted]
