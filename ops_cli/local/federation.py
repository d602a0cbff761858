"""Starts a real cloud and real edges on loopback, and sees one job through."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import joblib

from ops_cli.client import Client, connect
from ops_cli.display.documents import Document, summary_document
from ops_cli.local.folder import RunFolder
from ops_cli.local.plan import Plan
from ops_cli.local.processes import Children
from shared import disk
from shared.errors import Unreachable
from shared.job.class_names import ClassNames
from shared.job.learners import LearnerChoice
from shared.wire.channel import CALL_SECONDS
from shared.wire.documents import classes_document
from shared.wire.v1 import ops_pb2 as pb

_INVITE_SECONDS = 3600


@dataclass(frozen=True)
class Federation:
    client: Client
    children: Children
    folder: RunFolder
    plan: Plan

    @property
    def job_name(self) -> str:
        return self.plan.job.name

    def follow(self) -> Iterator[pb.GetJobResponse | Unreachable]:
        """The job's news, to its end."""
        yield from self.client.follow(self.job_name, self.children.check)
        self.children.check()

    def conclude(self) -> tuple[pb.Job, list[pb.Round]]:
        """Write the ended job's model, what a report needs, and last the summary."""
        job, rounds = self.client.job(self.job_name)
        if job.model_sha256:
            self.client.export(self.job_name, self.folder.model)
        if classes := self.client.classes(self.job_name):
            self.folder.write_classes(classes_document(classes))
        self.folder.write_summary(self.summary(job, rounds))
        return job, rounds

    def summary(self, job: pb.Job, rounds: list[pb.Round]) -> Document:
        """What `summary.json` holds and `run --json` prints."""
        return summary_document(job, rounds) | {"untaught_classes": self.untaught_classes(job)}

    def untaught_classes(self, job: pb.Job) -> list[str]:
        """The classes of the training data that the job's model cannot name. A retired class is not missed."""
        spec = self.plan.job
        if not job.classes and spec.learner.name not in LearnerChoice.built_in:  # a plug-in need not name its classes
            return []
        names = ClassNames(spec.classes, job.classes)
        scored = [label for label, metrics in job.metrics_by_label.items() if "accuracy" in metrics.values]
        taught = set(map(names, job.classes))
        return sorted({name for name in map(names, (*scored, *self.plan.classes)) if name and name not in taught})


@contextmanager
def running(
    plan: Plan, folder: RunFolder, listen: str, edge_options: Mapping[str, object], stop: Event | None = None
) -> Iterator[Federation]:
    """A cloud that has the job, and its edges. Setting `stop` is this run's Ctrl-C."""
    with Children(folder.logs, stop) as children, connect(_start_cloud(children, folder, listen)) as client:
        if plan.start and plan.job.start_from:
            client.import_(plan.start, plan.job.start_from)
        client.rpc.SubmitJob(pb.SubmitJobRequest(job_json=plan.job.model_dump_json()), timeout=CALL_SECONDS)
        _start_edges(children, client, plan, folder, edge_options)
        yield Federation(client, children, folder, plan)


def edge_threads(plan: Plan, runs_at_once: int = 1) -> int:
    """Fixed beforehand, so that the model hash does not depend on what else runs on the machine."""
    return max(int(joblib.cpu_count()) // (len(plan.edge_names) * runs_at_once), 1)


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
    for name in plan.edge_names:
        options = {
            "state": folder.state / "edges" / name,
            "data": data_sets,
            "name": name,
            "threads": edge_threads(plan),
            **{key: value for key, value in more.items() if value},
        }
        children.start(
            name, "edge", "serve", *(f"--{key}={value}" for key, value in options.items()), PROTOFED_INVITE=invite
        )
