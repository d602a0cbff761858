"""`protofed evaluate`: scores an exported model, or a running edge, on labelled files."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from edge_service.serving.model_info import ModelInfo
from edge_service.serving.results import RECORDINGS, TEXTS
from ops_cli.asked_model import AskedModel, open_model
from ops_cli.commands.common import AsJson, AskedEdge, AskedExport, AskedJob, AskedSite, Device, ModelsFolder
from ops_cli.output import print_fields, print_json, print_lines, print_table, progress_bar, say
from protofed.errors import BadInput
from protofed.names import some

_AT_ONCE = 32
_SHOWN = 10
_MISTAKES_SHOWN = 4
_TEXT_SHOWN = 80
_PERCENTAGES = ("escapes", "false_rejects", "false_alarms", "accuracy", "file_accuracy", "f1", "precision", "recall")
_LINK_SCORES = ("link_f1", "link_precision", "link_recall")

Report = Mapping[str, Any]
_Result = TypeVar("_Result")


def evaluate(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A folder of class folders; or an annotation file, or their folder.")
    ],
    model: AskedExport = None,
    state: AskedEdge = None,
    site: AskedSite = None,
    job: AskedJob = "",
    models: ModelsFolder = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled files, and show its mistakes."""
    if not path.exists():
        raise BadInput(f"{path} does not exist")
    likely = partial(_likely_kinds, path)
    with open_model(model, state, site, job, likely, device=device, models=models, trial=True) as asked:
        report = _of_texts(asked, path) if asked.reads == TEXTS else _of_classes(asked, path)
    for warning in (*report["warnings"], *_skips(report["skipped"])):
        say(f"warning: {warning}", "yellow")
    if as_json:
        print_json(report)
        return
    print_fields(_fields(report, path))
    for rows in (list(_class_rows(report)), _link_rows(report), list(map(_worst_row, report["worst"][:_SHOWN]))):
        if rows:
            print_lines([""])
            print_table(rows)


def _likely_kinds(path: Path, served: Sequence[ModelInfo]) -> set[str]:
    """Recordings share their suffixes with the notes beside images, so other kinds come first."""
    from edge_service.inputs.folders import files_below

    suffixes = {file.suffix.lower() for file in files_below(path)} if path.is_dir() else set()
    fitting = {model.reads for model in served if suffixes.intersection(model.suffixes)}
    return fitting - {RECORDINGS} or fitting or {TEXTS}


def _of_classes(asked: AskedModel, folder: Path) -> Report:
    from edge_service.evaluation.classes import score_classes
    from edge_service.evaluation.labelled import class_names, file_type, labelled_files, with_own_labels

    kind = file_type(folder, asked.reads, asked.suffixes, asked.label_rules)
    labelled = labelled_files(folder, kind, asked.classes, asked.label_rules)
    answers = _with_progress(asked.classify, [str(file.path) for file in labelled.items])
    labelled, results = with_own_labels(labelled, answers, kind, class_names(asked.label_rules, asked.classes))
    return score_classes(labelled, results, asked.classes, asked.label_rules)


def _of_texts(asked: AskedModel, path: Path) -> Report:
    from edge_service.evaluation.labelled import labelled_texts
    from edge_service.evaluation.texts import score_texts

    labelled = labelled_texts(path, asked.encoding)
    results = _with_progress(asked.extract, [text.text for text in labelled.items])
    return score_texts(
        labelled, results, asked.classes, json.loads(asked.label_rules.files_json or "{}").get("links", ())
    )


def _with_progress(ask: Callable[[list[str]], list[_Result]], inputs: list[str]) -> list[_Result]:
    with progress_bar() as progress:
        starts = progress.track(range(0, len(inputs), _AT_ONCE), description=f"scoring {len(inputs):,} inputs")
        return [result for start in starts for result in ask(inputs[start : start + _AT_ONCE])]


def _skips(skipped: Sequence[Mapping[str, Any]]) -> list[str]:
    from edge_service.inputs.folders import by_folder

    places = {Path(s["file"] + (f", line {s['line']}" if s["line"] else "")): s["reason"] for s in skipped}
    lines = [f"{why}; skipped" if str(path) in why else f"skipped {path}: {why}" for path, why in by_folder(places)]
    return lines if len(lines) <= _SHOWN else [*lines[:_SHOWN], f"skipped {len(skipped):,} in all, which --json lists"]


