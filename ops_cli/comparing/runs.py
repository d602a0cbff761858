"""One arm with one seed: where it is kept, how it is carried out, and what it leaves."""

import hashlib
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from ops_cli.client import Client
from ops_cli.comparing import scores
from ops_cli.comparing.experiment import Arm
from ops_cli.comparing.provenance import code_version
from ops_cli.display.documents import Document
from ops_cli.display.outcome import raise_unless_finished
from ops_cli.local.federation import running
from ops_cli.local.folder import RunFolder
from ops_cli.local.plan import Plan
from shared import disk
from shared.errors import Unreachable
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Run:
    arm: Arm
    plan: Plan
    path: Path

    @classmethod
    def of(cls, arm: Arm, seed: int, data_fingerprint: str, comparison: Path) -> "Run":
        """Its folder is named for its job and its data, so a changed arm neither finds nor harms an earlier run."""
        job = arm.plan.job.model_copy(update={"seed": seed})
        key = hashlib.sha256(f"{job.json_for_peers(for_cloud=True)}{data_fingerprint}".encode()).hexdigest()[:10]
        return cls(arm, replace(arm.plan, job=job), comparison / "runs" / arm.name / f"seed-{seed}-{key}")

    def __str__(self) -> str:
        return f"{self.arm.name}, seed {self.plan.job.seed}"

    @property
    def _result(self) -> Path:
        return self.path / "result.json"

    def result(self) -> Document | None:
        """None until it has finished."""
        return disk.read_document(self._result, FORMAT, "run's result") if self._result.exists() else None

    def perform(self, edge_options: Mapping[str, object], report: Callable[[pb.Round], None], stop: Event) -> Document:
        """Carry on from wherever it stopped. One that failed starts again."""
        with ExitStack() as stack:
            folder = RunFolder(self.path)
            stack.callback(folder.release)
            failed = self.path / "failed"
            folder.summary.unlink(missing_ok=True)
            resumed = folder.begin(self.plan.job, None, overwrite=failed.exists())
            failed.unlink(missing_ok=True)
            started = time.monotonic()
            with running(self.plan, folder, "127.0.0.1:0", edge_options, stop) as federation:
                for news in federation.follow():
                    for completed in () if isinstance(news, Unreachable) else news.rounds:
                        report(completed)
                job, rounds = federation.conclude()
                if job.state != pb.JOB_STATE_FINISHED:
                    failed.touch()
                raise_unless_finished(job)
                result = {
                    "model_sha256": job.model_sha256,
                    "seconds": None if resumed else round(time.monotonic() - started, 1),
                    "job": self.plan.job.model_dump(mode="json"),
                    "code": code_version(),
                    "hardware": _hardware(federation.client, edge_options["threads"]),
                    "rounds": scores.history(federation.client.round(job.name, done.number) for done in rounds),
                }
            disk.write_document(self._result, FORMAT, result)
            shutil.rmtree(folder.state)  # it holds every version of the model
            return result


def _hardware(client: Client, threads: object) -> str:
    edges = client.rpc.ListEdges(pb.ListEdgesRequest(), timeout=CALL_SECONDS).edges
    return f"{', '.join(sorted({edge.device for edge in edges}))}; threads an edge: {threads}"
