"""A standing job's tasks: what the plant puts in a folder, which the edge only ever reads, and its lessons."""

import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from edge_service.inputs.folders import ClassFolders, for_inbox, is_litter
from edge_service.inputs.registry import input_kind, min_samples
from edge_service.inputs.texts import Texts
from edge_service.learners.seam import Learner, Preparing
from edge_service.tasks.intake import Changes, ClassFiles
from edge_service.tasks.ledger import FILE_NAME, Files, Ledger, Role, delete_ledger, signature
from edge_service.tasks.lessons import Lessons, is_lesson, label_of
from edge_service.tasks.pool import Pool
from edge_service.tasks.queue import Tasks
from edge_service.tasks.reference import References
from edge_service.tasks.reset import follow_request
from edge_service.tasks.text_intake import TextFiles
from protofed.errors import BadInput
from protofed.job.scenarios import InboxScenario
from protofed.job.spec import JobSpec
from protofed.names import folded, printable

log = logging.getLogger(__name__)

# Looking at a large folder takes at most this part of one core, unless that would mean looking too seldom.
_IDLE_LOAD = 0.005
_LONGEST_PAUSE_SECONDS = 60
_LONGEST_COPY_SECONDS = 60  # a file that changes for longer is a log that is being written, and nothing waits for it
_DEEPEST = 32  # folders
_GONE = "gone"  # in place of a signature


class Inbox:
    """A job's inbox. Each `look` takes what has arrived into the ledger, and `tasks` cuts tasks from that."""

    def __init__(self, state: Path, folder: Path, job: JobSpec, learner: Learner) -> None:
        self._kind = kind = input_kind(job)
        if isinstance(job.scenario, InboxScenario) and job.scenario.samples_per_class < (least := min_samples(job)):
            raise BadInput(
                f"scenario.samples_per_class is below learner.min_samples, {least}, so no task would be taught"
            )
        self._of_texts = isinstance(kind, Texts)  # these are stored whole, so they do not depend on the encoder
        self._ledger = ledger = _open_ledger(state / FILE_NAME, "" if self._of_texts else learner.frozen_sha256)
        self._state, self._folder = state, folder
        lessons = Lessons(state)
        self._scanner = Scanner(folder, lessons.signatures)
        self._files = Files(ledger)
        self.tasks = Tasks(ledger, job)
        self.settling = 0
        self._settling_since: dict[str, float] = {}
        self._references = references = References(ledger)
        self._min_samples = min_samples(job)
        self._intake: TextFiles | ClassFiles
        if isinstance(kind, Texts):
            self._intake = TextFiles(folder, state, ledger, self._files, references, job, kind.job_types)
        elif isinstance(learner, Preparing):
            self._intake = ClassFiles(folder, lessons, ledger, self._files, references, kind, learner.prepare)
        else:
            raise BadInput(f"the learner {job.learner.name} has no `prepare`, so it cannot read an inbox")

    @property
    def scenario(self) -> InboxScenario:
        assert isinstance(self.tasks.job.scenario, InboxScenario)
        return self.tasks.job.scenario

    @property
    def pause_seconds(self) -> float:
        """How long to wait before the next look."""
        thrifty = 0 if self.settling else min(self._scanner.seconds / _IDLE_LOAD, _LONGEST_PAUSE_SECONDS)
        return max(self.scenario.poll_seconds, thrifty)

    def look(self, stopping: Callable[[], bool] = lambda: False) -> None:
        """Take in what has arrived and settled since the last look."""
        self._kind.class_rules = self.tasks.job.classes  # an operator may name the normal class at any time
        follow_request(self._state, self._ledger, self._files, self.tasks.job)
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
        pool = Pool(self._ledger, self.scenario, self._min_samples)
        try:
            try:
                self._intake.take(changes, pool, stopping)
            finally:
                pool.keep_parts_whole()
        except BaseException:
            self._files.reload()  # a transaction that failed has taken its rows back
            raise
        finally:
            self.tasks.arriving = copying
        if self._references.changed and not copying:
            self.tasks.ask_for_scores()
            self._references.changed = False

    def _classes_of(self, paths: Iterable[str]) -> set[str]:
        paths = [] if self._of_texts else list(paths)
        files = [f"{folder}/file" for folder in {path.rpartition("/")[0] for path in paths if not is_lesson(path)}]
        known = {name for (name,) in self._ledger.rows("SELECT name FROM classes")} if files else set()
        rule = ClassFolders(self._folder, files, self._kind, known.__contains__)
        labels = {folded(label_of(path)) for path in paths if is_lesson(path)}
        for file in files:
            with suppress(BadInput):  # the file is skipped, with the reason, once it has settled
                labels.add(folded(for_inbox(rule.place_by_name(file)).label))
        return labels - {""}

    def close(self) -> None:
        self._ledger.close()


