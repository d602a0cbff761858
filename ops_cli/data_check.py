"""What `protofed data check` finds in each kind of data."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_service.inputs import folders
from edge_service.inputs.annotations.base import declared_types
from edge_service.inputs.base import Reading, Sample, Skipped
from edge_service.inputs.folders import class_of, in_reading_order
from edge_service.inputs.images import load_pixels
from edge_service.inputs.recording_sets import RECORDINGS
from edge_service.inputs.recordings import ImpossibleReading, cut_windows, read_recording
from edge_service.inputs.texts import assemble, part_of
from ops_cli.output import print_fields, print_json, print_lines, print_table, quietly, say
from protofed.errors import BadInput
from protofed.job.encoders import WindowSettings
from protofed.job.learners import PrototypeSettings
from protofed.job.spec import JobSpec
from protofed.names import folded, some

# Tells the user what was skipped.

_SHOWN = 50


def say_skipped(skipped: Sequence[object], *, in_json: bool) -> None:
    """`in_json` says that there will be a report, which lists them all."""
    for item in skipped[:_SHOWN]:
        say(f"skipped {item}", style="yellow")
    if (more := len(skipped) - _SHOWN) > 0:
        say(f"and {more} more{', which --json lists' if in_json else ''}", style="yellow")


# Tells images from recordings, when no job says which to expect.

_OF_ANNOTATIONS_TOO = (".txt", ".tsv")
_TRIED = 10


def kind_of(path: Path) -> folders.Kind | None:
    """Whichever there is more of, or None if there is neither."""
    files = folders.files_below(path) if path.is_dir() else [path]
    images = sum(map(folders.IMAGES.holds, files))
    tables = [file for file in files if RECORDINGS.holds(file)]
    unclear = [file for file in tables if file.suffix.lower() in _OF_ANNOTATIONS_TOO]
    recordings = len(tables) - (0 if any(map(_is_recording, unclear[:_TRIED])) else len(unclear))
    if recordings > images:
        return RECORDINGS
    return folders.IMAGES if images else None


def _is_recording(path: Path) -> bool:
    try:
        read_recording(path, None)
    except BadInput:
        return False
    return True


# Reads one image or recording as an edge would, and keeps what a report needs of it.

USUAL_WINDOWS = WindowSettings(columns=("any",))
_TWELVE_BITS = 16  # their brightest value, once 16 bits are scaled to 8


@dataclass(frozen=True)
class Content:
    key: str
    """The same for a copy."""
    samples: int = 1
    columns: Sequence[str] = ()
    counts: dict[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    impossible: Sequence[ImpossibleReading] = ()


def image_content(path: Path) -> Content:
    dark = load_pixels(path, 64, 1).max() <= _TWELVE_BITS
    note = f"{path} is almost black: if it holds 10 or 12 bits in 16, scale it to the full range"
    return Content(Sample.of(path, "").key, notes=[note] if dark else [])


def recording_content(path: Path, settings: WindowSettings | None) -> Content:
    """Without a job's settings, having no window is worth only a note: the job may take shorter ones."""
    recording = read_recording(path, settings.columns if settings else None)
    notes = [f"{path}: {note}" for note in (*recording.notes, recording.impossible_note) if note]
    try:
        windows = len(cut_windows(path, recording, settings or USUAL_WINDOWS))
    except BadInput as error:
        if settings:
            raise
        windows = 0
        notes.append(str(error))
    values = recording.values[:, recording.rows > 0]
    counts = {"rows": values.shape[1], "filled": recording.filled, "missing": int(np.isnan(values).sum())}
    counts["impossible"] = recording.impossible_count
    by_name = np.argsort([name.casefold() for name in recording.columns])
    key = Sample.of(recording.with_glitches[by_name], "").key
    return Content(key, windows, recording.columns, counts, notes, recording.impossible)


# Goes through class folders, and finds what an edge would take, skip or count once.

PARTS = ("train", "validation", "test")


@dataclass(frozen=True)
class Found:
    path: Path
    label: str | None
    """None for a file, or a folder of files, that was given by itself."""
    part: str
    content: Content


