"""One arm with one seed: where it is kept, how it is carried out, and what it leaves."""

import hashlib
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from pydantic import BaseModel, ValidationError

from ops_cli.client import Client
from ops_cli.comparing import scores
from ops_cli.comparing.experiment import Arm
from ops_cli.comparing.provenance import code_version
from ops_cli.display.documents import Document
from ops_cli.display.outcome import raise_unless_finished
from ops_cli.display.terminal import say
from ops_cli.local.federation import running
from ops_cli.local.folder import STATE, RunFolder
from ops_cli.local.plan import Plan
from shared import disk
from shared.errors import BadInput, Unreachable
from shared.wire.channel import CALL_SECONDS
from shared.wire.v1 import ops_pb2 as pb

FORMAT = 1
RESULT = "result.json"

Report = Callable[[float, float | None], None]
"""Takes a round's seconds, and those since the run started. The second is None if an earlier command did the round."""


class _Round(BaseModel, strict=True):
    round: int
    bytes_sent: int
    metrics: dict[str, float]
    metrics_by_label: dict[str, dict[str, float]]


class _Result(BaseModel, strict=True):
    model_sha256: str
    seconds: float | None
    job: dict[str, object]
    code: dict[str, str | None]
    hardware: str
    rounds: list[_Round]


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
        return self.path / RESULT

    def result(self) -> Document | None:
        """None until it has finished."""
        if not self._result.exists():
            return None
        try:
            result = disk.read_document(self._result, FORMAT, "run's result")
            _Result.model_validate(result)
        except (BadInput, ValidationError) as error:
            cause = error if isinstance(error, BadInput) else f"{self._result} is damaged"
            raise BadInput(f"{cause}; to repeat that run, delete {self.path}") from None
        shutil.rmtree(self.path / STATE, ignore_errors=True)  # it holds every version of the model
        return result

    def perform(self, edge_options: Mapping[str, object], report: Report, stop: Event) -> Document:
        """Carry on from wherever it stopped. One that failed starts again."""
        with ExitStack() as stack:
            folder = RunFolder(self.path)
            stack.callback(folder.release)
            failed = self.path / "failed"
            folder.summary.unlink(missing_ok=True)
            resumed = folder.begin(self.plan.job, None, overwrite=failed.exists())
            failed.unlink(missing_ok=True)
            threads, codes = self._note_attempt(edge_options["threads"], resumed=resumed)
            started = time.monotonic()
            with running(self.plan, folder, "127.0.0.1:0", {**edge_options, "threads": threads}, stop) as federation:
                earlier = len(federation.client.job(self.plan.job.name)[1])
                for news in federation.follow():
                    for completed in () if isinstance(news, Unreachable) else news.rounds:
                        report(completed.seconds, time.monotonic() - started if completed.number > earlier else None)
                job, rounds = federation.conclude()
                if job.state != pb.JOB_STATE_FINISHED:
                    failed.touch()
                raise_unless_finished(job)
                result = {
                    "model_sha256": job.model_sha256,
                    "seconds": None if resumed else round(time.monotonic() - started, 1),
                    "job": self.plan.job.model_dump(mode="json") | {"learner": self.plan.job.learner.model_dump()},
                    "code": codes[-1],
                    "earlier_code": codes[:-1],
                    "hardware": _hardware(federation.client, threads),
                    "rounds": scores.history(federation.client.round(job.name, done.number) for done in rounds),
                }
            disk.write_document(self._result, FORMAT, result)
        return self.result() or result

    def _note_attempt(self, threads: object, *, resumed: bool) -> tuple[object, list[Document]]:
        """The thread count that the run began with, which its edges keep, and each code that has worked on it."""
        path, code = self.path / "attempts.json", code_version()
        record: Document = {"threads": threads, "codes": [code]}
        if resumed and path.exists():
            record |= disk.read_document(path, FORMAT, "run's record")
        if record["codes"][-1]["sha256"] != code["sha256"]:
            say(f"warning: other code than this began {self}; delete {self.path} to start it again", "yellow")
            record["codes"].append(code)
        disk.write_document(path, FORMAT, record)
        return record["threads"], record["codes"]


def _hardware(client: Client, threads: object) -> str:
    edges = client.rpc.ListEdges(pb.ListEdgesRequest(), timeout=CALL_SECONDS).edges
    return f"{', '.join(sorted({edge.device for edge in edges}))}; threads an edge: {threads}"
