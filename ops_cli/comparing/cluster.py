"""Carries runs out on the nodes of a Ray cluster. Each works in a scratch folder there, and sends its files back."""

import logging
import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import ray
from ray.exceptions import RayError

from ops_cli.comparing.provenance import code_version, data_fingerprint
from ops_cli.comparing.runs import RESULT, Report, Run
from ops_cli.display.documents import Document
from ops_cli.local.folder import STATE
from shared import disk
from shared.errors import BadInput, ProtofedError, Unreachable
from shared.wire.credentials import Address

_GLANCE_SECONDS = 0.2
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Outcome:
    files: dict[Path, bytes]
    timings: list[tuple[float, float | None]]
    failure: str


class Cluster:
    def __init__(self, data_sha256: str) -> None:
        self._code_sha256, self._data_sha256 = code_version()["sha256"], data_sha256

    def perform(self, run: Run, edge_options: Mapping[str, Any], report: Report, stop: Event) -> Document:
        """As `Run.perform`, but the rounds are reported at the end, and a run that is cut off starts again."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        gpus = int(edge_options["device"].lower().startswith("cuda"))
        cores = edge_options["threads"] * len(run.plan.edge_names)
        largest = max((node.get("CPU", 0) for node in nodes if node.get("GPU", 0) >= gpus), default=0)
        task = ray.remote(_on_a_node).options(num_cpus=min(cores, largest or cores), num_gpus=gpus)
        call: Any = task.remote(run, edge_options, self._code_sha256, self._data_sha256)
        arrival = call.future()
        while not wait([arrival], _GLANCE_SECONDS).done:
            if stop.is_set():
                ray.cancel(call, force=True)  # the run's cloud and edges are tethered to the worker
                raise KeyboardInterrupt
        try:
            outcome: Outcome = arrival.result()
        except RayError as error:
            raise ProtofedError(f"Ray could not carry it out: {str(error).strip().splitlines()[-1]}") from None
        for name in sorted(outcome.files, key=lambda name: name == Path(RESULT)):  # which marks the run as finished
            disk.write_bytes(disk.make_folder((run.path / name).parent) / name.name, outcome.files[name])
        for timing in outcome.timings:
            report(*timing)
        if not (result := run.result()):
            raise ProtofedError(outcome.failure)
        return result


@contextmanager
def connected(address: str, data_sha256: str) -> Iterator[Cluster]:
    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            head = Address.parse(address.removeprefix("ray://"))
            socket.create_connection((head.host, head.port), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise Unreachable(f"cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield Cluster(data_sha256)
    finally:
        ray.shutdown()


def _on_a_node(run: Run, edge_options: Mapping[str, object], code_sha256: str | None, data_sha256: str) -> Outcome:
    timings: list[tuple[float, float | None]] = []
    failure = ""
    with TemporaryDirectory(prefix="protofed-") as scratch:
        try:
            _require_same(run, code_sha256, data_sha256)
            replace(run, path=Path(scratch)).perform(edge_options, lambda *timing: timings.append(timing), Event())
        except (ProtofedError, OSError) as error:
            failure = f"on {socket.gethostname()}, {error}".replace(scratch, str(run.path))
        files = {path.relative_to(scratch): path for path in Path(scratch).rglob("*") if path.is_file()}
        return Outcome({n: path.read_bytes() for n, path in files.items() if n.parts[0] != STATE}, timings, failure)


def _require_same(run: Run, code_sha256: str | None, data_sha256: str) -> None:
    if code_version()["sha256"] != code_sha256:
        raise BadInput("another protofed is installed: install the same one on every node")
    if data_fingerprint(run.plan) != data_sha256:
        raise BadInput(f"{run.plan.data} is missing or holds other files: give every node the same data at that path")