@dataclass
class Survey:
    files: list[Found] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    spellings: dict[str, set[str]] = field(default_factory=dict)
    """Of each class's folders."""

    def copies(self) -> list[list[Found]]:
        """The files that have one content. The first is the one that a scenario keeps: held out, if any is."""
        groups: dict[str, list[Found]] = {}
        for file in sorted(self.files, key=lambda file: -PARTS.index(file.part)):
            groups.setdefault(file.content.key, []).append(file)
        return list(groups.values())

    def classes(self) -> dict[str, Counter[str]]:
        """The distinct samples of each class in each part."""
        counts: dict[str, Counter[str]] = {name: Counter() for name in self.spellings}
        for file, *_ in self.copies():
            if file.label:
                counts[file.label][file.part] += file.content.samples
        return counts

    def columns(self) -> dict[str, list[Path]]:
        """Every column, spelt as it was first seen, and the files that lack it."""
        names = {folded(name): name for file in reversed(self.files) for name in file.content.columns}
        held = [set(map(folded, file.content.columns)) for file in self.files]
        order = dict.fromkeys(folded(name) for file in self.files for name in file.content.columns)
        return {
            names[key]: [f.path for f, has in zip(self.files, held, strict=True) if key not in has] for key in order
        }


def take_survey(path: Path, kind: folders.Kind, read: Callable[[Path], Content], *, as_inbox: bool) -> Survey:
    if not path.is_dir():
        return Survey([Found(path, None, "train", read(path))])
    survey, files = Survey(), folders.files_below(path)
    reasons = dict.fromkeys(files, f"not named as {kind.noun}s are, such as {kind.example}")
    reasons |= dict.fromkeys(filter(kind.holds, files), "not in a class folder of the data set, or of its train/")
    for file, label, part in _inbox_files(path, kind, reasons) if as_inbox else _scenario_files(path, kind):
        if label:
            spelling = next(name for name in file.relative_to(path).parts if folded(name) == folded(label))
            survey.spellings.setdefault(label, set()).add(spelling)
        try:
            survey.files.append(Found(file, label, part, read(file)))
            reasons.pop(file, None)
        except BadInput as error:
            reasons[file] = _without_path(str(error), file)
    survey.skipped = [Skipped(str(file), None, reason) for file, reason in reasons.items()]
    return survey


def _scenario_files(path: Path, kind: folders.Kind) -> Iterator[tuple[Path, str | None, str]]:
    with quietly():
        layout = folders.layout_of(path, {}, kind)
    for part, classes in zip(PARTS, (layout.train, layout.validation, layout.test), strict=True):
        yield from ((file, label, part) for label, files in classes.items() for file in files)


def _inbox_files(path: Path, kind: folders.Kind, reasons: dict[Path, str]) -> Iterator[tuple[Path, str | None, str]]:
    """A folder without subfolders is one class's, about to be copied in."""
    classes: dict[str, str] = {}
    tops = folders.subfolders(path)
    files = {*folders.files_below(path), *(file for top in tops for file in folders.files_below(top))}
    for name in in_reading_order(file.relative_to(path).as_posix() for file in files if kind.holds(file)):
        try:
            label = class_of(name, classes.__contains__) if tops else None
        except BadInput as error:
            reasons[path / name] = str(error)
        else:
            yield path / name, label and classes.setdefault(folded(label), label), "train"


def _without_path(message: str, file: Path) -> str:
    for opening in (f"cannot read the image {file}: ", f"{file}: ", f"{file}, "):
        message = message.removeprefix(opening)
    return f"it{message.removeprefix(str(file))}" if message.startswith(f"{file} ") else message


# Reports on images and recordings.

_WARNINGS_SHOWN = 50
_COUNTS = {
    "rows": "rows",
    "filled": "filled cells",
    "missing": "cells in long gaps",
    "impossible": "impossible readings",
}


def report_classes(path: Path, kind: folders.Kind, job: JobSpec | None, as_json: bool) -> None:
    windows = job.windows if job else None
    images = kind is folders.IMAGES
    read = image_content if images else partial(recording_content, settings=windows)
    as_inbox = job.standing if job else not (path.is_dir() and folders.has_splits(path))
    survey = take_survey(path, kind, read, as_inbox=as_inbox)
    say_skipped(survey.skipped, in_json=bool(survey.files))
    if not survey.files:
        raise BadInput(f"no {kind.noun} could be read from {path}: correct what was skipped")
    report = {"kind": f"{kind.noun}s", **_findings(survey, (job or PrototypeSettings()).min_samples)}
    if not images:
        columns, cut = survey.columns(), windows or USUAL_WINDOWS
        report |= {key: sum(file.content.counts[key] for file in survey.files) for key in _COUNTS}
        report |= {"window": cut.window, "stride": cut.step, "columns": list(columns)}
        report["impossible_readings"] = [
            {"file": str(file.path), **asdict(reading)} for file in survey.files for reading in file.content.impossible
        ]
        report["lacking_columns"] = {name: list(map(str, paths)) for name, paths in columns.items() if paths}
    warnings = list(_warnings(report))
    for warning in warnings[:_WARNINGS_SHOWN]:
        say(f"warning: {warning}", "yellow")
    if (more := len(warnings) - _WARNINGS_SHOWN) > 0:
        say(f"and {more} more warnings, whose causes --json lists", "yellow")
    (print_json if as_json else _print)(report)


