"""Executes runs on the nodes of a Ray cluster. Each works in a scratch folder there, and sends its files back."""

import logging
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import ray
from ray.exceptions import RayError

from ops_cli.compare.runs import RESULT, OnRound, Run, code_version, data_fingerprint
from ops_cli.compare.schedule import CHECK_SECONDS
from ops_cli.run_folder import STATE
from protofed import storage
from protofed.errors import BadInput, ProtofedError, Unreachable
from protofed.wire.credentials import Address
from protofed.wire.documents import Document

_CONNECT_SECONDS = 10
_TIDY_SECONDS = 30


@dataclass(frozen=True)
class Outcome:
    """What a node sends back."""

    files: dict[Path, bytes]
    timings: list[tuple[float, float | None]]
    failure: str


class Cluster:
    def __init__(self, nodes: Sequence[Mapping[str, float]], device: str) -> None:
        """`nodes` holds each node's resources."""
        device, with_gpus = device.lower(), [node for node in nodes if node.get("GPU")]
        if device.startswith("cuda:"):
            raise BadInput("Ray chooses each run's GPU: pass --device cuda")
        if device == "cuda" and not with_gpus:
            raise BadInput("no node of the Ray cluster has a GPU: leave out --device")
        self._gpus = int(bool(with_gpus) and device != "cpu")
        self._nodes = with_gpus if self._gpus else nodes
        self._code_sha256 = code_version()["sha256"]

    def needs(self, run: Run, threads: int) -> dict[str, float]:
        """The resources to reserve for a run. One that wants more cores than any node has takes the largest node."""
        cores, widest = threads * len(run.plan.edge_names), max(node.get("CPU", 0) for node in self._nodes)
        return {"CPU": min(cores, widest or cores), "GPU": self._gpus}

    def places(self, run: Run, threads: int) -> int:
        """How many such runs fit at once."""
        needs = {kind: amount for kind, amount in self.needs(run, threads).items() if amount}
        return int(sum(min(node.get(kind, 0) // amount for kind, amount in needs.items()) for node in self._nodes))

    def execute(self, run: Run, edge_options: Mapping[str, Any], on_round: OnRound, stop: Event) -> Document:
        """As `Run.execute`, but the rounds are reported at the end, and a run that is cut off starts again."""
        needs = self.needs(run, edge_options["threads"])
        task = ray.remote(_on_a_node).options(num_cpus=needs["CPU"], num_gpus=needs["GPU"])
        call: Any = task.remote(run, edge_options, self._code_sha256)
        arrival = call.future()
        while not wait([arrival], CHECK_SECONDS).done:
            if stop.is_set():
                ray.cancel(call)
                wait([arrival], _TIDY_SECONDS)  # leaving the cluster kills the worker, whose scratch folder would stay
                raise KeyboardInterrupt
        try:
            outcome: Outcome = arrival.result()
        except RayError as error:
            raise ProtofedError(f"Ray could not carry it out: {str(error).strip().splitlines()[-1]}") from None
        for name in sorted(outcome.files, key=lambda name: name == Path(RESULT)):  # which marks the run as finished
            storage.write_bytes(storage.make_folder((run.path / name).parent) / name.name, outcome.files[name])
        for timing in outcome.timings:
            on_round(*timing)
        if not (result := run.result()):
            raise ProtofedError(outcome.failure)
        return result


@contextmanager
def connected(address: str, device: str) -> Iterator[Cluster]:
    """Join the cluster whose head is at `address`."""
    head = Address.parse(address)
    with redirect_stdout(sys.stderr):  # Ray prints the cluster's news, which would spoil --json
        try:
            socket.create_connection((head.host, head.port), _CONNECT_SECONDS).close()  # Ray would try for minutes
            with chdir("/"):  # Ray lets its workers import from the working folder
                ray.init(address, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:
            raise Unreachable(f"cannot join the Ray cluster at {address}: {error}") from None
        try:
            nodes = ray.nodes()  # type: ignore[no-untyped-call]
            yield Cluster([node["Resources"] for node in nodes if node["Alive"]], device)
        finally:
            ray.shutdown()


def _on_a_node(run: Run, edge_options: Mapping[str, object], code_sha256: str | None) -> Outcome:
    timings: list[tuple[float, float | None]] = []
    failure = ""
    with TemporaryDirectory(prefix="protofed-") as scratch:
        try:
            _require_same(run, code_sha256)
            _execute_until_cancelled(replace(run, path=Path(scratch)), edge_options, lambda *made: timings.append(made))
        except (ProtofedError, OSError) as error:
            failure = f"on {socket.gethostname()}, {error}".replace(scratch, str(run.path))
        files = {path.relative_to(scratch): path for path in Path(scratch).rglob("*") if path.is_file()}
        return Outcome({n: path.read_bytes() for n, path in files.items() if n.parts[0] != STATE}, timings, failure)


def _execute_until_cancelled(run: Run, edge_options: Mapping[str, object], on_round: OnRound) -> None:
    """Ray cancels with a KeyboardInterrupt at any line. In a thread, the run stops only where it can tidy up."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a cluster that was started in the background ignores it
    stop = Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            call = pool.submit(run.execute, edge_options, on_round, stop)
            while not wait([call], CHECK_SECONDS).done:  # that interrupt does not end a wait
                pass
            call.result()
        finally:
            stop.set()


def _require_same(run: Run, code_sha256: str | None) -> None:
    if code_version()["sha256"] != code_sha256:
        raise BadInput("another protofed is installed: install the same one on every node")
    if data_fingerprint(run.plan) != run.data_sha256:
        raise BadInput(f"{run.plan.data} is missing or holds other files: give every node the same data at that path")
