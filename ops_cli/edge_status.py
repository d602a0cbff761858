"""What `edge status` prints. It is read from the edge's state folder, so the edge need not be running."""

import sqlite3
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from edge_service.disputes import read_disputes
from edge_service.monitoring import read_alerts
from edge_service.serving.status import served_models
from edge_service.state import Membership, memberships
from edge_service.tasks.status import InboxStatus, read_status
from ops_cli.output import print_fields, print_lines, print_table, say
from protofed import storage
from protofed.errors import BadInput
from protofed.names import natural_order, some
from protofed.wire.documents import Document

_NOTES_SHOWN = 20


def require_edge_state(state: Path) -> None:
    if not (state / "edge.json").is_file():
        replicas = sorted((marker.parent.name for marker in state.glob("*/edge.json")), key=natural_order)
        hint = f"name one of its folders: {some(replicas)}" if replicas else "give the --state of `edge serve`"
        raise BadInput(f"{state} is not an edge's state folder: {hint}")


def site_document(state: Path) -> Document:
    """What `edge status --json` prints: the edge's alerts, and each job's served model and inbox."""
    require_edge_state(state)
    served, alerts = {model.job_id: model for model in served_models(state)}, read_alerts(state)
    standing = {folder.name: member for folder, member in memberships(state).items()}
    jobs = []
    for job_id in standing.keys() | served.keys():
        model, member = served.get(job_id), standing.get(job_id)
        erased_at = member and member.erased_at
        jobs.append(
            {
                "name": member.job.name if member else served[job_id].job,
                "inbox": str(member.folder) if member else None,
                "problem": (member and member.problem) or None,
                "alerts": [alert.document() for alert in alerts if alert.job_id in ("", job_id)],
                "kept_until": datetime.fromtimestamp(erased_at, UTC).date().isoformat() if erased_at else None,
                "version": model.version if model else None,
                "model_sha256": model.model_sha256 if model else None,
                "served_classes": list(model.classes) if model else [],
                "review_folder": str(model.review_folder) if model else None,
                "review_files": model.review_files if model else 0,
                "disputes": list(map(asdict, read_disputes(state / "jobs" / job_id))),
                **asdict(_inbox_status(state / "jobs" / job_id, member) if member else InboxStatus()),
            }
        )
    return {
        "running": storage.is_locked(state / "lock"),
        "alerts": [alert.document() for alert in alerts],
        "jobs": sorted(jobs, key=lambda job: str(job["name"])),
    }


def _inbox_status(folder: Path, member: Membership) -> InboxStatus:
    """A ledger that cannot be read, as on a full disk, becomes a warning: it must not hide alerts or other jobs."""
    try:
        return read_status(folder, member.job)
    except (BadInput, sqlite3.DatabaseError) as error:
        return InboxStatus(warnings=[f"the inbox cannot be shown: {error}"])


def print_site(document: Document) -> None:
    if not document["running"]:
        say("The edge is not running. This is how it stood when it stopped.", "yellow")
    if not document["jobs"]:
        say("It has no standing job, and serves no model.")
    for alert in document["alerts"]:
        if not any(alert in job["alerts"] for job in document["jobs"]):
            print_fields({"attention": alert["message"]})
    for number, job in enumerate(document["jobs"]):
        print_lines([""] * bool(number))
        _print_job(job)


def _print_job(job: Document) -> None:
    serving = f"version {job['version']}: {some(job['served_classes'], _NOTES_SHOWN) or 'no classes'}"
    print_fields(
        {
            "job": job["name"],
            "attention": "; ".join(alert["message"] for alert in job["alerts"]) or job["problem"],
            "cancelled": job["kept_until"] and f"what this edge has learnt is kept until {job['kept_until']}",
            "serving": serving if job["version"] else "nothing yet",
            "to review": job["review_files"] and f"{job['review_files']} in {job['review_folder']}",
            "inbox": job["inbox"],
            "files": ", ".join(f"{count} {verdict}" for verdict, count in job["files"].items() if count),
            "lessons": job["lessons"] and f"{job['lessons']} of the files, kept in the state folder",
            **{
                key.replace("_", " "): some([f"{name} ({count:,})" for name, count in job[key].items()], _NOTES_SHOWN)
                for key in ("term_lists", "raw_orders", "matches", "links")
            },
        }
    )
    for warning in job["warnings"]:
        say(f"warning: {warning}", "yellow")
    if job["classes"]:
        print_lines([""])
        has_references = any(entry["reference"] for entry in job["classes"])
        print_table([_class_row(entry, ["reference"] * has_references) for entry in job["classes"]])
    if job["disputes"]:
        print_lines(["", "The annotations that the model most disagrees with:"])
        print_table(list(map(_dispute_row, job["disputes"][:_NOTES_SHOWN])))
    if notes := job["notes"]:
        print_lines([""])
        print_table([{"FILE": n["file"], "VERDICT": n["verdict"], "WHY": n["reason"]} for n in notes[:_NOTES_SHOWN]])
        if (more := len(notes) - _NOTES_SHOWN) > 0:
            print_lines([f"and {more} more, which --json lists"])


def _dispute_row(dispute: Document) -> Document:
    return {
        "WORDS": dispute["words"],
        "ANNOTATED": dispute["annotated"] or "-",
        "THE MODEL SAYS": f"{dispute['found']} ({dispute['confidence']:.0%})",
        "TEXT": " ".join(dispute["text"].split()),
    }


def _class_row(entry: Document, further: list[str]) -> Document:
    keys = ("taught", "held_out", "waiting", "held_back", "unused", *further)
    counts = {key.upper().replace("_", " "): entry[key] for key in keys}
    return {"CLASS": entry["name"] or "(texts)", **counts, "NOTE": entry["reason"]}
