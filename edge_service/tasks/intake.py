"""Finds what has changed in an inbox's folder, and takes those files in."""

import hashlib
import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

from edge_service.inputs.annotations.base import DECLARATION, declared_types
from edge_service.inputs.annotations.reading import read_annotations
from edge_service.inputs.base import AnnotatedText, Reading, Sample, Source
from edge_service.inputs.folders import IMAGE_SUFFIXES, class_of, in_reading_order, is_litter
from edge_service.inputs.recordings import RECORDING_SUFFIXES, Window, cut_windows, read_recording
from edge_service.inputs.texts import assemble, part_of
from edge_service.tasks.ledger import Files, Ledger, Verdict
from edge_service.tasks.pool import Piece, Pool, input_payload, text_payload
from protofed import limits
from protofed.errors import BadInput, cause_of
from protofed.job.encoders import WindowSettings
from protofed.model.tensors import Array
from protofed.names import folded, natural_order, printable, some

log = logging.getLogger(__name__)

# Finds what has changed in a folder, by looking: a network share sends no notifications.

_DEEPEST = 32
_GONE = "gone"


@dataclass(frozen=True)
class Changes:
    settled: Mapping[str, str]
    """The signature of each new or changed file that has stopped changing, by its relative path."""
    settling: Set[str]
    gone: list[str]
    problems: list[str]


class Scanner:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watched: dict[str, tuple[str, float]] = {}
        self.seconds = 0.0
        """The processor time that the last look took."""

    def look(self, known: Mapping[str, str], settle_seconds: float) -> Changes:
        """A change has settled once two looks that far apart agree. Files' times count for nothing: clocks differ."""
        started, now = time.thread_time(), time.monotonic()
        problems: dict[str, str] = {}
        present = dict(self._walk("", problems))
        unseen = tuple(problems)  # a share that does not answer has lost nothing
        absent = {path: _GONE for path in known if path not in present and not path.startswith(unseen)}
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


