"""Walks a job through its steps, with one edge always held by SIGSTOP.

A step needs both edges, so the job cannot get further than one step past the one in which an edge was held. That keeps
it from ending before its kills, however fast the machine is.
"""

from protofed.wire.documents import phase_name
from tests.chaos.services import soon

PHASES = ("training", "sealing", "scoring")


def step_number(round_number, phase):
    return 0 if phase == "initialising" else len(PHASES) * (round_number - 1) + PHASES.index(phase) + 1


def step_of(job):
    return step_number(job.round, phase_name(job))


class Lockstep:
    def __init__(self, federation, job):
        self._federation = federation
        self._name = job["name"]
        # The first by name is asked for version 0. Both are held until the first move.
        self.running, self.held = federation.edges
        federation.gather_edges()
        for edge in federation.edges:
            edge.hold()
        federation.submit(job)

    def look(self):
        return self._federation.job(self._name)

    def swap(self):
        self.running.hold()
        self.running, self.held = self.held, self.running
        self.running.run()

    def walk_to(self, step):
        """Returns as the step opens: one edge is starting on it, and the other holds it open."""

        def arrived():
            job = self.look()
            if step_of(job) >= step:
                return job
            if self.held.name in job.waiting_for and self.running.name not in job.waiting_for:
                self.swap()
            return None

        if step:
            self.running.run()
        assert step_of(soon(arrived, 600)) == step
