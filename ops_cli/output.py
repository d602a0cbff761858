"""What the user sees: results on stdout, and progress and logs on stderr."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import StrEnum

from rich.console import Console
from rich.table import Table
from rich.text import Text

from protofed.errors import BadInput, ProtofedError
from protofed.names import printable, some
from protofed.wire.documents import (
    Document,
    by_label,
    edge_document,
    in_order,
    job_document,
    phase_name,
    round_document,
    state_name,
    summary_document,
)
from protofed.wire.v1 import model_pb2
from protofed.wire.v1 import ops_pb2 as pb

# Writes to the terminal. Users' text is never read as markup or as control codes.

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    DOCCANO = "doccano"


def say(message: str, style: str = "") -> None:
    """A line of progress, on stderr."""
    stderr.print(Text(printable(message), style))


def ask(question: str) -> None:
    """Raise unless the answer on standard input is yes."""
    stderr.print(Text(f"{printable(question)} [y/N] "), end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("nothing was erased: answer y, or pass --yes")


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(rows: Sequence[Mapping[str, object]], empty: str = "") -> None:
    """The first row's keys are the headings. Nothing is cut to fit."""
    if not rows:
        say(empty)
        return
    table = Table(box=None, pad_edge=False)
    for heading in rows[0]:
        table.add_column(Text(printable(heading)))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row.values()))
    console = Console(width=10_000)
    with console.capture() as capture:
        console.print(table)
    print_lines(line.rstrip() for line in capture.get().splitlines())


def print_fields(fields: Mapping[str, object]) -> None:
    """One `name  value` line for each field that has a value."""
    shown = {name: printable(str(value)) for name, value in fields.items() if value}
    width = max(map(len, shown), default=0)
    print_lines(f"{name:{width}}  {text}" for name, text in shown.items())


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


# Users' text stays text in a spreadsheet.

_FORMULA = re.compile(r"\s*[-+=@－＋＝＠]|[\t\r]")
_NUMBER = re.compile(r"\s*[-+][0-9.,]*([eE][-+]?[0-9]+)?%?\s*")


def inert(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


# The objects that `--json` prints. Programs depend on these keys: add to them, and never change one.

__all__ = [
    "Document",
    "audit_document",
    "by_label",
    "edge_document",
    "job_document",
    "phase_name",
    "round_document",
    "state_name",
    "summary_document",
    "version_document",
]


def version_document(version: pb.VersionSummary) -> Document:
    return {
        "version": version.number,
        "model_sha256": version.model_sha256,
        "classes": version.classes,
        "bytes": version.size,
        "metrics": in_order(version.metrics),
        "promoted": version.promoted,
        "held_back": version.held_back or None,
    }


def audit_document(entry: pb.AuditEntry) -> Document:
    return {
        "time": entry.time.ToJsonString(),
        "actor": entry.actor or None,
        "address": entry.address,
        "action": entry.action,
        "subject": entry.subject,
        "outcome": entry.outcome,
    }


# Scores and weights as short text.

_ACCURACIES = {"accuracy": "accuracy", "old_accuracy": "old", "new_accuracy": "new"}
_WEIGHTS_SHOWN = 8


def scores_text(metrics: Mapping[str, float]) -> str:
    """The headline metrics, in columns that line up from round to round."""
    names = _ACCURACIES if "accuracy" in metrics else {name: name.replace("_", " ") for name in sorted(metrics)}
    return "  ".join(f"{name} {f'{metrics[key]:.1%}' if key in metrics else '-':>6}" for key, name in names.items())


def round_line(completed: pb.Round, job: pb.Job) -> str:
    weights = [f"{part.name} {part.weight:.3f}" for part in completed.edges]
    absent = [f"{a.name} ({a.kind})" for a in completed.absent if a.phase == model_pb2.PHASE_TRAINING]
    planned = job.rounds_planned
    number = f"{completed.number:{len(str(planned))}}" + ("" if job.standing else f"/{planned}")
    line = f"round {number}  {scores_text(completed.metrics) or 'not scored'}  weights: {some(weights, _WEIGHTS_SHOWN)}"
    return f"{line}  without: {some(absent, _WEIGHTS_SHOWN)}" if absent else line


# How a job stands, as `run`, `job watch` and `job show` print it.

_LABELS_SHOWN = 20


def print_job(job: pb.Job, more: Mapping[str, object] | None = None) -> None:
    by_label = {label: job.metrics_by_label[label].values for label in sorted(job.metrics_by_label)}
    unlearnt = [label for label, values in by_label.items() if "accuracy" in values and label not in job.classes]
    by_type = [f"{label} {values['f1']:.1%}" for label, values in by_label.items() if "f1" in values]
    learner = json.loads(job.job_json)["learner"]
    types = learner["types"] if learner["name"] == "entities" and job.metrics else []
    unscored = [name for name in types if name not in by_label]
    print_fields(
        {
            "job": job.name,
            "state": f"{state_name(job)}, round {job.round}" + ("" if job.standing else f" of {job.rounds_planned}"),
            "waiting for": job.waiting_for,
            "error": failure(job),
            "attention": "; ".join(alerts(job)),
            "serving": serving(job) if job.standing or job.promoted_version != job.round else "",
            "scores": scores_text(job.metrics),
            "f1 by type": some(by_type, _LABELS_SHOWN),
            "not scored": unscored and f"{some(unscored, _LABELS_SHOWN)} (no site annotates it in held-out texts)",
            "classes": some(job.classes, _LABELS_SHOWN),
            "not learnt": unlearnt
            and f"{some(unlearnt, _LABELS_SHOWN)} (never dealt, or too few samples; counted as wrong)",
            "stale": job.stale_classes and f"{some(job.stale_classes, _LABELS_SHOWN)} (no fresh prototypes came)",
            "model_sha256": job.model_sha256,
            **(more or {}),
        }
    )


def serving(job: pb.Job) -> str:
    return (f"version {job.promoted_version}" if job.promoted_version else "no version") + " (pinned)" * job.pinned


def alerts(job: pb.Job) -> list[str]:
    """What an operator should see to."""
    slow = [f"{share.edge} has been late, and is given less work" for share in job.shares if 0 < share.effort < 1]
    return [*(alert.message for alert in job.alerts), *slow]


def failure(job: pb.Job) -> str:
    """Why the job has failed. Why it is paused is an alert."""
    return "" if job.state == pb.JOB_STATE_PAUSED else job.error


def raise_unless_finished(job: pb.Job) -> None:
    if job.state != pb.JOB_STATE_FINISHED:
        raise ProtofedError(f"the job failed: {job.error}" if job.error else f"the job was {state_name(job)}")


# Lets a command use the edge's readers and word their findings itself.


@contextmanager
def quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
