"""One cloud and hundreds of light edges: threads that use the edge's own client, and send back what they fetched."""

import logging
import sys
import threading
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.flower_app.weights import initial
from benchmarks.speed.measuring import Cost, System
from benchmarks.speed.ours import ROUND_ENDED, start_cloud, untrained_job
from edge_service.agent.cloud_client import CloudClient, beating
from protofed.model.scores import Tally
from protofed.model.tensor_file import write_tensors
from protofed.model.tensors import in_memory
from protofed.rounds import Assignment, Phase, UpdateHeader
from protofed.wire import codec
from protofed.wire.credentials import Profile, new_token
from protofed.wire.v1.federation_pb2 import JobMemberships

_EDGES_IN_A_PROCESS = 50


def measure(work: Path, megabytes: float, edges: int, rounds: int) -> Cost:
    with System(work) as system:
        invite = start_cloud(system, work, untrained_job(megabytes, edges))
        for first in range(0, edges, _EDGES_IN_A_PROCESS):
            numbers = first, min(first + _EDGES_IN_A_PROCESS, edges)
            system.start(sys.executable, "-m", __name__, work, invite, megabytes, *numbers)
        return system.measure(ROUND_ENDED, rounds)


def _edge(path: Path, invite: Profile, megabytes: float) -> None:
    cloud = CloudClient(replace(invite, token=new_token()))
    cloud.enrol(invite.token, "")
    cloud.open_session("none")
    memberships, known = JobMemberships(), None
    while True:
        response = cloud.next_assignment([job.job_id for job in memberships.jobs], memberships.revision)
        if response.HasField("memberships"):
            memberships = response.memberships
            for job in map(codec.decode_membership, memberships.jobs):
                if job.promoted_version and not (known and job.promotes(known)):
                    cloud.describe(job.job_id, job.promoted_version)
        if response.HasField("assignment"):
            assignment = codec.decode_assignment(response.assignment)
            known = assignment.version
            with beating(cloud, assignment.step):
                _perform(cloud, assignment, path, megabytes)


def _perform(cloud: CloudClient, assignment: Assignment, path: Path, megabytes: float) -> None:
    step, version = assignment.step, assignment.version
    if version is None:
        tensors = {f"layer{number}": tensor for number, tensor in enumerate(initial(megabytes))}
        cloud.upload(step, UpdateHeader(write_tensors(path, in_memory(tensors)), 0, 0), path)
        return
    if step.phase is Phase.SEALING or not path.exists():
        cloud.fetch(step.job_id, version, path)
    if step.phase is Phase.TRAINING:
        cloud.upload(step, UpdateHeader(version.tensors, version.number, 1), path)
    elif step.phase is Phase.SEALING:
        cloud.report_prototypes(step, {})
    else:
        cloud.report_scores(step, [Tally("accuracy", 0, 1)])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    work, invite, megabytes, first, stop = sys.argv[1:]
    for number in range(int(first), int(stop)):
        arguments = Path(work, f"edge-{number}.safetensors"), Profile.from_invite(invite), float(megabytes)
        threading.Thread(target=_edge, args=arguments).start()
