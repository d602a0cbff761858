"""Edges that speak the real protocol, and send whatever the test tells them to."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
from safetensors.numpy import load_file, save_file

from protofed.errors import Transient
from protofed.model.prototypes import Prototype
from protofed.model.scores import Tally
from protofed.model.tensor_file import FileDigest
from protofed.model.tensors import Scatter
from protofed.rounds import Phase, UpdateHeader
from protofed.wire import codec
from protofed.wire.channel import calling, open_channel
from protofed.wire.v1 import federation_pb2
from protofed.wire.v1 import ops_pb2 as pb
from protofed.wire.v1.federation_pb2_grpc import FederationServiceStub
from tests.harness.command import wait_for

FIRST_SESSION = 1


def prototypes(samples=5, **vectors):
    return {name: Prototype(np.array(vector, np.float32), samples) for name, vector in vectors.items()}


def filled(value, size=4):
    return {"w": np.full(size, value, np.float32)}


def totals(matrix, samples=5):
    return Scatter(np.array(matrix, np.float64), samples).tensors()


STATISTICS = {"name": "statistics", "encoder": {"name": "pretrained", "model": "never-loaded"}}
NO_TOTALS = totals(np.zeros((2, 2)), 0)


class ScriptedEdge:
    def __init__(self, cloud, name, **terms):
        self.name = name
        self.credential = cloud.enrol(name, **terms)
        self.link = cloud.link(self.credential)
        self._folder = cloud.state.parent

    @property
    def session(self):
        return self.link._session

    def next(self, phase=None):
        polls = (self.link.next_assignment([]) for _ in range(5))  # on a busy machine, one may end before the step
        self.assignment = codec.decode_assignment(next(p for p in polls if p.HasField("assignment")).assignment)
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

    @contextmanager
    def stub(self):
        """For single attempts, which the link would repeat."""
        with open_channel(self.credential) as channel, calling("the cloud"):
            yield FederationServiceStub(channel)

    def upload_messages(self, header, content):
        start = federation_pb2.UploadUpdateRequest.Start(
            session=FIRST_SESSION, step=codec.encode_step(self.step), header=codec.encode_header(header)
        )
        return [federation_pb2.UploadUpdateRequest(start=start), federation_pb2.UploadUpdateRequest(chunk=content)]

    def send(self, header, content):
        with self.stub() as stub:
            stub.UploadUpdate(iter(self.upload_messages(header, content)), timeout=60)

    @contextmanager
    def working(self, progress=0.0):
        """Heartbeats keep it online, however long the test takes."""
        stop = threading.Event()

        def beat():
            while not stop.wait(0.5):
                with suppress(Transient):
                    self.link.heartbeat(self.step, progress)

        self.link.heartbeat(self.step, progress)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(beat)
            try:
                yield self
            finally:
                stop.set()


def begin(cloud, names, version_0=None, shares=None, **job):
    """Submit a job, and take these edges to round 1's training step."""
    edges = [ScriptedEdge(cloud, name) for name in names]
    cloud.submit(shares or len(edges), **job)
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


def hang_up(cloud, edge):
    """Drop a poll, so that an edge with no work to do is offline at once."""
    request = federation_pb2.NextAssignmentRequest(session=FIRST_SESSION, protocol=codec.PROTOCOL)

    def offline():
        with suppress(Transient), edge.stub() as stub:
            stub.NextAssignment(request, timeout=0.3)
        return edge.name not in [e.name for e in cloud.rpc.ListEdges(pb.ListEdgesRequest()).edges if e.online]

    wait_for(offline)


def roll(completed):
    """Who took part in a round, and how each of the others missed its training step."""
    missed = {a.name: a.kind for a in completed.absent if a.phase == codec.PHASE_CODES[Phase.TRAINING]}
    return {edge.name for edge in completed.edges}, missed


def revoke(cloud, edge):
    cloud.rpc.RevokeEdge(pb.RevokeEdgeRequest(name=edge.name))