def signature(stat: os.stat_result) -> str:
    """The last part changes with a file's permissions too, and when a copy sets its time back."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


# Takes in the images or recordings of class folders.

_RETRY_SECONDS = 60


class ClassFiles:
    def __init__(
        self,
        folder: Path,
        ledger: Ledger,
        files: Files,
        prepare: Callable[[Source], Array],
        windows: WindowSettings | None,
    ) -> None:
        self._folder = folder
        self._ledger = ledger
        self._files = files
        self._prepare = prepare
        self._windows = windows
        # A share that failed to give a file may give it later, with no change to show for it.
        skipped = ledger.rows("SELECT path FROM files WHERE verdict = ?", Verdict.SKIPPED)
        self._retry_at = {os.fsdecode(path): 0.0 for (path,) in skipped}
        self._undecodable: set[str] = set()

    def take(self, changes: Changes, pool: Pool, stopping: Callable[[], bool]) -> None:
        for path in [path for path, due in self._retry_at.items() if due <= time.monotonic()]:
            del self._retry_at[path]
            self._files.reconsider(path)
        for path in in_reading_order(changes.settled):
            if not stopping():
                self._register(path, changes.settled[path])
        for sha256 in self._undecided(pool):
            if not stopping():
                self._decide(sha256, pool)

    def _register(self, path: str, found: str) -> None:
        try:
            suffixes, kind = (RECORDING_SUFFIXES, "a recording") if self._windows else (IMAGE_SUFFIXES, "an image")
            if Path(path).suffix.lower() not in suffixes:
                raise BadInput(f"it is not named as {kind} is: expected one of {' '.join(sorted(suffixes))}")
            spelling = class_of(path, self._is_class)
            with (self._folder / path).open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            self._files.add(path, found, sha256, self._class(spelling))
        except BadInput as error:
            self._skip(path, found, str(error))
        except OSError as error:
            self._skip(path, found, f"it cannot be read: {error.strerror}")
            self._retry_at[path] = time.monotonic() + _RETRY_SECONDS

    def _skip(self, path: str, found: str, reason: str) -> None:
        with self._ledger.transaction():
            self._files.add(path, found)
            self._files.judge(path, Verdict.SKIPPED, reason)

    def _is_class(self, name: str) -> bool:
        return bool(self._ledger.rows("SELECT 1 FROM classes WHERE name = ?", name))

    def _class(self, spelling: str) -> str:
        if not self._is_class(name := folded(spelling)):
            if self._ledger.rows("SELECT count(*) FROM classes")[0][0] >= limits.CLASSES:
                raise BadInput(f"its class is past the limit of {limits.CLASSES} classes")
            self._ledger.rows("INSERT INTO classes (name, spelling) VALUES (?, ?)", name, spelling)
        return name

    def _undecided(self, pool: Pool) -> list[str]:
        """Contents, in the order in which they were seen."""
        query = "SELECT sha256 FROM files WHERE verdict = ? AND class = ? ORDER BY rowid"
        return [
            sha256
            for verdict in (Verdict.QUEUED, Verdict.NEW)
            for (label,) in self._ledger.rows("SELECT DISTINCT class FROM files WHERE verdict = ?", verdict)
            if verdict is Verdict.NEW or pool.room(label)
            for sha256 in dict.fromkeys(row[0] for row in self._ledger.rows(query, verdict, label))
        ]

    def _decide(self, sha256: str, pool: Pool) -> None:
        """All the copies of one content are judged together, since they may disagree on its class."""
        rows = self._ledger.rows("SELECT path, class FROM files WHERE sha256 = ? ORDER BY rowid", sha256)
        labels: Mapping[str, str] = {os.fsdecode(path): label for path, label in rows}
        known = self._ledger.rows("SELECT class, whole FROM contents WHERE sha256 = ?", sha256)
        was, whole = known[0] if known else (None, False)
        candidates = {was} & set(labels.values()) or set(labels.values())
        first = next((path for path, label in labels.items() if candidates == {label}), None)
        outcome = (Verdict.ACCEPTED, "")
        if first and not (whole and labels[first] == was):
            outcome = self._read(first, sha256, labels[first], pool)
        elif first:
            outcome = (Verdict.ACCEPTED, self._note_again(first, sha256))
        with self._ledger.transaction():
            for path, label in labels.items():
                if path == first or (candidates == {label} and outcome[0] is not Verdict.ACCEPTED):
                    self._files.judge(path, *outcome)
                elif candidates == {label}:
                    self._files.judge(path, Verdict.DUPLICATE, f"it is a copy of {first}")
                else:
                    others = some([other for other in labels if labels[other] != label])
                    self._files.judge(path, Verdict.SKIPPED, f"it is in another class too, as {others}: delete one")

    def _read(self, path: str, sha256: str, label: str, pool: Pool) -> tuple[Verdict, str]:
        if not pool.room(label):
            return Verdict.QUEUED, ""
        file = self._folder / path
        try:
            pieces, overlap, note = self._pieces(file, sha256)
            cause = ""
        except Exception as error:  # a decoder's own bug, on one odd file, must not stop the rest
            cause = cause_of(error).replace(str(file), file.name)
        if not self._unchanged(path):  # what was read may not be what was hashed
            self._files.reconsider(path)
            return Verdict.NEW, ""
        if cause:
            if sha256 not in self._undecodable:  # a decoder does not say whether the file or the share was at fault
                self._undecodable.add(sha256)
                self._retry_at[path] = time.monotonic() + _RETRY_SECONDS
            return Verdict.SKIPPED, cause
        whole = pool.offer(label, pieces, overlap)
        with self._ledger.transaction(synced=False):
            self._ledger.sql("INSERT OR REPLACE INTO contents VALUES (?, ?, ?)", (sha256, label, whole))
        if whole and note:
            log.warning("%s: %s", path, note)
        return (Verdict.ACCEPTED, note) if whole else (Verdict.QUEUED, "")

    def _note_again(self, path: str, sha256: str) -> str:
        """The note of a recording that was taken in before, and has since been renamed, touched or copied."""
        if self._windows:
            with suppress(Exception):  # its samples are in, whether or not it can be read now
                return self._pieces(self._folder / path, sha256)[2]
        return ""

    def _pieces(self, file: Path, sha256: str) -> tuple[list[Piece], int | None, str]:
        """The file's samples, with how many on either side each shares rows, and a note for `edge status`."""
        if self._windows is None:
            payload = self._payload(file)
            return [Piece(sha256, lambda: payload)], None, ""
        recording = read_recording(file, self._windows.columns)
        pieces, note = [], recording.impossible_note
        for window in cut_windows(file, recording, self._windows):
            values = window.values
            if self._known_with_glitch(window):  # only those very values can leave the totals again
                values = window.with_glitches
                note = (
                    f"{recording.impossible_note}, except from windows that were taken in earlier: "
                    "to unlearn those, keep the file in a retired class"
                )
            pieces.append(Piece(Sample.of(values, "").key, partial(self._payload, values)))
        return pieces, math.ceil(self._windows.window / self._windows.step) - 1, note

    def _known_with_glitch(self, window: Window) -> bool:
        if (window.values == window.with_glitches).all():
            return False
        return bool(self._ledger.rows("SELECT 1 FROM samples WHERE key = ?", Sample.of(window.with_glitches, "").key))

    def _payload(self, source: Source) -> bytes:
        return input_payload(self._prepare(source))

    def _unchanged(self, path: str) -> bool:
        try:
            return signature((self._folder / path).stat()) == self._files.signatures.get(path)
        except OSError:
            return False


# Takes in annotation files. Their types and their corrections depend on one another, so all are read together.

Texts = Mapping[str, Sequence[AnnotatedText]]
"""By their file's relative path."""


