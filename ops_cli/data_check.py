"""`protofed data check`: reads a file or a folder as an edge would, and reports what it takes and skips."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edge_service.inputs import folders
from edge_service.inputs.annotations.base import DECLARATION, LINK_DECLARATION, declared_types
from edge_service.inputs.annotations.reading import Skipped, candidates, part_of, read_annotations
from edge_service.inputs.images import Images
from edge_service.inputs.kinds import Findings, InputKind
from edge_service.inputs.orders import PlantFiles, read_plant
from edge_service.inputs.recordings import RecordingFindings, Recordings, common_rate, rates_note
from edge_service.inputs.registry import input_kind, min_samples
from edge_service.inputs.term_lists import JobTypes
from edge_service.inputs.text_tables import SUFFIXES as TABLE_SUFFIXES
from edge_service.inputs.texts import Texts, assemble, link_counts, match_counts, with_matches
from ops_cli import data_preview
from ops_cli.output import print_fields, print_json, print_lines, print_table, say
from protofed.errors import BadInput
from protofed.job.learners import PrototypeSettings
from protofed.job.settings import find_plugin
from protofed.job.spec import JobSpec
from protofed.names import folded, some

_PARTS = tuple(folders.SPLITS)
_SHOWN = 50  # skipped files, and warnings
_OF_ANNOTATIONS_TOO = (".txt", ".tsv")
_TRIED = 10  # of the files with those suffixes, to see whether they are recordings
_TRIED_BYTES = 64 * 1024
_NUMBER = re.compile(rb"[-+.]?[0-9]")
_COUNTS = {
    "rows": "rows",
    "filled": "filled cells",
    "missing": "cells in long gaps",
    "impossible": "impossible readings",
}


def check_data(path: Path, job: JobSpec | None, *, show: bool, as_json: bool) -> None:
    """Report on `path` as the job would read it or, without a job, as the built-in kind that it seems to hold."""
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    kind = _kind_of_job(job) if job else _likely_kind(path)
    if isinstance(kind, Texts):
        plant = read_plant(path, kind.job_types, kind.rules)
        if (
            not job and (plant.lists or plant.annotations.skipped) and plant.annotations.labels
        ):  # the job would have the annotations' types
            plant = read_plant(path, JobTypes(plant.annotations.labels))
        _report_texts(path, plant, kind.rules.encoding, show, as_json)
    else:
        _report_classes(path, kind, job, show, as_json)


def _likely_kind(path: Path) -> InputKind:
    if not (kind := _kind_of_files(path)):
        return Texts()
    may_be_annotations = path.is_dir() or path.suffix.lower() in (*_OF_ANNOTATIONS_TOO, ".dat")
    if may_be_annotations and read_annotations([path]).texts:
        return Texts()
    files = candidates(path) if path.is_dir() else [path]
    tried = [file for file in files if kind.holds(file)][:_TRIED] if isinstance(kind, Recordings) else []
    return Texts() if 2 * sum(map(_holds_texts, tried)) > len(tried) else kind


def _holds_texts(path: Path) -> bool:
    """Whether a file that is named as a recording is a term list or raw orders."""
    if path.suffix.lower() not in TABLE_SUFFIXES or _holds_numbers(path):
        return False
    plant = read_plant(path, JobTypes())
    return bool(plant.lists or plant.orders)


def _kind_of_job(job: JobSpec) -> InputKind:
    kind = input_kind(job)
    try:
        find_plugin("learner", job.learner)
        if job.encoder and job.learner.name in job.learner.built_in:  # a plug-in's setting may mean something else
            find_plugin("encoder", job.encoder)
    except BadInput as error:
        say(f"warning: taking the data for {kind.name}, as {error}", "yellow")
    return kind


def _kind_of_files(path: Path) -> InputKind | None:
    """Images or recordings, whichever there is more of. None if there is neither."""
    files = folders.files_below(path) if path.is_dir() else [path]
    images, recordings = Images(), Recordings()
    tables = list(filter(recordings.holds, files))
    unclear = [file for file in tables if file.suffix.lower() in _OF_ANNOTATIONS_TOO]
    image_count = sum(map(images.holds, files))
    counted = any(_is_recording(file, recordings, beside_images=bool(image_count)) for file in unclear[:_TRIED])
    if len(tables) - (0 if counted else len(unclear)) > image_count:
        return recordings
    return images if image_count else None


def _is_recording(path: Path, kind: Recordings, *, beside_images: bool) -> bool:
    """Beside images, a file of numbers that gives no window holds their boxes or their camera's settings."""
    try:
        return kind.check(path).samples > 0 or not beside_images
    except BadInput:
        return not beside_images and _holds_numbers(path)


