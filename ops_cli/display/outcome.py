"""How a job stands, as `run`, `job watch` and `job show` print it."""

from collections.abc import Mapping

from ops_cli.display import figures
from ops_cli.display.documents import state_name
from ops_cli.display.terminal import print_fields
from shared.errors import ProtofedError
from shared.wire.v1 import ops_pb2 as pb


def print_job(job: pb.Job, more: Mapping[str, object] | None = None) -> None:
    print_fields(
        {
            "job": job.name,
            "state": f"{state_name(job)}, round {job.round} of {job.rounds_planned}",
            "waiting for": job.waiting_for,
            "error": job.error,
            "scores": figures.scores(job.metrics),
            "model_sha256": job.model_sha256,
            **(more or {}),
        }
    )


def raise_unless_finished(job: pb.Job) -> None:
    if job.state != pb.JOB_STATE_FINISHED:
        raise ProtofedError(f"the job failed: {job.error}" if job.error else f"the job was {state_name(job)}")
