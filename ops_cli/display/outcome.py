"""How a job stands, as `run`, `job watch` and `job show` print it."""

import json
from collections.abc import Mapping

from ops_cli.display import figures
from ops_cli.display.documents import state_name
from ops_cli.display.terminal import print_fields
from shared.errors import ProtofedError
from shared.names import some
from shared.wire.v1 import ops_pb2 as pb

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
            "scores": figures.scores(job.metrics),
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
