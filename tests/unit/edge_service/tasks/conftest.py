from contextlib import ExitStack, closing

import pytest

from edge_service.inputs.images import load_pixels
from edge_service.tasks.inbox import Inbox
from edge_service.tasks.status import read_status
from protofed.job.spec import JobSpec


class Preparer:
    frozen_sha256 = "a"

    def prepare(self, source):
        return source if hasattr(source, "shape") else load_pixels(source, 24, 1)


class Site:
    """An inbox, and the cloud's part in using up its tasks."""

    def __init__(self, root, stack, learner="statistics", classes=None, keys=None, **scenario):
        self.state, self.folder, self._stack = root / "state", root / "inbox", stack
        self.state.mkdir(exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        scenario = {"source": "inbox", "settle_seconds": 0} | scenario
        job = {"name": "job", "rounds": 1, "scenario": scenario, "learner": learner, "classes": classes or {}}
        self.job, self.done = JobSpec.check(job | (keys or {})), 0
        self.restart()

    def restart(self, frozen_sha256="a"):
        self._stack.close()
        preparer = Preparer()
        preparer.frozen_sha256 = frozen_sha256
        self.inbox = self._stack.enter_context(closing(Inbox(self.state, self.folder, self.job, preparer)))
        self.tasks = self.inbox.tasks

    def round(self):
        self.inbox.look()
        if self.tasks.news() is None:
            return []
        task = self.tasks.task(self.done)
        self.done += 1
        self.tasks.settle(self.done, self.done)
        return task

    @property
    def held_out(self):
        return self.tasks.held_out(self.done, ())

    @property
    def status(self):
        return read_status(self.state, self.job)

    @property
    def reasons(self):
        return {note.file: note.reason for note in self.status.notes}


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: Site(tmp_path, stack, **settings)