class TextFiles:
    def __init__(self, folder: Path, ledger: Ledger, files: Files) -> None:
        self._folder = folder
        self._ledger = ledger
        self._files = files
        ledger.rows("INSERT OR IGNORE INTO classes (name, spelling) VALUES ('', '')")

    def take(self, changes: Changes, pool: Pool, stopping: Callable[[], bool]) -> None:
        with self._ledger.transaction():
            for path in sorted(changes.settled, key=natural_order):
                self._files.add(path, changes.settled[path])
        due = (Verdict.NEW, Verdict.QUEUED if pool.room("") else Verdict.NEW)
        declaring = any(Path(path).name.lower() == DECLARATION for path in changes.settling)
        if not declaring and self._ledger.rows("SELECT 1 FROM files WHERE verdict IN (?, ?) LIMIT 1", *due):
            self._read(changes.settling, pool)

    def _read(self, settling: Set[str], pool: Pool) -> None:
        warnings: list[str] = []
        try:
            reading = read_annotations([self._folder])
            declarations = self._declarations()
            files = self._settled_files(reading, settling)
            news = self._news(files)
            order = sorted(files, key=lambda path: path in news)  # of two labellings of a text, the later holds
            settled = {self._folder / path: files[path] for path in order}
            texts = assemble(self._folder, settled, warnings.append).train
        except BadInput as error:  # such as a types.txt that names nothing: no file is safe to learn from
            with self._ledger.transaction():
                for path in self._files.signatures:
                    self._files.judge(path, Verdict.SKIPPED, str(error))
            return
        # Only a new file speaks for its texts. Otherwise, deleting a correction would bring the mistake back.
        offered = news if declarations == self._ledger.fact("declarations", declarations) else files
        keys = {text.key for path in offered for text in files[path]}
        stored = {text.key: text_payload(text) for text in texts if text.key in keys}
        whole = pool.offer("", [Piece(key, partial(bytes, stored[key]), _hash(stored[key])) for key in sorted(stored)])
        verdicts = self._verdicts(reading, Verdict.ACCEPTED if whole else Verdict.QUEUED)
        with self._ledger.transaction():
            for path in self._files.signatures:  # the rest are companions, such as brat's texts and types.txt
                self._files.judge(path, *verdicts.get(path, (Verdict.ACCEPTED, "")))
            self._ledger.note("warnings", json.dumps(list(map(printable, warnings))))
            if whole:
                self._ledger.note("declarations", declarations)
                for path, digest in news.items():
                    self._ledger.sql("INSERT OR REPLACE INTO text_files VALUES (?, ?)", (os.fsencode(path), digest))

    def _settled_files(self, reading: Reading, settling: Set[str]) -> Texts:
        """The files for training, in order of arrival. A brat pair is left out while either half is being copied."""
        found = {os.path.relpath(file, self._folder): texts for file, texts in reading.by_file().items()}
        unsettled = {Path(path).with_suffix(".ann") for path in settling if path.lower().endswith(".txt")}
        arrivals = (os.fsdecode(path) for (path,) in self._ledger.rows("SELECT path FROM files ORDER BY rowid"))
        return {
            path: found[path]
            for path in arrivals
            if path in found and path not in settling and Path(path) not in unsettled
            if part_of(self._folder / path, self._folder) == "train"
        }

    def _news(self, files: Texts) -> dict[str, str]:
        """The digests of those that say something else than before. One that has only been moved does not."""
        before = {os.fsdecode(path): digest for path, digest in self._ledger.rows("SELECT * FROM text_files")}
        known = set(before.values())
        digests = {path: _hash(json.dumps(list(map(astuple, texts))).encode()) for path, texts in files.items()}
        return {path: d for path, d in digests.items() if (before[path] != d if path in before else d not in known)}

    def _declarations(self) -> str:
        folders = sorted(Path(path).parent for path in self._files.signatures if Path(path).name.lower() == DECLARATION)
        return ascii([(str(folder), sorted(declared_types(self._folder / folder) or ())) for folder in folders])

    def _verdicts(self, reading: Reading, read: Verdict) -> dict[str, tuple[Verdict, str]]:
        faults: dict[str, list[str]] = {}
        for skipped in reading.skipped:
            place = "" if skipped.line is None else f"line {skipped.line}: "
            faults.setdefault(skipped.file, []).append(place + skipped.reason)
        verdicts = {file: (Verdict.SKIPPED, some(reasons, 1)) for file, reasons in faults.items()}
        for file in (found.file for found in reading.files):
            if (part := part_of(Path(file), self._folder)) != "train":
                verdicts[file] = Verdict.SKIPPED, f"its name marks it as {part} data: rename it to have it learnt from"
            else:
                verdicts[file] = read, f"left out {some(faults[file], 1)}" if file in faults else ""
        return {os.path.relpath(file, self._folder): verdict for file, verdict in verdicts.items()}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