def _fields(report: Report, path: Path) -> dict[str, object]:
    units = (unit for unit in ("windows", "files", "texts") if unit in report)
    counts = " in ".join(f"{report[unit]:,} {unit[:-1] if report[unit] == 1 else unit}" for unit in units)
    source = f"the {report['part']} part of {path}" if report["part"] else path
    skipped = f"; {len(report['skipped']):,} skipped" if report["skipped"] else ""
    fields: dict[str, object] = {
        "model": f"{report['job']}, version {' and then '.join(map(str, report['versions']))}",
        "scored on": f"{counts} of {source}{skipped}",
    }
    if "balanced_accuracy" in report:
        mean, low, high = (report[f"balanced_accuracy{end}"] for end in ("", "_low", "_high"))
        fields["balanced accuracy"] = f"{mean:.1%} (95% interval {low:.1%} to {high:.1%})"
    fields |= {key.replace("_", " "): f"{report[key]:.1%}" for key in _percentages(report)}
    fields |= {key.replace("_", " "): f"{report[key]:.1%}" for key in _LINK_SCORES if key in report}
    decimals = (key for key in ("auroc", "calibration_error") if report.get(key) is not None)
    fields |= {key.replace("_", " "): f"{report[key]:.3f}" for key in decimals}
    counted = "left out" if "texts" in report else "counted as wrong"
    if unlearnt := report["unlearnt_classes"]:
        fields["not learnt"] = f"{some(unlearnt, _SHOWN)} (not in the model; {counted})"
    if links := report.get("unlearnt_links"):
        fields["links not learnt"] = f"{some(links, _SHOWN)} (not in the model; left out)"
    if unscored := report["unscored_classes"]:
        fields["not scored"] = f"{some(unscored, _SHOWN)} (not in the data)"
    return fields


def _percentages(report: Report) -> list[str]:
    """With a normal class, false alarms are the false rejects."""
    repeated = "false_alarms" if "false_rejects" in report else ""
    return [key for key in _PERCENTAGES if report.get(key) is not None and key != repeated]


def _class_rows(report: Report) -> Iterator[dict[str, object]]:
    """The confusion, as a list of each class's mistakes: a grid of many classes would not fit."""
    keys = [key for key in _percentages(report) if key != "file_accuracy"]
    for label, scores in report["by_label"].items():
        answers = report["confusion"].get(label, {})
        mistakes = [f"{name or 'nothing'} ({count})" for name, count in answers.items() if name != label]
        yield {
            "TYPE" if "texts" in report else "CLASS": label,
            "COUNT": sum(answers.values()),
            **{key.upper().replace("_", " "): f"{scores[key]:.1%}" if key in scores else "-" for key in keys},
            "TAKEN FOR": some(mistakes, _MISTAKES_SHOWN) or "-",
        }


def _link_rows(report: Report) -> list[dict[str, object]]:
    return [
        {"LINK": name, "COUNT": scores["count"]} | {key[5:].upper(): f"{scores[key]:.1%}" for key in _LINK_SCORES}
        for name, scores in report.get("by_link", {}).items()
    ]


def _worst_row(entry: Mapping[str, Any]) -> dict[str, object]:
    if "missed" in entry:
        text = entry["input"] if len(entry["input"]) <= _TEXT_SHOWN else f"{entry['input'][:_TEXT_SHOWN]}..."
        spans = {key: [f"{span['text']} ({span['type']})" for span in entry[key]] for key in ("missed", "spurious")}
        return {"WORST TEXTS": text} | {key.upper(): some(listed) or "-" for key, listed in spans.items()}
    row = {"WORST INPUTS": entry["input"], "CLASS": entry["label"], "ANSWER": entry["answer"] or "-"}
    row["CONFIDENCE"] = f"{entry['confidence']:.1%}" if entry["confidence"] else "-"
    if "verdict" in entry:
        row |= {"VERDICT": entry["verdict"], "SCORE": "-" if entry["score"] is None else f"{entry['score']:.2f}"}
    if "windows" in entry:
        row["WRONG WINDOWS"] = f"{entry['wrong_windows']} of {entry['windows']}"
    return row
