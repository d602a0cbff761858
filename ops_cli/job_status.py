"""How a job stands, as `run`, `job watch` and `job show` print it: its scores, its rounds and its live progress."""

import json
import time
from collections.abc import Collection, Iterable, Mapping

from ops_cli.output import print_fields, progress_bar, say
from protofed.errors import ProtofedError, Unreachable
from protofed.model import headline
from protofed.names import some
from protofed.wire.documents import state_name
from protofed.wire.v1 import model_pb2
from protofed.wire.v1 import ops_pb2 as pb

LABELS_SHOWN = 20
_EDGES_SHOWN = 8
_ACCURACIES = {"accuracy": "accuracy", "old_accuracy": "old", "new_accuracy": "new"}
_LINK_DETAILS = ("link_precision", "link_recall")
# In a log there is no bar, so a wait is reported once it has lasted this long.
_LONG_WAIT_SECONDS = 15


def print_job(job: pb.Job, more: Mapping[str, object] | None = None) -> None:
    """Print the job's state, scores and classes. `more` adds fields, or replaces those of the same name."""
    by_label = {label: job.metrics_by_label[label].values for label in sorted(job.metrics_by_label)}
    unlearnt = [label for label, values in by_label.items() if "accuracy" in values and label not in job.classes]
    by_type = [f"{label} {values['f1']:.1%}" for label, values in by_label.items() if "f1" in values]
    spec = json.loads(job.job_json)
    learner = spec["learner"]
    types = learner["types"] if learner["name"] == "entities" and job.metrics else []
    by_link = [f"{label} {values['link_f1']:.1%}" for label, values in by_label.items() if "link_f1" in values]
    unscored = [name for name in types if "f1" not in by_label.get(name, ())]
    unscored += [name for name in learner.get("links", ()) if types and "link_f1" not in by_label.get(name, ())]
    print_fields(
        {
            "job": job.name + " (private)" * spec.get("private", False),
            "state": f"{state_name(job)}, round {job.round}" + ("" if job.standing else f" of {job.rounds_planned}"),
            "waiting for": job.waiting_for,
            "error": failure(job),
            "attention": "; ".join(alerts(job)),
            "serving": serving(job) if job.standing or job.promoted_version != job.round else "",
            **score_fields(job.metrics),
            "f1 by type": some(by_type, LABELS_SHOWN),
            "link f1 by type": some(by_link, LABELS_SHOWN),
            "not scored": f"{some(unscored, LABELS_SHOWN)} (no site annotates it in held-out texts)"
            if unscored
            else unscored_text(job.unscored_classes),
            "classes": some(job.classes, LABELS_SHOWN),
            "not learnt": unlearnt
            and f"{some(unlearnt, LABELS_SHOWN)} (never dealt, or too few samples; counted as wrong)",
            "stale": job.stale_classes and f"{some(job.stale_classes, LABELS_SHOWN)} (no fresh prototypes came)",
            "model_sha256": job.model_sha256,
            **(more or {}),
        }
    )


def serving(job: pb.Job) -> str:
    """Which version the edges serve."""
    return (f"version {job.promoted_version}" if job.promoted_version else "no version") + " (pinned)" * job.pinned


def alerts(job: pb.Job) -> list[str]:
    """What an operator should see to."""
    slow = [f"{share.edge} has been late, and is given less work" for share in job.shares if 0 < share.effort < 1]
    return [*(alert.message for alert in job.alerts), *slow]


def failure(job: pb.Job) -> str:
    """Why the job has failed. A paused job's error is left out, as it is among the alerts."""
    return "" if job.state == pb.JOB_STATE_PAUSED else job.error


def raise_unless_finished(job: pb.Job) -> None:
    if job.state != pb.JOB_STATE_FINISHED:
        raise ProtofedError(f"the job failed: {job.error}" if job.error else f"the job was {state_name(job)}")


def scores_text(metrics: Mapping[str, float]) -> str:
    """The leading metrics, on one line."""
    names = {name: headline.title(name) for name in headline.leading(metrics) or headline.in_reading_order(metrics)}
    if "accuracy" in metrics and headline.HEADLINE not in metrics:
        names = _ACCURACIES
    if "link_f1" in metrics:  # `score_fields` has the rest
        names = {key: name for key, name in names.items() if key not in _LINK_DETAILS}
    figures = {name: headline.figure(metrics, key) if key in metrics else "-" for key, name in names.items()}
    return "  ".join(f"{name} {figure:>6}" for name, figure in figures.items())


def score_fields(metrics: Mapping[str, float]) -> dict[str, str]:
    """A line for each leading metric that says what it means, and one for the plain accuracies."""
    if headline.HEADLINE not in metrics:
        details = {key: metrics[key] for key in _LINK_DETAILS if key in metrics and "link_f1" in metrics}
        return {"scores": scores_text(metrics)} | ({"links": scores_text(details)} if details else {})
    fields = {
        headline.title(name): f"{headline.figure(metrics, name)}: {headline.MEANINGS[name]}"
        for name in headline.leading(metrics)
    }
    return fields | {"by sample": scores_text({key: metrics[key] for key in _ACCURACIES if key in metrics})}


def unscored_text(classes: Collection[str]) -> str:
    return f"{some(classes, LABELS_SHOWN)} (too few separate parts; the scores leave it out)" if classes else ""


def round_line(completed: pb.Round, job: pb.Job) -> str:
    """A round's scores, each edge's weight, and the edges that did not train."""
    weights = [f"{part.name} {part.weight:.3f}" for part in completed.edges]
    absent = [f"{a.name} ({a.kind})" for a in completed.absent if a.phase == model_pb2.PHASE_TRAINING]
    planned = job.rounds_planned
    number = f"{completed.number:{len(str(planned))}}" + ("" if job.standing else f"/{planned}")
    line = f"round {number}  {scores_text(completed.metrics) or 'not scored'}  weights: {some(weights, _EDGES_SHOWN)}"
    return f"{line}  without: {some(absent, _EDGES_SHOWN)}" if absent else line


def show_progress(updates: Iterable[pb.GetJobResponse | Unreachable]) -> None:
    """Say a line for each round and each new alert. On a terminal, a bar shows the step under way."""
    with progress_bar() as progress:
        bar = progress.add_task("connecting", total=None)
        last_line_at, reported = time.monotonic(), ""
        alerted: list[str] = []
        for update in updates:
            if isinstance(update, Unreachable):
                status = f"{update} (still trying)"
            else:
                status = _status(update.job)
                progress.update(bar, total=update.job.rounds_planned or None, completed=_rounds_done(update.job))
                for completed in update.rounds:
                    say(round_line(completed, update.job))
                    last_line_at = time.monotonic()
                if not update.more_rounds:
                    for alert in (current := alerts(update.job)):
                        if alert not in alerted:
                            say(alert, "yellow")
                    alerted = current
            progress.update(bar, description=status)
            if progress.disable and status != reported and time.monotonic() - last_line_at > _LONG_WAIT_SECONDS:
                say(status)
                last_line_at, reported = time.monotonic(), status


def _status(job: pb.Job) -> str:
    doing = f"waiting for {job.waiting_for}" if job.waiting_for else state_name(job)
    return f"round {job.round}: {doing}" if job.round else doing


def _rounds_done(job: pb.Job) -> float:
    """The bar's position. Training takes most of a round, so its progress stands for the round's."""
    if job.phase != model_pb2.PHASE_TRAINING:
        return job.round
    return job.round - 1 + sum(share.progress for share in job.shares) / max(len(job.shares), 1)