def _holds_numbers(path: Path) -> bool:
    """Whether most lines are half numbers or more, as in a recording that is refused, and not in notes or CoNLL."""
    try:
        with path.open("rb") as file:
            start = file.read(_TRIED_BYTES).replace(b"\0", b"")  # without the zeros, UTF-16 has ASCII's digits
    except OSError:
        return False
    lines = [cells for line in start.splitlines() if (cells := re.findall(rb'[^\s,;|"]+', line))]
    return 2 * sum(2 * sum(map(bool, map(_NUMBER.match, cells))) >= len(cells) for cells in lines) > len(lines)


def _say_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings[:_SHOWN]:
        say(f"warning: {warning}", "yellow")
    if (more := len(warnings) - _SHOWN) > 0:
        say(f"and {more} more warnings, which --json lists", "yellow")


def _say_skipped(skipped: Sequence[object], *, in_json: bool) -> None:
    """`in_json` says that there will be a report, which lists them all."""
    for item in skipped[:_SHOWN]:
        say(f"skipped {item}", style="yellow")
    if (more := len(skipped) - _SHOWN) > 0:
        say(f"and {more} more{', which --json lists' if in_json else ''}", style="yellow")


# Files in class folders.


@dataclass(frozen=True)
class Found:
    """A file that could be read."""

    path: Path
    label: str | None
    """Its folder's. None for a file, or a folder of files, that was given by itself, and empty in no class folder."""
    part: str
    findings: Findings


@dataclass
class Survey:
    files: list[Found] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    spellings: dict[str, set[str]] = field(default_factory=dict)
    """The names of each class's folders."""
    lists: list[Path] = field(default_factory=list)
    """The lists of intervals."""

    def copies(self) -> list[list[Found]]:
        """The files that have one content. The first is the one that a scenario keeps: held out, if any is."""
        groups: dict[str, list[Found]] = {}
        for file in sorted(self.files, key=lambda file: -_PARTS.index(file.part)):
            groups.setdefault(file.findings.key, []).append(file)
        return list(groups.values())

    def classes(self) -> dict[str, Counter[str]]:
        """The distinct samples of each class in each part."""
        not_classes = {file.label for file in self.files if file.findings.labels is not None}
        counts: dict[str, Counter[str]] = {name: Counter() for name in self.spellings if name not in not_classes}
        spelt = {folded(name): name for name in self.spellings}
        for file, *_ in self.copies():
            own = {file.label: file.findings.samples} if file.findings.labels is None else file.findings.labels
            for label, count in own.items():
                if label:
                    counts.setdefault(spelt.setdefault(folded(label), label), Counter())[file.part] += count
        return counts


def _survey(path: Path, kind: InputKind, *, as_inbox: bool, reference: bool = False) -> Survey:
    """Read every file that an inbox, or else a scenario, would take."""
    if not path.is_dir():
        return Survey([Found(path, None, "train", kind.check(path))])
    survey, lists = Survey(), kind.lists.paths if isinstance(kind, Recordings) else {}
    if as_inbox and not folders.subfolders(path):  # one class's folder, about to be copied in
        files = [file for file in folders.files_below(path) if file not in lists]
        places: dict[Path, folders.Place | None] = dict.fromkeys(filter(kind.holds, files))
        left_out = {file: folders.misnamed(kind) for file in files if file not in places}
    else:
        found, left_out = folders.places_in(path, kind, as_inbox=as_inbox, reference=reference)
        places = dict(found)
    reasons, labels = dict(folders.by_folder(left_out)), dict[str, str]()
    for file, place in sorted(places.items(), key=lambda item: _PARTS.index(_part(item[1]))):
        label = labels.setdefault(folded(place.label), place.label) if place else None
        if place and label:
            spelling = next(name for name in file.relative_to(path).parts if folded(name) == folded(place.folder))
            survey.spellings.setdefault(label, set()).add(spelling)
        try:
            findings = kind.check_labelled(file, label) if label is not None else kind.check(file)
            survey.files.append(Found(file, label, _part(place), findings))
        except BadInput as error:
            reasons[file] = kind.without_path(str(error), file)
    reasons |= {file: kind.without_path(own.problem, file) for file, own in lists.items() if own.problem}
    survey.lists = [file for file in lists if file not in reasons]
    survey.skipped = [Skipped(str(file), None, reason) for file, reason in sorted(reasons.items())]
    return survey


def _part(place: folders.Place | None) -> str:
    return (place and place.part) or "train"


