"""The objects that `--json` prints. Programs depend on these keys: add to them, and never change one."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from shared.wire.v1 import model_pb2
from shared.wire.v1 import ops_pb2 as pb

Document = dict[str, Any]


def state_name(job: pb.Job) -> str:
    return pb.JobState.Name(job.state).removeprefix("JOB_STATE_").lower()


def phase_name(of: pb.Job | pb.Absence) -> str | None:
    return model_pb2.Phase.Name(of.phase).removeprefix("PHASE_").lower() if of.phase else None


def job_document(job: pb.Job) -> Document:
    return {
        "name": job.name,
        "state": state_name(job),
        "round": job.round,
        "rounds_planned": job.rounds_planned,
        "phase": phase_name(job),
        "waiting_for": job.waiting_for or None,
        "error": job.error or None,
        "submitted_at": job.submitted_at.ToJsonString(),
        "model_sha256": job.model_sha256 or None,
        "metrics": _sorted(job.metrics),
        "standing": job.standing,
        "promoted_version": job.promoted_version or None,
        "pinned": job.pinned,
        "held_back": job.held_back or None,
        "problems": {share.edge: share.problem for share in job.shares if share.problem},
        "late": [share.edge for share in job.shares if share.late_rounds],
        "stale_classes": list(job.stale_classes),
    }


def summary_document(job: pb.Job, rounds: Iterable[pb.Round]) -> Document:
    return {
        **job_document(job),
        "classes": list(job.classes),
        "metrics_by_label": by_label(job),
        "shares": [_share(share) for share in job.shares],
        "job": json.loads(job.job_json),
        "rounds": [round_document(completed) for completed in rounds],
    }


def by_label(of: pb.Job | pb.Round) -> Document:
    return {label: _sorted(metrics.values) for label, metrics in _sorted(of.metrics_by_label).items()}


def _share(share: pb.Share) -> Document:
    return {
        "share": share.number,
        "edge": share.edge or None,
        "late_rounds": share.late_rounds,
        "effort": share.effort or 1.0,
    }


def round_document(completed: pb.Round) -> Document:
    return {
        "round": completed.number,
        "model_sha256": completed.model_sha256,
        "seconds": round(completed.seconds, 3),
        "metrics": _sorted(completed.metrics),
        **({"metrics_by_label": by_label(completed)} if completed.metrics_by_label else {}),
        "edges": [_contribution(part) for part in completed.edges],
        "absent": [_absence(absence) for absence in completed.absent],
        "stale_classes": list(completed.stale_classes),
    }


def _absence(absence: pb.Absence) -> Document:
    return {
        "name": absence.name,
        "share": absence.share,
        "phase": phase_name(absence),
        "kind": absence.kind,
        "reason": absence.reason or None,
    }


def _contribution(part: pb.Contribution) -> Document:
    document = {
        "name": part.name,
        "share": part.share,
        "samples": part.samples,
        "weight": part.weight,
        "local_credibility": part.local_credibility if part.HasField("local_credibility") else None,
        "global_credibility": part.global_credibility if part.HasField("global_credibility") else None,
        "training_metrics": _sorted(part.training_metrics),
    }
    if part.HasField("new_prototypes"):
        document["bytes_sent"] = part.bytes_sent
        for key, prototypes in (("old_prototypes", part.old_prototypes), ("new_prototypes", part.new_prototypes)):
            document[key] = {entry.class_name: list(entry.vector) for entry in prototypes.prototypes}
    return document


def edge_document(edge: pb.Edge) -> Document:
    present = "working" if edge.jobs else "standing by"
    return {
        "name": edge.name,
        "state": "revoked" if edge.revoked else present if edge.online else "offline",
        "online": edge.online,
        "device": edge.device,
        "software_version": edge.software_version,
        "jobs": list(edge.jobs),
        "enrolled_at": edge.enrolled_at.ToJsonString(),
    }


def version_document(version: pb.VersionSummary) -> Document:
    return {
        "version": version.number,
        "model_sha256": version.model_sha256,
        "classes": version.classes,
        "bytes": version.size,
        "metrics": _sorted(version.metrics),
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


def _sorted(mapping: Mapping[str, Any]) -> Document:
    """Protobuf maps have no order."""
    return dict(sorted(mapping.items()))
