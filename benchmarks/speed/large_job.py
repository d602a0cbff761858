"""A standing job at the limits: a round, a restart of the cloud, and another round. The edges send random totals."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.measuring import System, free_address
from benchmarks.speed.ours import PROTOFED
from edge_service.agent.cloud_client import CloudClient
from ops_cli.client import connect
from protofed import limits
from protofed.job.spec import JobSpec
from protofed.model.prototypes import Prototype, Spread
from protofed.model.scores import Tally
from protofed.model.tensor_file import write_tensors
from protofed.model.tensors import Scatter, in_memory
from protofed.rounds import Phase, UpdateHeader
from protofed.wire import codec
from protofed.wire.credentials import Profile, new_token
from protofed.wire.v1 import ops_pb2 as pb

_WIDTH = limits.PROTOTYPE_VALUES // limits.CLASSES
_NAMES = [f"{'裂' * 78}{number:03}" for number in range(limits.CLASSES)]
_AT_ONCE = 16


def measure(work: Path, edges: int) -> dict[str, float]:
    logging.disable(logging.WARNING)
    address, clients, figures = free_address(), list[CloudClient](), {}
    for turn in ("first", "resumed"):
        with System(work) as system:
            system.start(*PROTOFED, "cloud", "serve", "--state", work / "cloud", "--listen", address, heard=True)
            system.wait_for("listening on")
            with connect(work / "cloud/admin.profile") as ops, ThreadPoolExecutor(_AT_ONCE) as pool:
                clients = clients or _begin(work, edges)
                started, (job,) = time.monotonic(), clients[0].next_assignment([], "").memberships.jobs
                clients[0].announce(job.job_id, job.tasks_done)
                for _ in (Phase.TRAINING, Phase.SEALING, Phase.SCORING):
                    list(pool.map(partial(_answer, work), range(edges), clients))
                system.wait_for(r": round \d+:")
                figures[f"{turn}_seconds"] = time.monotonic() - started
                ops.round("large", ops.job("large")[0].round)
                ops.classes("large")
            figures[f"{turn}_cloud_mb"] = system.server_megabytes
    return figures


def _begin(work: Path, edges: int) -> list[CloudClient]:
    """The edges, once the first has built version 0."""
    scenario = {"source": "inbox", "interval_seconds": 0}
    job = JobSpec.check({"name": "large", "rounds": 1, "scenario": scenario, "learner": "statistics", "quorum": edges})
    with connect(work / "cloud/admin.profile") as ops:
        ops.rpc.SubmitJob(pb.SubmitJobRequest(job_json=job.model_dump_json()))
        invite = Profile.from_invite(ops.rpc.CreateInvite(pb.CreateInviteRequest(name="site", reusable=True)).invite)
    clients = [CloudClient(replace(invite, token=new_token())) for _ in range(edges)]
    for client in clients:
        client.enrol(invite.token, "")
        client.open_session("none")
        client.next_assignment([], "")
    _answer(work, 0, clients[0])
    return clients


def _answer(work: Path, number: int, client: CloudClient) -> None:
    while not (response := client.next_assignment([])).HasField("assignment"):
        pass
    assignment = codec.decode_assignment(response.assignment)
    step, path = assignment.step, work / f"edge-{number}.safetensors"
    vectors = np.random.default_rng(number).normal(size=(len(_NAMES), _WIDTH)).astype(np.float32)
    classes = {name: Prototype(row, 5, spread=Spread(5, 0, 1)) for name, row in zip(_NAMES, vectors, strict=True)}
    if step.takes_update:
        samples = 5 * len(classes) if step.round else 0
        digest = write_tensors(path, in_memory(Scatter(samples * np.eye(_WIDTH), samples).tensors()))
        sent = classes if step.round else {}
        client.upload(step, UpdateHeader(digest, step.version or 0, samples, {}, sent, corrections={}), path)
    elif step.phase is Phase.SEALING:
        client.report_prototypes(step, classes)
    else:
        tallies = [Tally(metric, 1, 1, name) for name in _NAMES for metric in ("accuracy", "old_accuracy")]
        client.report_scores(step, tallies, *[tallies] * (2 if assignment.promoted else 0))
