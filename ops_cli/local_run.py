"""A whole federation on this machine: a real cloud and real edges on loopback, as separate processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Self

import joblib

from ops_cli.client import Client, connect
from ops_cli.output import Document, say, summary_document
from ops_cli.run_plan import Plan
from protofed import storage
from protofed.errors import BadInput, ProtofedError, Unreachable
from protofed.job.learners import LearnerChoice
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec
from protofed.wire.channel import CALL_SECONDS
from protofed.wire.documents import classes_document
from protofed.wire.proxy import DIRECT, choose_proxy
from protofed.wire.v1 import ops_pb2 as pb

# The folder that a local run writes.

FORMAT = 1
CLASSES_FORMAT = 1
SUMMARY, CLASSES, STATE = "summary.json", "classes.json", "state"
_RECORD = "run.json"


def interrupted_job(path: Path) -> JobSpec | None:
    """The job that a run in this folder has begun and not ended."""
    if (path / SUMMARY).exists() or not (path / _RECORD).exists():
        return None
    return JobSpec.check(storage.read_document(path / _RECORD, FORMAT, "run record").get("job"))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary = path / SUMMARY
        self._classes = path / CLASSES
        self.model = path / "model"
        self.logs = path / "logs"
        self.state = path / STATE
        self._replaced = path / "replaced-model"
        self._record = path / _RECORD
        path.mkdir(parents=True, exist_ok=True)
        self._lock = storage.try_lock(path / ".lock")
        if self._lock is None:
            raise ProtofedError(f"another run is using {path}: choose another --out")

    def begin(self, job: JobSpec, data: Path | None, *, overwrite: bool) -> bool:
        """Ready the folder, and say whether it holds this very run, interrupted. Results go only with `overwrite`."""
        record = {"job": job.model_dump(mode="json"), "data": data and str(data)}
        parts = [part for part in (self.summary, self._classes, self.model, self.logs, self.state) if part.exists()]
        if self._record.exists():
            earlier = storage.read_document(self._record, FORMAT, "run record")
            # Compared as jobs, since a later release fills in more defaults.
            same = earlier.get("data") == record["data"] and JobSpec.check(earlier.get("job")) == job
            if same and not overwrite and not self.summary.exists():
                return True
            has_results = any(self.state.glob("cloud/jobs/*/version-[1-9]*")) or self.model.exists()
            if has_results and not overwrite:
                raise BadInput(f"{self.path} holds an earlier run: choose another --out, or pass --overwrite")
        elif parts:
            raise BadInput(f"{parts[0]} exists and is not from a run: choose another --out")
        if self.model.exists():  # kept until there is a new one, as the new run may not even start
            shutil.rmtree(self._replaced, ignore_errors=True)
            self.model.rename(self._replaced)
        for part in filter(Path.exists, parts):
            shutil.rmtree(part) if part.is_dir() else part.unlink()
        storage.write_document(self._record, FORMAT, record)
        return False

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def write_classes(self, classes: Document) -> None:
        storage.write_document(self._classes, CLASSES_FORMAT, classes)

    def write_summary(self, summary: Document) -> None:
        storage.write_bytes(self.summary, f"{json.dumps(summary, ensure_ascii=False, indent=2)}\n".encode())
        if summary["state"] == "finished":
            shutil.rmtree(self._replaced, ignore_errors=True)


# The child processes of a local run: their logs, their warnings, their deaths and their end.

_STOP_SECONDS = 5


class Child:
    def __init__(self, name: str, arguments: Sequence[object], secrets: Mapping[str, str], log: Path) -> None:
        self.name = name
        self.log = log
        self.warnings: list[str] = []
        self._last_line = ""
        # The user's own PROTOFED_* variables describe another cloud or edge.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PROTOFED_")}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ops_cli", *map(str, arguments), "--tethered"],
            env={**environment, "PROTOFED_PROXY": DIRECT, **secrets},  # https_proxy stays, for the model hub
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches the parent alone, which stops the children in order
        )
        self._reader = threading.Thread(target=self._read, name=name, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as output, self.log.open("a", buffering=1) as log:
            for line in output:
                log.write(line)
                self._last_line = line.strip()
                _, found, warning = self._last_line.partition(" WARNING ")
                if found and not warning.endswith("(still trying)"):
                    self.warnings.append(warning)

    def check(self) -> None:
        """Raise the child's error if it has ended."""
        status = self.process.poll()
        if status is None:
            return
        self._reader.join(_STOP_SECONDS)
        if status < 0:
            hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
            cause = f"was killed by {signal.Signals(-status).name}{hint}"
        else:
            cause = f"stopped: {self._last_line.removeprefix('error: ')}" if status else "was told to stop"
        raise ProtofedError(f"{self.name} {cause} (log: {self.log})")


class Children:
    """On leaving the `with` block, however that happens, none of them is left."""

    def __init__(self, logs: Path, stop: threading.Event | None = None) -> None:
        self._logs = logs
        self._stop = stop
        self._children: list[Child] = []
        self._shown: set[str] = set()
        logs.mkdir(exist_ok=True)
        choose_proxy(DIRECT)  # from here on, this process's cloud is one of them

    def start(self, name: str, *arguments: object, **secrets: str) -> None:
        """Run `protofed ARGUMENTS`. Secrets go in the environment, where other users cannot list them."""
        self._children.append(Child(name, arguments, secrets, self._logs / f"{name}.log"))

    def check(self) -> None:
        """Pass on new warnings, each once however many edges give it, and raise if a child has ended."""
        if self._stop and self._stop.is_set():
            raise KeyboardInterrupt
        for child in self._children:
            while child.warnings:
                if (warning := child.warnings.pop(0)) not in self._shown:
                    self._shown.add(warning)
                    say(f"warning: {warning}", style="yellow")
            child.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        processes = [child.process for child in reversed(self._children)]
        try:
            for process in processes:
                process.terminate()
            deadline = time.monotonic() + _STOP_SECONDS
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(deadline - time.monotonic())
        finally:
            for process in processes:
                process.kill()
                process.wait()


# Starts a real cloud and real edges on loopback, and sees one job through.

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
        self.folder.write_classes(classes_document(self.client.classes(self.job_name)))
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
    data_sets = storage.make_folder(folder.state / "data")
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
