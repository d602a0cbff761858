"""Starts a real cloud and real edges on loopback, and sees one job through."""

import time
from collections.abc import Mapping
from pathlib import Path

import joblib

from ops_cli.client import Client, connect
from ops_cli.display.documents import summary_document
from ops_cli.display.progress import show_progress
from ops_cli.local.folder import RunFolder
from ops_cli.local.plan import Plan
from ops_cli.local.processes import Children
from shared import disk
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb

_INVITE_SECONDS = 3600


def run_locally(
    plan: Plan, folder: RunFolder, listen: str, edge_options: Mapping[str, object]
) -> tuple[pb.Job, list[pb.Round]]:
    """Run the job to its end, and write its model and summary."""
    name = plan.job.name
    with Children(folder.logs) as children, connect(_start_cloud(children, folder, listen)) as client:
        if plan.start and plan.job.start_from:
            client.import_(plan.start, plan.job.start_from)
        client.rpc.SubmitJob(pb.SubmitJobRequest(job_json=plan.job.model_dump_json()), timeout=CALL_SECONDS)
        _start_edges(children, client, plan, folder, edge_options)
        show_progress(client.follow(name, children.check))
        children.check()
        job, rounds = client.job(name)
        if job.model_sha256:
            client.export(name, folder.model)
        folder.write_summary(summary_document(job, rounds))
        return job, rounds


def _start_cloud(children: Children, folder: RunFolder, listen: str) -> Path:
    """Returns the admin profile, which the cloud writes once it is listening."""
    state = folder.state / "cloud"
    profile = state / "admin.profile"
    profile.unlink(missing_ok=True)
    children.start("cloud", "cloud", "serve", "--state", state, "--listen", listen)
    while not profile.exists():
        children.check()
        time.sleep(0.02)
    return profile


def _start_edges(children: Children, client: Client, plan: Plan, folder: RunFolder, more: Mapping[str, object]) -> None:
    data_sets = disk.make_folder(folder.state / "data")
    if plan.data:
        (data_sets / plan.job.data_set).unlink(missing_ok=True)
        (data_sets / plan.job.data_set).symlink_to(plan.data)
    request = pb.CreateInviteRequest(name="edge", reusable=True, valid_seconds=_INVITE_SECONDS)
    invite = client.rpc.CreateInvite(request, timeout=CALL_SECONDS).invite
    # Fixed here, so that the model hash does not depend on what else runs on the machine.
    threads = max(joblib.cpu_count() // len(plan.edge_names), 1)
    for name in plan.edge_names:
        options = {
            "state": folder.state / "edges" / name,
            "data": data_sets,
            "name": name,
            "threads": threads,
            **{key: value for key, value in more.items() if value},
        }
        children.start(
            name, "edge", "serve", *(f"--{key}={value}" for key, value in options.items()), PROTOFED_INVITE=invite
        )
