"""Loads the annotated texts that a scenario names."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from edge_service.data import folders
from edge_service.data.annotations.declared import declared_types
from edge_service.data.annotations.reading import annotation_files, read_annotations
from edge_service.data.annotations.texts import Reading
from edge_service.data.samples import DataSet, TextSample
from shared.errors import BadInput
from shared.job.scenarios import TextScenario
from shared.names import folded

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
    files = annotation_files(root) if root.is_dir() else [root]
    readings = {
        split: read_annotations([file for file in files if _split_of(file.relative_to(root)) == split])
        for split in folders.SPLITS
    }
    _warn(root, list(readings.values()))
    found = {name for reading in readings.values() for name in reading.labels}
    annotated = frozenset(declared_types(root) or found)
    if undeclared := sorted(name for name in found if folded(name) not in map(folded, annotated)):
        log.warning("%s: types.txt leaves out %s, so those labels are not used", root, ", ".join(undeclared))
    data = DataSet(
        **{
            split: [
                TextSample(text.text, text.entities, annotated)
                for text in reading.texts
                if len(text.text) <= (max_length or len(text.text))
            ]
            for split, reading in readings.items()
        }
    )
    if not data.train:
        cause = "none is within scenario.max_length" if readings["train"].texts else "`protofed data check` says why"
        raise BadInput(f"{root} gives no texts to train on: {cause}")
    return data


def _split_of(relative: Path) -> str:
    """By the first word of its path that names one, as in test.conll, dev/1.ann or orders_train.jsonl."""
    words = re.findall("[a-z]+", str(relative).lower())
    return next((split for word in words for split, names in folders.SPLITS.items() if word in names), "train")


def _warn(root: Path, readings: Sequence[Reading]) -> None:
    skipped = [skip for reading in readings for skip in reading.skipped]
    for skip in skipped[:_SKIPS_SHOWN]:
        log.warning("skipped %s", skip)
    if len(skipped) > _SKIPS_SHOWN:
        log.warning("%s: skipped %d more, which `protofed data check` lists", root, len(skipped) - _SKIPS_SHOWN)
    if overlaps := sum(reading.overlaps for reading in readings):
        log.warning("%s: dropped %d spans that overlap a longer or earlier one", root, overlaps)
