"""Finds what to score in a folder of classes or of annotations. Of a data set with parts, that is the held-out one."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from edge_service.inputs import folders
from edge_service.inputs.annotations.reading import Skipped, part_of
from edge_service.inputs.base import TextSample
from edge_service.inputs.images import Images
from edge_service.inputs.labelling import window_labels
from edge_service.inputs.orders import read_plant
from edge_service.inputs.parts import Origin, named_group
from edge_service.inputs.recordings import Recordings
from edge_service.inputs.term_lists import JobTypes
from edge_service.inputs.texts import assemble
from edge_service.inputs.waveforms import Waveforms
from edge_service.serving.model_info import LabelRules
from edge_service.serving.results import RECORDINGS, Classification
from protofed.errors import BadInput
from protofed.job.encoders import SpectrumSettings, WindowSettings
from protofed.job.policies import ClassNames, ClassRules, FileRules
from protofed.names import folded

_PREFERRED = ("test", "validation", "train")
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class LabelledFile:
    path: Path
    label: str
    """As the federation names the class. Empty for a log in no class folder."""
    origin: Origin
    window_labels: Sequence[str] | None = None
    """If its windows have labels of their own: that of each in its result, or empty for one that is not scored."""


@dataclass(frozen=True)
class Labelled(Generic[_Item]):
    items: Sequence[_Item]
    part: str | None = None
    """A key of `folders.SPLITS`, if only that part of the folder is scored."""
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()


@dataclass
class Suffixes:
    """The `FileType` of a model whose input kind need not be installed here."""

    name: str
    suffixes: Sequence[str]
    class_rules: ClassRules
    labels_inside = False

    def is_list(self, path: Path) -> bool:
        return False

    @property
    def example(self) -> str:
        return f"crack/001{self.suffixes[0]}"

    def holds(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes


def class_names(rules: LabelRules, classes: Collection[str]) -> ClassNames:
    return ClassNames(_class_rules(rules), classes)


def _class_rules(rules: LabelRules) -> ClassRules:
    return ClassRules(same=dict(rules.same), retired=rules.retired, normal=rules.normal or None)


def file_type(folder: Path, reads: str, suffixes: Collection[str], rules: LabelRules) -> folders.FileType:
    """What finds a model's files in the folder. For recordings it reads their labels too, as the job does."""
    if reads == RECORDINGS and (kind := recordings_kind(rules)) and kind.labels_inside:
        return kind.within(folder)
    return Suffixes(reads, list(suffixes), _class_rules(rules))


def recordings_kind(rules: LabelRules) -> Recordings | None:
    """What reads a recording as the model's job does, which may be an edge's. None if the rules name no columns."""
    job = json.loads(rules.files_json or "{}")
    if not (encoder := job.get("encoder", {})).get("columns"):
        return None
    if encoder.pop("name", "") == "spectrum":
        kind: Recordings = Waveforms(SpectrumSettings.check(encoder))
    else:
        kind = Recordings(WindowSettings.check({"columns": encoder["columns"]}))
    kind.rules = FileRules.check(job["files"])
    kind.class_rules, kind.healthy_start = _class_rules(rules), job.get("healthy_start", 0)
    return kind


def with_own_labels(
    labelled: Labelled[LabelledFile], results: Sequence[Classification], kind: folders.FileType, names: ClassNames
) -> tuple[Labelled[LabelledFile], Sequence[Classification]]:
    """The files and their results, with a label for each window where a column or a list gives one."""
    if not isinstance(kind, Recordings):
        return labelled, results
    files, answers, skipped, warnings = [], [], list(labelled.skipped), list(labelled.warnings)
    for file, result in zip(labelled.items, results, strict=True):
        try:
            files.append(file if result.error else _with_window_labels(file, result, kind, names, warnings))
            answers.append(result)
        except BadInput as error:
            skipped.append(Skipped(str(file.path), None, str(error)))
    if not files:
        raise BadInput(f"none of the {len(results)} files can be scored: {skipped[-1].reason}")
    return replace(labelled, items=files, skipped=skipped, warnings=warnings), answers


