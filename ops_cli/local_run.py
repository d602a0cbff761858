"""A whole federation on this machine: a real cloud and real edges on loopback, each a child process."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Event, Thread
from typing import Self

import joblib

from ops_cli.client import Client, connect
from ops_cli.output import say
from ops_cli.run_folder import RunFolder
from ops_cli.run_plan import Plan
from protofed import storage
from protofed.errors import ProtofedError, Unreachable
from protofed.job.learners import LearnerChoice
from protofed.job.policies import ClassNames
from protofed.job.scenarios import TextScenario
from protofed.model.exported import ExportedModel
from protofed.names import printable
from protofed.private.cipher import KeyRing
from protofed.wire.channel import CALL_SECONDS
from protofed.wire.documents import Document, classes_document, summary_document
from protofed.wire.proxy import DIRECT, choose_proxy
from protofed.wire.v1 import ops_pb2 as pb

_INVITE_SECONDS = 3600
_STOP_SECONDS = 5
# It warns when an edge retries a call. The run watches its cloud itself, so those warnings stay in the log.
_RETRY_LOGGER = "edge_service.agent.cloud_client"


@dataclass(frozen=True)
class Federation:
    """A running cloud and its edges, with one job."""

    client: Client
    children: "Children"
    folder: RunFolder
    plan: Plan
    key_file: Path | None = None

    def follow(self) -> Iterator[pb.GetJobResponse | Unreachable]:
        """Yield the job's progress until it ends. Raises if a child process dies."""
        yield from self.client.follow(self.plan.job.name, self.children.check)
        self.children.check()

    def write_results(self) -> tuple[pb.Job, list[pb.Round]]:
        """Write the ended job's model and summary to the run's folder, and return the job with its rounds."""
        job, rounds = self.client.job(self.plan.job.name)
        if job.model_sha256:
            self.client.export(job.name, self.folder.model, key_file=self.key_file)
        self.folder.finish(self.summary(job, rounds), classes_document(self.client.classes(job.name)))
        return job, rounds

    def keep_term_lists(self) -> None:
        """Keep the data's lists for `predict` and `records`. They are not in the model's folder, which is passed on."""
        job, data = self.plan.job, self.plan.data
        if data and data.is_dir() and isinstance(job.scenario, TextScenario):
            from edge_service.inputs.orders import read_plant
            from edge_service.inputs.registry import input_kind
            from edge_service.inputs.texts import Texts
            from edge_service.terms.vocabulary import keep_vocabulary

            if isinstance(kind := input_kind(job), Texts):
                roots = [data / site for site in self.plan.sites] or [data]
                if terms := [term for root in roots for term in read_plant(root, kind.job_types, job.files).terms]:
                    keep_vocabulary(self.folder.state, [], terms)

    def summary(self, job: pb.Job, rounds: list[pb.Round]) -> Document:
        """What `summary.json` holds and `run --json` prints."""
        summary = summary_document(job, rounds) | {"untaught_classes": self.untaught_classes(job)}
        if self.plan.job.private and job.model_sha256:  # the cloud's hash differs with each run's key
            summary["model_sha256"] = ExportedModel.read(self.folder.model).version.content_sha256
            summary["encrypted_sha256"] = job.model_sha256
        return summary

    def untaught_classes(self, job: pb.Job) -> list[str]:
        """The classes of the training data that the job's model cannot name, other than retired ones."""
        spec = self.plan.job
        if not job.classes and spec.learner.name not in LearnerChoice.built_in:  # a plug-in need not name its classes
            return []
        names = ClassNames(spec.classes, job.classes)
        scored = [label for label, metrics in job.metrics_by_label.items() if "accuracy" in metrics.values]
        taught = set(map(names, job.classes))
        return sorted({name for name in map(names, (*scored, *self.plan.classes)) if name and name not in taught})


@contextmanager
def start_federation(
    plan: Plan, folder: RunFolder, listen: str, edge_options: Mapping[str, object], stop: Event | None = None
) -> Iterator[Federation]:
    """Start a cloud, submit the job and start its edges. Setting `stop` acts as Ctrl-C for this run alone."""
    choose_proxy(DIRECT)  # from here on, this process calls only its own cloud
    key_file = _trial_key(folder) if plan.job.private else None
    with Children(folder.logs, stop) as children, connect(_start_cloud(children, folder, listen)) as client:
        if plan.start and plan.job.start_from:
            client.import_(plan.start, plan.job.start_from, key_file if plan.start.job.private else None)
        client.rpc.SubmitJob(pb.SubmitJobRequest(job_json=plan.job.model_dump_json()), timeout=CALL_SECONDS)
        federation = Federation(client, children, folder, plan, key_file)
        _start_edges(federation, {**edge_options, "key-file": key_file})
        yield federation


