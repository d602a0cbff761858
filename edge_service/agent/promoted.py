"""Keeps the edge's shelf in step with the versions that the cloud has promoted."""

import os
import shutil
from functools import partial
from pathlib import Path

from edge_service.agent.link import Link
from edge_service.serving.shelf import Shelf
from edge_service.store import EdgeStore
from shared.model.version import Version
from shared.rounds import Holding


def follow(holding: Holding, shelf: Shelf, link: Link, store: EdgeStore, known: Version | None) -> None:
    """The cloud need not describe the `known` version again."""
    if not holding.promoted_version:
        shelf.drop(holding.job_id)
    elif shelf.serves(holding.job_id, holding.promoted_version, holding.promoted_sha256):
        shelf.revise(holding.job_id, holding.job, ended=holding.ended)
    else:
        version = (
            known if known and holding.promotes(known) else link.describe(holding.job_id, holding.promoted_version)
        )
        fetch = partial(_fetch, holding.job_id, version, link, store)
        shelf.stock(holding.job_id, holding.job, version, fetch, ended=holding.ended)


def _fetch(job_id: str, version: Version, link: Link, store: EdgeStore, path: Path) -> None:
    """An edge that has just scored the version has its file."""
    held = store.job(job_id).stored_version(version) if job_id in store.job_ids() else None
    if held and store.integrity.holds(held, version.tensors):
        path.unlink(missing_ok=True)
        try:
            os.link(held, path)
        except OSError:
            shutil.copyfile(held, path)
    else:
        link.fetch(job_id, version, path)
