"""The digits job on five edges, of which the fifth is sound, absent or faulty.

The cloud is a process of its own. The edges are real agents, in threads so that one can be given a fault.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from edge_service.agent.agent import Agent
from edge_service.agent.cloud_client import CloudClient
from edge_service.hardware import Host
from edge_service.inputs.base import Sample
from edge_service.learners.prototypes.learner import PrototypeLearner
from edge_service.learners.seam import Model, State, Trained, Turn
from edge_service.state import EdgeStore
from ops_cli.client import Client, connect
from ops_cli.commands.common import locate_job
from protofed import storage
from protofed.job.spec import read_job
from protofed.wire.credentials import Profile
from protofed.wire.v1 import ops_pb2 as pb

Train = Callable[[Model, State, Sequence[Sample], Turn], Trained]
Fault = Callable[[Train, Model, State, Sequence[Sample], Turn], Trained]


def noise(scale: float, train: Train, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
    """Each weight tensor moves in a random direction, `scale` times as far as training moved it. The rest is sound."""
    trained = train(base, state, task, turn)
    tensors = dict(trained.tensors)
    for name in (name for name in tensors if name.endswith(("weight", "bias"))):
        spread = scale * np.sqrt(np.mean(np.square(tensors[name] - base.tensors[name])))
        tensors[name] = base.tensors[name] + turn.random.normal(0, spread, tensors[name].shape).astype(np.float32)
    return replace(trained, tensors=tensors)


def shuffled_labels(train: Train, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
    """Each task's labels are dealt out again at random. Held-out labels stay right."""
    labels = turn.random.permutation([sample.label for sample in task]).tolist()
    return train(base, state, [replace(s, label=label) for s, label in zip(task, labels, strict=True)], turn)


FAULTS: dict[str, Fault] = {
    "noise-100": partial(noise, 100),
    "noise-3": partial(noise, 3),
    "shuffled-labels": shuffled_labels,
}


@contextmanager
def edges(client: Client, work: Path, names: Sequence[str], faults: Mapping[str, Fault]) -> Iterator[None]:
    sound = PrototypeLearner.train

    def train(learner: PrototypeLearner, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
        if fault := faults.get(threading.current_thread().name):
            return fault(partial(sound, learner), base, state, task, turn)
        return sound(learner, base, state, task, turn)

    def serve(agent: Agent) -> None:
        with suppress(ValueError):  # gRPC's, once the connection is closed
            agent.run()

    with mock.patch.object(PrototypeLearner, "train", train), ExitStack() as stack:
        for name in names:
            invite = Profile.from_invite(client.rpc.CreateInvite(pb.CreateInviteRequest(name=name)).invite)
            store = EdgeStore(storage.make_folder(work / name))
            cloud = CloudClient(store.credential(invite))
            cloud.enrol(invite.token, name)
            cloud.open_session("cpu")
            agent = Agent(cloud, store, Host(torch.device("cpu")), work, lambda: 1)
            thread = threading.Thread(target=serve, args=[agent], name=name, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(cloud.close)
        while not all(edge.online for edge in client.rpc.ListEdges(pb.ListEdgesRequest()).edges):
            time.sleep(0.05)  # so that the shares go by name
        yield


def run_digits(client: Client, work: Path, fifth: str, overrides: Sequence[str] = ()) -> tuple[pb.Job, list[pb.Round]]:
    """`fifth` is sound, absent or one of FAULTS."""
    names = [f"edge-{number}" for number in range(1, 5 if fifth == "absent" else 6)]
    spec = read_job(locate_job(Path("digits")), ["scenario.shares=5", *["quorum=4"] * (fifth == "absent"), *overrides])
    with edges(client, work, names, {"edge-5": FAULTS[fifth]} if fifth in FAULTS else {}):
        client.rpc.SubmitJob(pb.SubmitJobRequest(job_json=spec.model_dump_json()))
        for _ in client.follow(spec.name, lambda: None):
            pass
    return client.job(spec.name)


@contextmanager
def _cloud(state: Path) -> Iterator[Client]:
    command = [sys.executable, "-m", "ops_cli", "cloud", "serve", f"--state={state}", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (state / "admin.profile").exists() and process.poll() is None:
                time.sleep(0.05)
            with connect(state / "admin.profile") as client:
                yield client
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fifth", nargs="+", choices=["sound", "absent", *FAULTS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY.PATH=VALUE")
    options = parser.parse_args()
    for fifth in options.fifth:
        accuracies, refused = [], 0
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as folder, _cloud(Path(folder, "cloud")) as client:
                job, rounds = run_digits(client, Path(folder), fifth, [f"seed={seed}", *options.set])
            if job.error:
                sys.exit(job.error)
            accuracies.append(100 * job.metrics["accuracy"])
            refused += sum(any(absence.kind == "refused" for absence in done.absent) for done in rounds)
        each = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        print(
            f"{fifth}: accuracy {statistics.mean(accuracies):.1f}% ({each}); rounds with a refusal: {refused}",
            flush=True,
        )


if __name__ == "__main__":
    main()
