"""An operator on the host, who follows a job through the cloud's published port.

The `ops` service takes seconds to start, which is several rounds.
"""

import json

from protofed import limits
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import wait_for

PATIENTLY = {"wait_for_ready": True, "timeout": 120}
# The grace period outlasts any start-up, so a round goes without an edge only if that edge is offline.
QUORUM = {"edges": 2, "grace_seconds": 300, "deadline_seconds": 600}


class WatchedJob:
    def __init__(self, rpc, name):
        self._rpc = rpc
        self.name = name

    def submit(self, rounds):
        job = {
            "name": self.name,
            "rounds": rounds,
            "quorum": QUORUM,
            "scenario": {"source": "digits", "shares": 5, "samples_per_class": 12, "held_out_per_class": 10},
            "learner": {"name": "prototypes", "episodes": 5, "encoder": {"image_size": 16, "channels": 1, "width": 8}},
        }
        self._rpc.SubmitJob(pb.SubmitJobRequest(job_json=json.dumps(job)), **PATIENTLY)

    def rounds(self):
        page = self._look()
        rounds = list(page.rounds)
        while page.more_rounds:
            page = self._look(after_round=len(rounds))
            rounds += page.rounds
        return rounds

    def await_round_of(self, edges):
        """The number of the first round, among those yet to complete, in which just these edges take part."""
        done, revision = len(self.rounds()), ""

        def found():
            nonlocal done, revision
            news = self._look(after_round=done, known_revision=revision)
            done, revision = done + len(news.rounds), news.revision
            numbers = [r.number for r in news.rounds if {edge.name for edge in r.edges} == set(edges)]
            assert numbers or news.job.state == pb.JOB_STATE_RUNNING, f"no round of {sorted(edges)}: {news.job}"
            return numbers

        return wait_for(found, 400)[0]

    def await_end(self):
        wait_for(lambda: self._state() != pb.JOB_STATE_RUNNING, 400)

    def pause(self):
        """Two edges could finish the job in the time that another takes to start."""
        if self._state() == pb.JOB_STATE_RUNNING:
            self._rpc.PauseJob(pb.PauseJobRequest(name=self.name), **PATIENTLY)

    def resume_with(self, edges):
        """The number of the first round in which they all take part."""

        def online():
            listed = self._rpc.ListEdges(pb.ListEdgesRequest(), **PATIENTLY).edges
            return {edge.name for edge in listed if edge.online}

        wait_for(lambda: online() == set(edges))
        self._rpc.ResumeJob(pb.ResumeJobRequest(name=self.name), **PATIENTLY)
        return self.await_round_of(edges)

    def cancel(self):
        self._rpc.CancelJob(pb.CancelJobRequest(name=self.name), **PATIENTLY)

    def _look(self, **page):
        return self._rpc.GetJob(pb.GetJobRequest(name=self.name, **page), **PATIENTLY)

    def _state(self):
        return self._look(after_round=limits.ROUNDS).job.state
