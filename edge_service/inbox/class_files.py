"""Takes in the images or recordings of class folders."""

import hashlib
import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from edge_service.data.folders import IMAGE_SUFFIXES
from edge_service.data.recordings.reading import RECORDING_SUFFIXES, read_recording
from edge_service.data.recordings.windows import Window, cut_windows
from edge_service.data.samples import Sample, Source
from edge_service.inbox import payloads
from edge_service.inbox.files import Files, Verdict
from edge_service.inbox.labels import class_of, in_reading_order
from edge_service.inbox.ledger import Ledger
from edge_service.inbox.pool import Piece, Pool
from edge_service.inbox.scanning import Changes, signature
from shared import limits
from shared.errors import BadInput, cause_of
from shared.job.encoders import WindowSettings
from shared.model.tensors import Array
from shared.names import folded, some

log = logging.getLogger(__name__)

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
        return payloads.of_input(self._prepare(source))

    def _unchanged(self, path: str) -> bool:
        try:
            return signature((self._folder / path).stat()) == self._files.signatures.get(path)
        except OSError:
            return False