def _report_classes(path: Path, kind: InputKind, job: JobSpec | None, show: bool, as_json: bool) -> None:
    as_inbox = job.standing if job else not (path.is_dir() and folders.has_splits(path))
    kind = kind.within(path)
    if isinstance(kind, Recordings) and path.is_file() and (found := kind.read_list(path)):
        counted = f"{path} is a list of {len(found.intervals)} intervals: give the folder that holds it and its logs"
        raise BadInput(found.problem or counted)
    survey = _survey(path, kind, as_inbox=as_inbox, reference=bool(job and getattr(job.scenario, "reference", False)))
    _say_skipped(survey.skipped, in_json=bool(survey.files))
    if not survey.files:
        raise BadInput(f"no {kind.noun} could be read from {path}: correct what was skipped")
    report = {"kind": kind.name, **_summary(survey, min_samples(job) if job else PrototypeSettings().min_samples)}
    if isinstance(kind, Recordings):
        report |= _recordings_summary(survey, kind)
        for file in report["files"]:
            file["rate"] = common_rate(report["rates"].get(file["file"], ()))
    report["warnings"] = list(_warnings(report, mixes_rates=isinstance(kind, Recordings) and kind.mixes_rates))
    if not job and any(file.findings.labels and "normal" in file.findings.labels for file in survey.files):
        report["warnings"].append("healthy rows are counted as 'normal': a job gives their class in classes.normal")
    _say_warnings(report["warnings"])
    files = {file.path: file.label for file in survey.files}
    if as_json:
        print_json(report | (data_preview.files_document(kind, files) if show else {}))
        return
    _print(report, kind.unit)
    if show:
        data_preview.print_files(kind, files)


def _summary(survey: Survey, least: int) -> dict[str, Any]:
    classes, copies = survey.classes(), survey.copies()
    repeated = [group for group in copies if len(group) > 1]
    return {
        "samples": sum(file.findings.samples for file, *_ in copies),
        "labels": {name: counts.total() for name, counts in classes.items()},
        "parts": {part: {name: counts[part] for name, counts in classes.items() if counts[part]} for part in _PARTS},
        "duplicates": [[str(f.path) for f in group] for group in repeated if len({f.label for f in group}) == 1],
        "conflicts": [[str(f.path) for f in group] for group in repeated if len({f.label for f in group}) > 1],
        "merged": {name: sorted(spellings) for name, spellings in survey.spellings.items() if len(spellings) > 1},
        "min_samples": least,
        "too_small": [name for name, counts in classes.items() if counts["train"] < least],
        "files": [
            {"file": str(file.path), "label": file.label or None, "part": file.part, "samples": file.findings.samples}
            | dict(file.findings.counts)
            | ({} if file.findings.labels is None else {"labels": dict(file.findings.labels)})
            | {"notes": file.findings.notes}
            for file in survey.files
        ],
        "skipped": list(map(asdict, survey.skipped)),
    }


def _recordings_summary(survey: Survey, kind: Recordings) -> dict[str, Any]:
    found = {str(file.path): file.findings for file in survey.files if isinstance(file.findings, RecordingFindings)}
    spellings: dict[str, str] = {}  # of each column, as it was first seen
    for name in (name for findings in found.values() for name in findings.columns):
        spellings.setdefault(folded(name), name)
    held = {file: set(map(folded, findings.columns)) for file, findings in found.items()}
    lacking = {name: [file for file in found if key not in held[file]] for key, name in spellings.items()}
    rates = {file: findings.rates for file, findings in found.items()}
    labelled_by = {file: findings.labelled_by for file, findings in found.items() if findings.labelled_by}
    unlabelled = sum(findings.counts.get("unlabelled", 0) for findings in found.values())
    labels = {"labelled_by": labelled_by, "unlabelled": unlabelled, "lists": list(map(str, survey.lists))}
    return {
        **(labels if labelled_by or survey.lists else {}),
        **{key: sum(findings.counts[key] for findings in found.values()) for key in _COUNTS},
        "window": kind.settings.window,
        "stride": kind.settings.step,
        "rate": common_rate(rate for own in rates.values() for rate in own),
        "rates": {file: list(dict.fromkeys(own)) for file, own in rates.items() if own},
        "columns": list(lacking),
        "impossible_readings": [{"file": file, **asdict(one)} for file in found for one in found[file].impossible],
        "lacking_columns": {name: files for name, files in lacking.items() if files},
    }


