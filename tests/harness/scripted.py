"""Edges that speak the real protocol, and send whatever the test tells them to."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from safetensors.numpy import load_file, save_file

from shared.model.prototypes import Prototype
from shared.model.scores import Tally
from shared.model.tensor_file import FileDigest
from shared.rounds import Phase, UpdateHeader
from shared.wire import messages
from shared.wire.v1 import ops_pb2 as pb
from tests.harness.command import wait_for


def prototypes(samples=5, **vectors):
    return {name: Prototype(np.array(vector, np.float32), samples) for name, vector in vectors.items()}


def filled(value, size=4):
    return {"w": np.full(size, value, np.float32)}


class ScriptedEdge:
    def __init__(self, cloud, name):
        self.name = name
        self.credential = cloud.enrol(name)
        self.link = cloud.link(self.credential)
        self._folder = cloud.state.parent

    @property
    def session(self):
        return self.link._session

    def next(self, phase=None):
        self.assignment = messages.decode_assignment(self.link.next_assignment([]).assignment)
        self.step = self.assignment.step
        assert phase in (None, self.step.phase)
        return self

    def pack(self, tensors, **fields):
        """An update's header and file."""
        path = self._folder / uuid.uuid4().hex
        save_file(tensors, path)
        return UpdateHeader(FileDigest.of(path), **{"base_version": self.step.version or 0, **fields}), path

    def upload(self, tensors, **fields):
        self.link.upload(self.step, *self.pack(tensors, **fields))

    def fetch(self):
        path = self._folder / uuid.uuid4().hex
        self.link.fetch(self.step.job_id, self.assignment.version, path)
        return load_file(path)


def begin(cloud, names, version_0=None, **job):
    """Submit a job, and take these edges to round 1's training step."""
    edges = [ScriptedEdge(cloud, name) for name in names]
    cloud.submit(len(edges), **job)
    with ThreadPoolExecutor(len(edges)) as pool:
        polls = [pool.submit(edge.next) for edge in edges]
        builder = wait_for(lambda: [poll.result() for poll in polls if poll.done()])[0]
        builder.upload(version_0 or filled(0))
    builder.next(Phase.TRAINING)
    return edges


def finish_round(cloud, edges):
    """Seal and score the pending version, and return its tensors."""
    for edge in edges:
        tensors = edge.next(Phase.SEALING).fetch()
        edge.link.report_prototypes(edge.step, prototypes(a=[0, 0], b=[1, 0]))
    for edge in edges:
        edge.next(Phase.SCORING).link.report_scores(edge.step, [Tally("accuracy", 1, 2)])
    wait_for(lambda: len(cloud.rounds()) == edges[0].step.round)
    return tensors


def revoke(cloud, edge):
    cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name=edge.name))