def edge_threads(plan: Plan, runs_at_once: int = 1) -> int:
    """Each edge's part of the cores. It ignores what else runs on the machine, as the model hash depends on it."""
    return max(int(joblib.cpu_count()) // (len(plan.edge_names) * runs_at_once), 1)


def _trial_key(folder: RunFolder) -> Path:
    """The run's own key file, which it needs again if it is resumed."""
    path = storage.make_folder(folder.state) / "plants.key"
    if not path.exists():
        KeyRing().with_new_key().write(path)
    return path


def _start_cloud(children: "Children", folder: RunFolder, listen: str) -> Path:
    """Returns the admin profile, which the cloud writes once it is listening."""
    state = folder.state / "cloud"
    profile = state / "admin.profile"
    profile.unlink(missing_ok=True)
    children.start("cloud", "cloud", "serve", "--state", state, "--listen", listen)
    while not profile.exists():
        children.check()
        time.sleep(0.02)
    return profile


def _start_edges(federation: Federation, edge_options: Mapping[str, object]) -> None:
    plan, state = federation.plan, federation.folder.state
    data_sets = storage.make_folder(state / "data")
    if plan.data:
        (data_sets / plan.job.data_set).unlink(missing_ok=True)
        (data_sets / plan.job.data_set).symlink_to(plan.data)
    request = pb.CreateInviteRequest(name="edge", reusable=True, valid_seconds=_INVITE_SECONDS)
    invite = federation.client.rpc.CreateInvite(request, timeout=CALL_SECONDS).invite
    for name in plan.edge_names:
        options = {"state": state / "edges" / name, "data": data_sets, "name": name, "threads": edge_threads(plan)}
        options |= {key: value for key, value in edge_options.items() if value}
        flags = [f"--{key}={value}" for key, value in options.items()]
        federation.children.start(name, "edge", "serve", *flags, PROTOFED_INVITE=invite)


class Children:
    """A run's child processes. Leaving the `with` block, however that happens, ends them all."""

    def __init__(self, logs: Path, stop: Event | None = None) -> None:
        self._logs = logs
        self._stop = stop
        self._children: list[Child] = []
        self._shown: set[str] = set()

    def __enter__(self) -> Self:
        self._logs.mkdir(exist_ok=True)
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

    def start(self, name: str, *arguments: object, **secrets: str) -> None:
        """Run `protofed ARGUMENTS`. Secrets go in the environment, where other users cannot list them."""
        self._children.append(Child(name, arguments, secrets, self._logs / f"{name}.log"))

    def check(self) -> None:
        """Show new warnings, each once however many edges give it, and raise if a child has ended."""
        if self._stop and self._stop.is_set():
            raise KeyboardInterrupt
        for child in self._children:
            while child.warnings:
                if (warning := child.warnings.pop(0)) not in self._shown:
                    self._shown.add(warning)
                    say(f"warning: {warning}", "yellow")
            child.check()


class Child:
    """One service. It logs as JSON, from which a thread picks out its warnings and writes a plain log file."""

    def __init__(self, name: str, arguments: Sequence[object], secrets: Mapping[str, str], log: Path) -> None:
        self.warnings: list[str] = []
        self._name = name
        self._log = log
        self._last_line = ""
        # The user's own PROTOFED_* variables describe another cloud or edge.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("PROTOFED_")}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ops_cli", *map(str, arguments), "--tethered", "--log-format=json"],
            env={**environment, "PROTOFED_PROXY": DIRECT, **secrets},  # https_proxy stays, for the model hub
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches the parent alone, which stops the children in order
        )
        self._reader = Thread(target=self._read, name=name, daemon=True)
        self._reader.start()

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
        raise ProtofedError(f"{self._name} {cause} (log: {self._log})")

    def _read(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as output, self._log.open("a", buffering=1, errors="backslashreplace") as log:
            for line in output:
                text, warning = read_log_line(line)
                log.write(text)
                self._last_line = text.strip().rpartition("\n")[2]
                if warning:
                    self.warnings.append(warning)


def read_log_line(line: str) -> tuple[str, str | None]:
    """A line of a child's output as plain text, and its message if it is a warning for the user.

    What is not a log record stays as it is, such as a plug-in's `print` or the error that stops the child.
    """
    before, brace, rest = line.partition("{")  # a progress bar leaves its line open
    try:
        record = json.loads(brace + rest)
        when, level, logger = datetime.fromisoformat(record["time"]).astimezone(), record["level"], record["logger"]
        message = printable(record["message"])
        text = f"{before}{when:%Y-%m-%dT%H:%M:%S} {level.upper()} {message}\n"
    except (ValueError, KeyError, TypeError, AttributeError):
        return line, None
    if traceback := record.get("traceback"):
        text += f"{traceback}\n"
    return text, message if level == "warning" and logger != _RETRY_LOGGER else None
