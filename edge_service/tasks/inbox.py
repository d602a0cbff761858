"""A standing job's tasks: what the plant puts in a folder. The edge only ever reads that folder."""

import json
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from edge_service.inputs.folders import class_of
from edge_service.learners.seam import Learner, Preparing
from edge_service.tasks.intake import ClassFiles, Scanner, TextFiles
from edge_service.tasks.ledger import FILE_NAME, Files, Ledger, delete_ledger
from edge_service.tasks.pool import Pool, Role
from edge_service.tasks.queue import Tasks
from protofed.errors import BadInput
from protofed.job.scenarios import InboxScenario
from protofed.job.spec import JobSpec
from protofed.names import folded, printable

log = logging.getLogger(__name__)

# Looking at a large folder takes at most this part of one core, unless that would mean looking too seldom.
_IDLE_LOAD = 0.005
_LONGEST_PAUSE_SECONDS = 60
_LONGEST_COPY_SECONDS = 60  # a file that changes for longer is a log that is being written, and nothing waits for it


class Inbox:
    def __init__(self, state: Path, folder: Path, job: JobSpec, learner: Learner) -> None:
        self._ledger = ledger = _open_ledger(state / FILE_NAME, "" if job.reads_texts else learner.frozen_sha256)
        self._folder = folder
        self._scanner = Scanner(folder)
        self._files = Files(ledger)
        self.tasks = Tasks(ledger, job)
        self.settling = 0
        self._settling_since: dict[str, float] = {}
        self._intake: TextFiles | ClassFiles
        if job.reads_texts:
            self._intake = TextFiles(folder, ledger, self._files)
        elif isinstance(learner, Preparing):
            self._intake = ClassFiles(folder, ledger, self._files, learner.prepare, job.windows)
        else:
            raise BadInput(f"the learner {job.learner.name} has no `prepare`, so it cannot read an inbox")

    @property
    def scenario(self) -> InboxScenario:
        assert isinstance(self.tasks.job.scenario, InboxScenario)
        return self.tasks.job.scenario

    @property
    def pause_seconds(self) -> float:
        """Until the next look."""
        thrifty = 0 if self.settling else min(self._scanner.seconds / _IDLE_LOAD, _LONGEST_PAUSE_SECONDS)
        return max(self.scenario.poll_seconds, thrifty)

    def look(self, stopping: Callable[[], bool] = lambda: False) -> None:
        """Take in what has arrived and settled since the last look."""
        changes = self._scanner.look(self._files.signatures, self.scenario.settle_seconds)
        self.settling = len(changes.settling)
        self._ledger.note("settling", self.settling)
        if self._ledger.note("problems", json.dumps(list(map(printable, changes.problems)))):
            for problem in changes.problems:
                log.warning("%s: %s", self.tasks.job.name, problem)
        if changes.gone:
            with self._ledger.transaction():
                for path in changes.gone:
                    self._files.remove(path)
        now = time.monotonic()
        self._settling_since = {path: self._settling_since.get(path, now) for path in changes.settling}
        longest = max(_LONGEST_COPY_SECONDS, 2 * self.scenario.settle_seconds)
        copying = self._classes_of(path for path, since in self._settling_since.items() if now - since < longest)
        self.tasks.arriving = copying | self._classes_of(changes.settled)
        try:
            self._intake.take(changes, Pool(self._ledger, self.scenario), stopping)
        except BaseException:
            self._files.reload()  # a transaction that failed has taken its rows back
            raise
        finally:
            self.tasks.arriving = copying

    def _classes_of(self, paths: Iterable[str]) -> set[str]:
        labels = set()
        for folder in () if self.tasks.job.reads_texts else {path.rpartition("/")[0] for path in paths}:
            with suppress(BadInput):  # the file is skipped, with the reason, once it has settled
                labels.add(folded(class_of(f"{folder}/file")))
        return labels

    def close(self) -> None:
        self._ledger.close()


def prepared_with(state: Path) -> str:
    """The fingerprint of the encoder whose features the job's ledger holds. Empty if it holds none."""
    with suppress(BadInput, sqlite3.Error), closing(Ledger(state / FILE_NAME, read_only=True)) as ledger:
        return str(ledger.fact("frozen_sha256", ""))
    return ""


def _open_ledger(path: Path, frozen_sha256: str) -> Ledger:
    """What one encoder has prepared means nothing to another."""
    ledger = Ledger(path)
    if ledger.fact("frozen_sha256", frozen_sha256) != frozen_sha256:
        taught = ledger.tasks_done or ledger.rows("SELECT 1 FROM samples WHERE role = ? LIMIT 1", Role.TAUGHT)
        ledger.close()
        if taught:
            raise BadInput("the encoder is not the one with which this edge has taught the job: put that one back")
        delete_ledger(path.parent)
        ledger = Ledger(path)
    ledger.note("frozen_sha256", frozen_sha256)
    return ledger
