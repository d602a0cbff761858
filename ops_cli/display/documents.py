"""The objects that `--json` prints. Programs depend on these keys: add to them, and never change one."""

from shared.wire.documents import (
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
from shared.wire.v1 import ops_pb2 as pb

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
