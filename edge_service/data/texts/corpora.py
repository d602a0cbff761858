"""Loads the annotated texts that a scenario names."""

import logging
from pathlib import Path

from edge_service.data import folders
from edge_service.data.annotations.reading import annotation_files, read_annotations
from edge_service.data.samples import DataSet, TextSample
from edge_service.data.texts.assembly import assemble
from shared import limits
from shared.errors import BadInput
from shared.job.scenarios import TextScenario

log = logging.getLogger(__name__)

WORK_ORDERS = Path(__file__).with_name("work_orders.jsonl")
_SKIPS_SHOWN = 5


def load(scenario: TextScenario, path: Path) -> list[DataSet[TextSample]]:
    """One data set or, for real sites, one for each share."""
    roots = [WORK_ORDERS] if scenario.bundled else scan(path, sites=scenario.has_sites)
    if scenario.has_sites and len(roots) != scenario.shares:
        raise BadInput(f"{path} holds {len(roots)} sites, but scenario.shares is {scenario.shares}")
    return [_corpus(root, scenario.max_length) for root in roots]


def scan(path: Path, *, sites: bool) -> list[Path]:
    """The file or folder or, with `sites`, each folder in it. Each holds annotations, going by names alone."""
    if not path.exists():
        raise BadInput(f"the data folder {path} does not exist")
    if sites and (path.is_file() or folders.has_splits(path) or not folders.subfolders(path)):
        raise BadInput(f"{path} does not hold a folder for each site: try --set scenario.source=texts")
    roots = folders.subfolders(path) if sites else [path]
    for root in roots:
        if root.is_dir() and not annotation_files(root):
            raise BadInput(f"{root} holds no annotation files, such as .conll, .jsonl, .json or .ann")
    return roots


def _corpus(root: Path, max_length: int | None) -> DataSet[TextSample]:
    reading = read_annotations(annotation_files(root) if root.is_dir() else [root])
    for skip in reading.skipped[:_SKIPS_SHOWN]:
        log.warning("skipped %s", skip)
    if (more := len(reading.skipped) - _SKIPS_SHOWN) > 0:
        log.warning("%s: skipped %d more, which `protofed data check` lists", root, more)
    if reading.overlaps:
        log.warning("%s: dropped %d spans that overlap a longer or earlier one", root, reading.overlaps)
    whole = assemble(root, reading.by_file(), log.warning)
    longest = max_length or limits.TEXT_LENGTH
    parts = (whole.train, whole.validation, whole.test)
    data = DataSet(*([sample for sample in part if len(sample.text) <= longest] for part in parts))
    if not data.train:
        cause = "none is within scenario.max_length" if whole.train else "`protofed data check` says why"
        raise BadInput(f"{root} gives no texts to train on: {cause}")
    return data