def _with_window_labels(
    file: LabelledFile, result: Classification, kind: Recordings, names: ClassNames, warnings: list[str]
) -> LabelledFile:
    recordings = kind.recordings(file.path)
    if not (labels := kind.labels(file.path, file.label, recordings)).source:
        return file
    warnings += [f"{file.path}: {note}" for note in labels.notes]
    found = np.full(len(result.windows), "", object)
    series = np.array([window.series for window in result.windows], object)
    ends = np.array([(window.first_row, window.last_row) for window in result.windows], np.intp).reshape(-1, 2)
    for recording, stretches in zip(recordings, labels.stretches, strict=True):
        order, own = (rows := recording.rows[:]).argsort(), series == recording.name
        positions = np.sort(order[np.searchsorted(rows[order], ends[own]).clip(max=len(rows) - 1)])
        found[own] = window_labels(stretches, positions[:, 0], positions[:, 1])
    return replace(file, window_labels=[(label and names(label)) or "" for label in found])


def labelled_files(
    folder: Path, kind: folders.FileType, classes: Collection[str], rules: LabelRules
) -> Labelled[LabelledFile]:
    """The files to score a model of these `classes` on. Raises BadInput if there are none."""
    if not folder.is_dir():
        cause = "is a file" if folder.exists() else "does not exist"
        raise BadInput(f"{folder} {cause}: give a folder that has a folder of {kind.name} for each class")
    places, left_out = _places(folder, kind, [*classes, *rules.same, *rules.retired])
    part = next((part for part in _PREFERRED if any(place.part == part for place in places.values())), None)
    names, files = class_names(rules, classes), []
    if part:
        left_out = {path: reason for path, reason in left_out.items() if _part_of(path, folder) in (part, None)}
    for path, place in places.items():
        if place.part == part and (label := place.label and names(place.label)) is not None:
            files.append(LabelledFile(path, label, _origin(path, kind, rules.group)))
        elif place.part == part:
            left_out[path] = f"its class, {place.label}, is retired"
        elif not place.part:
            left_out[path] = f"it is outside the {part} part"
    if not files:
        cause = next((f" ({path}: {reason})" for path, reason in left_out.items()), "")
        raise BadInput(
            f"{folder} holds no class folders with {kind.name}{cause}: expected paths such as {kind.example}"
        )
    return Labelled(files, part, [Skipped(str(path), None, reason) for path, reason in left_out.items()])


def _places(
    folder: Path, kind: folders.FileType, classes: Collection[str]
) -> tuple[dict[Path, folders.Place], dict[Path, str]]:
    """Each file's place, or why it has none. Unlike a data set, the folder needs no train/."""
    paths = [
        path.relative_to(folder).as_posix() for path in folders.files_through_links(folder) if not kind.is_list(path)
    ]
    known = set(map(folded, classes))
    rule, places, left_out = folders.ClassFolders(folder, paths, kind, known.__contains__), {}, {}
    for name in folders.in_reading_order(paths):
        try:
            if not kind.holds(folder / name):
                raise BadInput(folders.misnamed(kind))
            place = places[folder / name] = rule.place(name)
            known.add(folded(place.label))
        except BadInput as error:
            left_out[folder / name] = str(error)
    return places, left_out


def _part_of(path: Path, folder: Path) -> str | None:
    return next(filter(None, map(folders.split_named, path.relative_to(folder).parent.parts)), None)


def _origin(path: Path, kind: folders.FileType, group: str) -> Origin:
    if named := named_group(group, path):
        return Origin(named)
    return Images().origin(path) if kind.name == Images.name else Origin(str(path))


def labelled_texts(path: Path, encoding: str | None) -> Labelled[TextSample]:
    """The texts to score in an annotation file, or in a folder of them. Raises BadInput if there are none."""
    reading = read_plant(path, JobTypes(), FileRules(encoding=encoding)).annotations
    parts = {file: part_of(file, path) for file in reading.contents}
    if not (part := next((part for part in _PREFERRED if part in parts.values()), None)):
        cause = f" ({reading.skipped[0]})" if reading.skipped else ""
        raise BadInput(f"{path} holds no annotated texts{cause}: give a file such as .conll, .jsonl, .json or .ann")
    warnings = reading.warnings
    texts = getattr(assemble(path, reading.by_file(), warnings.append, encoding), part)
    return Labelled(texts, None if part == "train" else part, reading.skipped, warnings)
