"""Works out a local run, and finds what would stop it before any process starts."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_service.data import folders
from shared.errors import BadInput
from shared.job import plugins
from shared.job.file import read_job
from shared.job.spec import JobSpec
from shared.names import is_name


@dataclass(frozen=True)
class Plan:
    job: JobSpec
    data: Path | None
    edge_names: Sequence[str]
    """In the order of their shares."""


def plan_run(job_file: Path, overrides: Sequence[str], data: Path | None, edges: int | None) -> Plan:
    def with_shares(count: int | None) -> JobSpec:
        return read_job(job_file, [*overrides, f"scenario.shares={count}"] if count else overrides)

    job = with_shares(edges)
    plugins.find("learner", job.learner)
    plugins.build("aggregator", job.aggregator)
    data = _data_folder(job, data)
    names: list[str] = []
    if data and job.scenario.source != "cifar10":
        layouts = _scan_quietly(data, sites=job.scenario.source == "sites")
        if job.scenario.source == "sites":
            if edges not in (None, len(layouts)):
                raise BadInput(f"{data} holds {len(layouts)} sites, so there cannot be {edges} edges")
            job, names = with_shares(len(layouts)), [layout.folder.name for layout in layouts]
    if not names or not all(is_name(name) and name not in ("admin", "cloud") for name in names):
        names = [f"edge-{number}" for number in range(1, job.scenario.shares + 1)]
    return Plan(job, data and data.resolve(), names)


def _data_folder(job: JobSpec, given: Path | None) -> Path | None:
    source = job.scenario.source
    if source == "digits":
        if given:
            raise BadInput("this job uses the bundled digits, not --data: add --set scenario.source=folder")
        return None
    if given is None and source == "cifar10":
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "protofed", "cifar10")
        cache.mkdir(parents=True, exist_ok=True)
        return cache
    if given is None:
        raise BadInput(f"the job {job.name!r} needs its data folder: pass --data FOLDER")
    if not given.exists():
        raise BadInput(f"the data folder {given} does not exist")
    return given


def _scan_quietly(data: Path, *, sites: bool) -> list[folders.Layout]:
    """The edges will give the same warnings, and the run passes those on."""
    logging.disable(logging.WARNING)
    try:
        return folders.scan(data, sites=sites)
    finally:
        logging.disable(logging.NOTSET)
