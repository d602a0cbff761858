"""Works out a local run, and finds what would stop it before any process starts."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edge_service.inputs import folders, recording_sets, texts
from edge_service.inputs.base import by_class
from ops_cli.output import quietly
from protofed.errors import BadInput
from protofed.job import settings
from protofed.job.scenarios import ImageScenario, InboxScenario, TextScenario
from protofed.job.spec import JobSpec, read_job
from protofed.model.exported import ExportedModel
from protofed.names import is_name


@dataclass(frozen=True)
class Plan:
    job: JobSpec
    data: Path | None
    edge_names: Sequence[str]
    """In the order of their shares."""
    start: ExportedModel | None
    sites: Sequence[str] = ()
    """The real sites' folders, in the order of their shares. Not every folder's name can be an edge's."""
    classes: Sequence[str] = ()
    """Those of the training data, where it is read from a folder."""


def plan_run(
    job_file: Path,
    overrides: Sequence[str],
    data: Path | None,
    edges: int | None,
    start_from: Path | None,
    begun: JobSpec | None = None,
) -> Plan:
    _scenario(read_job(job_file, overrides))  # before scenario.shares is set, which a standing job lacks
    start = ExportedModel.read(start_from) if start_from else None
    if start:  # named by its hash, so that a run is resumed only from the same model
        overrides = [*overrides, f"start_from=model-{start.version.model_sha256[:12]}"]

    def with_shares(count: int | None) -> JobSpec:
        return read_job(job_file, [*overrides, f"scenario.shares={count}"] if count else overrides, begun)

    job = with_shares(edges)
    if job.start_from and not start:
        raise BadInput(f"the job starts from {job.start_from!r}, which a run cannot know: pass --start-from MODEL_DIR")
    settings.find_plugin("learner", job.learner)
    settings.build_plugin("aggregator", job.aggregator)
    data = _data_folder(job, data)
    sites, classes = _sites_and_classes(job, data) if data and job.scenario.source != "cifar10" else ([], [])
    names = sites
    if names:
        if edges not in (None, len(names)):
            raise BadInput(f"{data} holds {len(names)} sites, so there cannot be {edges} edges")
        job = with_shares(len(names))
    if not names or not all(is_name(name) and name not in ("admin", "cloud") for name in names):
        names = [f"edge-{number}" for number in range(1, _scenario(job).shares + 1)]
    if baseline := _scenario(job).baseline:
        names = ["pooled" if baseline == "pooled" else names[baseline - 1]]
    return Plan(job, data and data.resolve(), names, start, sites, classes)


def _scenario(job: JobSpec) -> ImageScenario | TextScenario:
    if isinstance(job.scenario, InboxScenario):
        raise BadInput(
            f"{job.name!r} is a standing job, which waits for files at running edges and never ends: "
            "start a cloud and its edges, then use `protofed job submit`, as docs/tutorial.md shows"
        )
    return job.scenario


def _data_folder(job: JobSpec, given: Path | None) -> Path | None:
    scenario = _scenario(job)
    one_folder, sites = ("texts", "text-sites") if scenario.holds_texts else ("folder", "sites")
    if not (scenario.dealt or scenario.has_sites):
        raise BadInput(f"{scenario.source} is for edges on their own machines: add --set scenario.source={sites}")
    if scenario.bundled:
        if given:
            raise BadInput(
                f"this job uses the bundled {scenario.source}, not --data: add --set scenario.source={one_folder}"
            )
        return None
    if given is None and scenario.source == "cifar10":
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "protofed", "cifar10")
        cache.mkdir(parents=True, exist_ok=True)
        return cache
    if given is None:
        raise BadInput(f"the job {job.name!r} needs its data folder: pass --data FOLDER")
    if not given.exists():
        raise BadInput(f"the data folder {given} does not exist")
    return given


def _sites_and_classes(job: JobSpec, data: Path) -> tuple[list[str], list[str]]:
    """Checks the folder, of images as far as names tell. Returns its real sites, if any, and its training classes."""
    scenario = _scenario(job)
    if isinstance(scenario, TextScenario):
        roots = texts.scan_texts(data, sites=scenario.has_sites)
        return [root.name for root in roots] if scenario.has_sites else [], []
    with quietly():  # the edges will give the same warnings, and the run passes those on
        if job.windows:
            sites = folders.subfolders(data) if scenario.has_sites and data.is_dir() else []
            fitted = scenario.model_copy(update={"shares": len(sites) or scenario.shares})
            parts = [by_class(part.train) for part in recording_sets.load_recordings(fitted, job.windows, data)]
            largest = max((len(windows) for classes in parts for windows in classes.values()), default=0)
            labels = {label for classes in parts for label in classes}
        else:
            layouts = folders.scan(data, sites=scenario.has_sites)
            sites = [layout.folder for layout in layouts] if scenario.has_sites else []
            largest = max(_largest_class(layout, scenario) for layout in layouts)
            labels = {label for layout in layouts for label in layout.train}
    if job.learner.name in ("prototypes", "statistics"):
        _check_class_size(largest, job, scenario)
    return [site.name for site in sites], sorted(labels)


def _largest_class(layout: folders.Layout, scenario: ImageScenario) -> int:
    kept = 1 if layout.test or layout.validation else 1 - scenario.held_out_fraction
    return round(kept * (1 - scenario.threshold_fraction) * max(map(len, layout.train.values())))


def _check_class_size(largest: int, job: JobSpec, scenario: ImageScenario) -> None:
    edges = scenario.shares if scenario.dealt and scenario.pool == "disjoint" and scenario.stream != "scattered" else 1
    if (most := math.ceil(largest / edges)) < job.min_samples:
        noun, more = ("windows", "recordings") if job.windows else ("images", "images")
        remedy = "use fewer --edges, add --set scenario.pool=common, or " if edges > 1 else ""
        raise BadInput(
            f"no edge would train on more than {most} {noun} of a class, and a prototype takes {job.min_samples} "
            f"(learner.min_samples): {remedy}add {more}"
        )
