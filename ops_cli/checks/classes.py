"""Reports on images and recordings."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from edge_service.data import folders
from ops_cli.checks.files import USUAL_WINDOWS, image_content, recording_content
from ops_cli.checks.skips import say_skipped
from ops_cli.checks.survey import PARTS, Survey, take_survey
from ops_cli.display.terminal import print_fields, print_json, print_lines, print_table, say
from shared.errors import BadInput
from shared.job.learners import PrototypeSettings
from shared.job.spec import JobSpec
from shared.names import some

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