class Scanner:
    """Finds what has changed in a folder by listing it, since a network share sends no notifications."""

    def __init__(self, folder: Path, lessons: Callable[[], Mapping[str, str]] = dict) -> None:
        self._folder = folder
        self._lessons = lessons
        self._watched: dict[str, tuple[str, float]] = {}
        self.seconds = 0.0
        """The processor time that the last look took."""

    def look(self, known: Mapping[str, str], settle_seconds: float) -> Changes:
        """Compare the folder and the lessons with the `known` signatures.

        A change has settled once two looks `settle_seconds` apart agree. Files' own times cannot tell: clocks differ.
        """
        started, now = time.thread_time(), time.monotonic()
        problems: dict[str, str] = {}
        present = {**dict(self._walk("", problems)), **self._lessons()}
        unseen = tuple(problems)  # a share that does not answer has lost nothing
        missing = (path for path in known if path not in present)
        absent = {path: _GONE for path in missing if is_lesson(path) or not path.startswith(unseen)}
        watched = {}
        for path, found in (present | absent).items():
            if known.get(path) != found:
                earlier, since = self._watched.get(path, (found, now))
                watched[path] = found, since if earlier == found else now
        self._watched = watched
        settled = {path: found for path, (found, since) in watched.items() if now - since >= settle_seconds}
        self.seconds = time.thread_time() - started
        return Changes(
            settled={path: found for path, found in settled.items() if path in present},
            settling=watched.keys() - settled.keys(),
            gone=[path for path in settled if path in absent],
            problems=list(problems.values()),
        )

    def _walk(self, inner: str, problems: dict[str, str]) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(self._folder / inner) as listing:
                entries = [entry for entry in listing if not is_litter(entry.name)]
        except OSError as error:
            problems[inner] = f"cannot read the folder {self._folder / inner}: {error.strerror}"
            return
        for entry in entries:
            try:
                if entry.is_file():
                    yield inner + entry.name, signature(entry.stat())
                elif entry.is_dir():
                    if inner and (entry.is_symlink() or inner.count("/") > _DEEPEST):  # it may lead round for ever
                        cause = "it is a link below a top folder, or lies too deep"
                        problems[f"{inner}{entry.name}/"] = f"{entry.path} is not read: {cause}"
                    else:
                        yield from self._walk(f"{inner}{entry.name}/", problems)
            except FileNotFoundError:
                continue  # it has just been moved
            except OSError as error:
                problems[inner + entry.name] = f"cannot read {entry.path}: {error.strerror}"


def prepared_with(state: Path) -> str:
    """The fingerprint of the encoder whose features the job's ledger holds. Empty if it holds none."""
    with suppress(BadInput, sqlite3.Error), closing(Ledger(state / FILE_NAME, read_only=True)) as ledger:
        return str(ledger.fact("frozen_sha256", ""))
    return ""


def _open_ledger(path: Path, frozen_sha256: str) -> Ledger:
    """The ledger, begun anew if another encoder has filled it: what one has prepared means nothing to another."""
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