def _warnings(report: dict[str, Any], *, mixes_rates: bool) -> Iterator[str]:
    for name in report["too_small"]:
        yield (
            f"the class {name!r} has too few samples to be taught: {report['parts']['train'].get(name, 0)} to "
            f"train on, and learner.min_samples is {report['min_samples']}"
        )
    for name, spellings in report["merged"].items():
        yield f"the folders {', '.join(map(repr, spellings))} are one class, {name!r}"
    lacking = report.get("lacking_columns", {})
    held = sum(len(report["files"]) - len(lacking.get(name, ())) for name in report.get("columns", ()))
    if lacking and held == len(report["files"]):
        yield 'the files differ in the name of their only column: set learner.encoder.columns to ["*"]'
        lacking = {}
    for name, files in lacking.items():
        yield f"a job that names the column {name!r} cannot use the files without it: {some(files)}"
    if not mixes_rates and (note := rates_note(report.get("rates", {}))):
        yield note
    for file in report.get("lists", ()):
        if not any(Path(file).name in source for source in report["labelled_by"].values()):
            yield f"{file} is a list of intervals, but labels no log: check its times, machines and files"
    for files in report["conflicts"]:
        yield f"the same content is in more than one class: {some(files)}; keep it in the right one only"
    for files in report["duplicates"]:
        yield f"these are copies, and count once: {some(files)}"
    yield from (note for file in report["files"] for note in file.get("notes", ()))


def _print(report: dict[str, Any], unit: str) -> None:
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
        fields |= {"rate": f"{report['rate']:g} Hz"} if report["rate"] else {}
        fields |= {"columns": ", ".join(report["columns"])} | {words: report[key] for key, words in _COUNTS.items()}
    if report.get("labelled_by"):
        fields["labelled by"] = some(list(dict.fromkeys(report["labelled_by"].values())))
        fields["unlabelled"] = f"{report['unlabelled']} windows cross a boundary or have no label, and teach nothing"
    print_fields(fields | {key: len(report[key]) for key in ("duplicates", "conflicts", "skipped")})


# Annotated texts, term lists and raw orders.


def _report_texts(path: Path, plant: PlantFiles, encoding: str | None, show: bool, as_json: bool) -> None:
    reading, has_any = plant.annotations, bool(plant.annotations.texts or plant.lists or plant.orders)
    if not has_any and len(reading.skipped) == 1:
        raise BadInput(str(reading.skipped[0]))
    _say_skipped(reading.skipped, in_json=has_any)
    if not has_any:
        expected = (
            "expected CoNLL, doccano, Label Studio or brat files, term lists and raw orders, "
            "or class folders of images or recordings"
        )
        step = "correct what was skipped" if reading.skipped else expected
        raise BadInput(f"no annotated text could be read from {path}: {step}")
    warnings = plant.warnings
    if reading.overlaps:
        warnings[0] = f"overlapping spans dropped: {reading.overlaps} (the longest wins, then the earliest)"
    corpus = with_matches(assemble(path, reading.by_file(), warnings.append, encoding), plant, warnings.append)
    _say_warnings(warnings)
    files = [asdict(file) | {"part": part_of(Path(file.file), path)} for file in reading.files]
    for format_, held in (("term list", plant.lists), ("raw orders", plant.orders)):
        files += [{"file": str(f), "format": format_, "samples": len(own), "part": "train"} for f, own in held.items()]
    counts = {"samples": len(reading.texts), "entities": sum(reading.labels.values()), "overlaps": reading.overlaps}
    links = link_counts((*corpus.train, *corpus.validation, *corpus.test))
    terms = dict(sorted(Counter(term.type for term in plant.terms).items()))
    matches = match_counts(corpus.train)
    orders = {"raw_orders": len(plant.texts), "matched_texts": sum(bool(sample.matches) for sample in corpus.train)}
    declared = {
        key: declared_types(path, encoding, name) if path.is_dir() else None
        for key, name in (("declared_types", DECLARATION), ("declared_links", LINK_DECLARATION))
    }
    shown = data_preview.text_entries(corpus, plant) if show else []
    if as_json:
        by_type = {"labels": reading.labels, "links": links, "terms": terms, "matches": matches}
        details = {**declared, "files": files, "warnings": warnings, "skipped": list(map(asdict, reading.skipped))}
        listed = {"texts": shown, "listed": list(map(asdict, plant.terms))} if show else {}
        print_json({"kind": "annotations", **counts, **orders, **by_type, **details, **listed})
        return
    print_table([{key.upper(): value for key, value in file.items()} for file in files])
    columns = {"ENTITIES": reading.labels} if reading.texts else {}
    columns |= {"TERMS": terms, "MATCHES": matches} if terms else {}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    if columns:
        print_lines([""])
        rows = [{"TYPE": name or "(none)"} | {key: own.get(name, 0) for key, own in columns.items()} for name in names]
        print_table(rows, "No text has an entity.")
    if links:
        print_lines([""])
        print_table([{"LINK": name, "COUNT": count} for name, count in links.items()])
    print_lines([""])
    fields = (
        counts
        | orders
        | {"skipped": len(reading.skipped)}
        | {key: ", ".join(own or []) for key, own in declared.items()}
    )
    print_fields({key.replace("_", " "): value for key, value in fields.items()})
    if show:
        data_preview.print_texts(shown, plant.terms)
