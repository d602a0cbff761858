"""One arm with one seed: where it is kept, how it is carried out, and what it is judged by."""

import hashlib
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from threading import Event

from pydantic import BaseModel, ValidationError

from ops_cli.client import Client
from ops_cli.compare.experiment import Arm, code_version
from ops_cli.local_run import STATE, RunFolder, running
from ops_cli.output import Document, by_label, raise_unless_finished, say
from ops_cli.run_plan import Plan
from protofed import storage
from protofed.errors import BadInput, Unreachable
from protofed.wire.channel import CALL_SECONDS
from protofed.wire.v1 import ops_pb2 as pb

# What a run is judged by.

Metrics = Mapping[str, float]


def round_history(rounds: Iterable[pb.Round]) -> list[Document]:
    """All that is needed of a run's rounds, whatever it is judged by later."""
    return [
        {
            "round": completed.number,
            "bytes_sent": sum(part.bytes_sent for part in completed.edges),
            "metrics": dict(sorted(completed.metrics.items())),
            "metrics_by_label": by_label(completed),
        }
        for completed in rounds
    ]


def mean_metrics(sets: Sequence[Metrics]) -> dict[str, float]:
    """Each metric over the sets that have it."""
    names = sorted({name for metrics in sets for name in metrics})
    return {name: fmean(metrics[name] for metrics in sets if name in metrics) for name in names}


def final_by_label(rounds: Sequence[Document], last: int) -> dict[str, dict[str, float]]:
    tables = [completed["metrics_by_label"] for completed in rounds[-last:]]
    labels = sorted({label for table in tables for label in table})
    return {label: mean_metrics([table[label] for table in tables if label in table]) for label in labels}


def forgetting(rounds: Sequence[Document], last: int, metric: str) -> float | None:
    """How far a class has ended below its best earlier score, on average. One never learnt is left out."""
    drops = []
    for label, final in final_by_label(rounds, last).items():
        earlier = [completed["metrics_by_label"].get(label, {}).get(metric) for completed in rounds[:-last]]
        if metric in final and (scores := [score for score in earlier if score]):
            drops.append(max(scores) - final[metric])
    return fmean(drops) if drops else None


def final_metrics(rounds: Sequence[Document], last: int, headline: str) -> dict[str, float]:
    metrics = mean_metrics([completed["metrics"] for completed in rounds[-last:]])
    if "accuracy" in metrics and (forgotten := forgetting(rounds, last, headline)) is not None:
        metrics["forgetting"] = forgotten
    return metrics | {"bytes_sent": sum(completed["bytes_sent"] for completed in rounds)}


# One arm with one seed: where it is kept, how it is carried out, and what it leaves.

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
            result = storage.read_document(self._result, FORMAT, "run's result")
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
                    "rounds": round_history(federation.client.round(job.name, done.number) for done in rounds),
                }
            storage.write_document(self._result, FORMAT, result)
        return self.result() or result

    def _note_attempt(self, threads: object, *, resumed: bool) -> tuple[object, list[Document]]:
        """The thread count that the run began with, which its edges keep, and each code that has worked on it."""
        path, code = self.path / "attempts.json", code_version()
        record: Document = {"threads": threads, "codes": [code]}
        if resumed and path.exists():
            record |= storage.read_document(path, FORMAT, "run's record")
        if record["codes"][-1]["sha256"] != code["sha256"]:
            say(f"warning: other code than this began {self}; delete {self.path} to start it again", "yellow")
            record["codes"].append(code)
        storage.write_document(path, FORMAT, record)
        return record["threads"], record["codes"]


def _hardware(client: Client, threads: object) -> str:
    edges = client.rpc.ListEdges(pb.ListEdgesRequest(), timeout=CALL_SECONDS).edges
    return f"{', '.join(sorted({edge.device for edge in edges}))}; threads an edge: {threads}"