def _findings(survey: Survey, min_samples: int) -> dict[str, Any]:
    classes, copies = survey.classes(), survey.copies()
    repeated = [group for group in copies if len(group) > 1]
    return {
        "samples": sum(file.content.samples for file, *_ in copies),
        "labels": {name: counts.total() for name, counts in classes.items()},
        "parts": {part: {name: counts[part] for name, counts in classes.items() if counts[part]} for part in PARTS},
        "duplicates": [[str(f.path) for f in group] for group in repeated if len({f.label for f in group}) == 1],
        "conflicts": [[str(f.path) for f in group] for group in repeated if len({f.label for f in group}) > 1],
        "merged": {name: sorted(spellings) for name, spellings in survey.spellings.items() if len(spellings) > 1},
        "min_samples": min_samples,
        "too_small": [name for name, counts in classes.items() if counts["train"] < min_samples],
        "files": [
            {"file": str(file.path), "label": file.label, "part": file.part, "samples": file.content.samples}
            | file.content.counts
            | {"notes": file.content.notes}
            for file in survey.files
        ],
        "skipped": list(map(asdict, survey.skipped)),
    }


def _warnings(report: dict[str, Any]) -> Iterator[str]:
    for name in report["too_small"]:
        yield (
            f"the class {name!r} has too few samples to be taught: {report['parts']['train'].get(name, 0)} to "
            f"train on, and learner.min_samples is {report['min_samples']}"
        )
    for name, spellings in report["merged"].items():
        yield f"the folders {', '.join(map(repr, spellings))} are one class, {name!r}"
    for name, files in report.get("lacking_columns", {}).items():
        yield f"a job that names the column {name!r} cannot use the files without it: {some(files)}"
    for files in report["conflicts"]:
        yield f"the same content is in more than one class: {some(files)}; keep it in the right one only"
    for files in report["duplicates"]:
        yield f"these are copies, and count once: {some(files)}"
    yield from (note for file in report["files"] for note in file.get("notes", ()))


def _print(report: dict[str, Any]) -> None:
    unit = "windows" if "window" in report else "images"
    if report["labels"]:
        parts = {part: counts for part, counts in report["parts"].items() if counts}
        shown = parts if len(parts) > 1 else {}
        print_table(
            [
                {"CLASS": name, unit.upper(): total} | {part.upper(): n.get(name, 0) for part, n in shown.items()}
                for name, total in report["labels"].items()
            ]
        )
        print_lines([""])
    fields = {"kind": report["kind"], "files": len(report["files"]), unit: str(report["samples"])}
    if "window" in report:
        fields[unit] += f" of {report['window']} rows, one every {report['stride']}"
        fields |= {"columns": ", ".join(report["columns"])} | {words: report[key] for key, words in _COUNTS.items()}
    print_fields(fields | {key: len(report[key]) for key in ("duplicates", "conflicts", "skipped")})


# Reports on annotated texts.


def report_annotations(path: Path, reading: Reading, as_json: bool) -> None:
    if not reading.texts and len(reading.skipped) == 1:
        raise BadInput(str(reading.skipped[0]))
    say_skipped(reading.skipped, in_json=bool(reading.texts))
    if not reading.texts:
        expected = "expected CoNLL, doccano, Label Studio or brat files, or class folders of images or recordings"
        step = "correct what was skipped" if reading.skipped else expected
        raise BadInput(f"no annotated text could be read from {path}: {step}")
    if reading.overlaps:
        say(f"warning: overlapping spans dropped: {reading.overlaps} (the longest wins, then the earliest)", "yellow")
    assemble(path, reading.by_file(), lambda warning: say(f"warning: {warning}", "yellow"))
    files = [asdict(file) | {"part": part_of(Path(file.file), path)} for file in reading.files]
    counts = {"samples": len(reading.texts), "entities": sum(reading.labels.values()), "overlaps": reading.overlaps}
    declared = declared_types(path) if path.is_dir() else None
    if as_json:
        details = {"labels": reading.labels, "declared_types": declared, "files": files}
        print_json({"kind": "annotations", **counts, **details, "skipped": list(map(asdict, reading.skipped))})
        return
    print_table([{key.upper(): value for key, value in file.items()} for file in files])
    print_lines([""])
    print_table([{"TYPE": name, "ENTITIES": n} for name, n in reading.labels.items()], "No text has an entity.")
    print_lines([""])
    print_fields({**counts, "skipped": len(reading.skipped), "declared types": ", ".join(declared or [])})
