"""Takes an inbox's new and changed files in: judges each one, and offers its samples to the pool."""

import hashlib
import json
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

from edge_service.inputs.annotations.base import DECLARATION, AnnotatedText, declared_types
from edge_service.inputs.annotations.reading import Reading, read_annotations
from edge_service.inputs.base import LazyList, Source, content_key
from edge_service.inputs.folders import ClassFolders, for_inbox, in_reading_order
from edge_service.inputs.kinds import Content, InputKind
from edge_service.inputs.recordings import rates_note
from edge_service.inputs.texts import assemble, part_of
from edge_service.tasks.ledger import Files, Ledger, Verdict, signature
from edge_service.tasks.pool import Piece, Pool, distinct_places
from edge_service.tasks.queue import input_payload, text_payload
from protofed import limits
from protofed.errors import BadInput, cause_of
from protofed.model.tensors import Array
from protofed.names import folded, natural_order, printable, some

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60

_TextsByFile = Mapping[str, Sequence[AnnotatedText]]


@dataclass(frozen=True)
class Changes:
    """What one look at the inbox found. Paths are relative to it."""

    settled: Mapping[str, str]
    """The signature of each new or changed file that has stopped changing."""
    settling: Set[str]
    """Files that may still be changing."""
    gone: list[str]
    problems: list[str]
    """Why some folders or files could not be looked at."""


@dataclass(frozen=True)
class _Offer:
    """A file that has been read. A long recording lasts for many tasks, and is not read again for each."""

    label: str
    pieces: Sequence[Piece]
    left: deque[int]
    """The places of the pieces that the pool has yet to take."""
    note: str
    """For `edge status`."""


class ClassFiles:
    """Takes in the files of class folders, one at a time."""

    def __init__(
        self, folder: Path, ledger: Ledger, files: Files, kind: InputKind, prepare: Callable[[Source], Array]
    ) -> None:
        self._folder = folder
        self._ledger = ledger
        self._files = files
        self._kind = kind
        self._prepare = prepare
        # A share that failed to give a file may give it later, with no change to show for it.
        skipped = ledger.rows("SELECT path FROM files WHERE verdict = ?", Verdict.SKIPPED)
        self._retry_at = {os.fsdecode(path): 0.0 for (path,) in skipped}
        self._undecodable: set[str] = set()
        self._first_left_out: dict[tuple[str, str], str] = {}
        self._offers: dict[str, _Offer] = {}

    def take(self, changes: Changes, pool: Pool, stopping: Callable[[], bool]) -> None:
        for path in [path for path, due in self._retry_at.items() if due <= time.monotonic()]:
            del self._retry_at[path]
            self._files.reconsider(path)
        if changes.settled:
            paths = {*self._files.signatures, *changes.settled, *changes.settling}
            rule = ClassFolders(self._folder, paths, self._kind, self._is_class)
            for path in in_reading_order(changes.settled):
                if not stopping():
                    self._register(path, changes.settled[path], rule)
        for sha256 in self._undecided(pool):
            if not stopping():
                self._decide(sha256, pool)
        queued = "SELECT 1 FROM files WHERE sha256 = ? AND verdict = ?"
        self._offers = {key: own for key, own in self._offers.items() if self._ledger.rows(queued, key, Verdict.QUEUED)}

    def _register(self, path: str, found: str, rule: ClassFolders) -> None:
        """Record a file with its class and its hash, or why it is skipped. `found` is its signature."""
        try:
            if not self._kind.holds(Path(path)):
                one = f"{'an' if self._kind.noun[0] in 'aeiou' else 'a'} {self._kind.noun}"
                raise BadInput(f"it is not named as {one} is: expected one of {' '.join(sorted(self._kind.suffixes))}")
            try:
                spelling = for_inbox(rule.place(path)).label
            except BadInput as error:
                self._leave_out(path, found, str(error))
                return
            sha256 = content_key(self._folder / path)
            self._files.add(path, found, sha256, self._class(spelling))
        except BadInput as error:
            self._skip(path, found, str(error))
        except OSError as error:
            self._skip(path, found, f"it cannot be read: {error.strerror}")
            self._retry_at[path] = time.monotonic() + _RETRY_SECONDS

    def _leave_out(self, path: str, found: str, reason: str) -> None:
        """Skip a file for its place. One file gives the reason for all such in its folder."""
        key = path.rpartition("/")[0], reason
        if self._first_left_out.get(key) not in self._files.signatures:
            self._first_left_out[key] = path
        self._skip(
            path, found, f"{reason} (likewise any more in its folder)" if self._first_left_out[key] == path else ""
        )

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
        """The hashes of the files that are new, or queued in a class that has room, in the order of their arrival."""
        query = "SELECT sha256 FROM files WHERE verdict = ? AND class = ? ORDER BY rowid"
        return [
            sha256
            for verdict in (Verdict.QUEUED, Verdict.NEW)
            for (label,) in self._ledger.rows("SELECT DISTINCT class FROM files WHERE verdict = ?", verdict)
            if verdict is Verdict.NEW or pool.room(label)
            for sha256 in dict.fromkeys(row[0] for row in self._ledger.rows(query, verdict, label))
        ]

    def _decide(self, sha256: str, pool: Pool) -> None:
        """Judge all the copies of one content together, since they may disagree on its class."""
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
            outcome = (Verdict.ACCEPTED, self._note_again(first))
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
            if (offer := self._offers.pop(sha256, None)) is None or offer.label != label:
                offer = self._offer(file, sha256, label)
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
        assert offer
        whole, note = pool.offer(label, offer.pieces, self._kind.overlap, offer.left), offer.note
        if not whole:
            self._offers[sha256] = offer
        begun = self._ledger.rows("SELECT 1 FROM contents WHERE sha256 = ? AND NOT whole", sha256)
        with self._ledger.transaction(synced=False):
            self._ledger.sql("INSERT OR REPLACE INTO contents VALUES (?, ?, ?)", (sha256, label, whole))
        if note and not begun:
            log.warning("%s: %s", path, note)
        return Verdict.ACCEPTED if whole else Verdict.QUEUED, note

    def _warnings(self, file: Path, content: Content) -> list[str]:
        """What `data check` says of the file, other than its corrections."""
        notes = (self._kind.without_path(note, file) for note in content.notes)
        return [note for note in (*notes, self._rates_note(file, content.rates)) if note != content.corrections]

    def _rates_note(self, file: Path, rates: Sequence[float]) -> str:
        """Compares a recording with the first that the inbox has had."""
        if not rates:
            return ""
        own = {str(file.relative_to(self._folder)): rates}
        self._ledger.note("first_rates", first := self._ledger.fact("first_rates", json.dumps(own)))
        return rates_note(json.loads(first) | own)

    def _note_again(self, path: str) -> str:
        """The note of a file that was taken in before, and has since been renamed, touched or copied."""
        with suppress(Exception):  # its samples are in, whether or not it can be read now
            return self._sources(self._folder / path)[1]
        return ""

    def _offer(self, file: Path, sha256: str, label: str) -> _Offer:
        sources, note = self._sources(file)
        keys = [sha256 if isinstance(source, Path) else content_key(source) for source in sources]
        pieces: Sequence[Piece]
        if self._kind.overlap is None:  # the encoder may be the first to open the file, and to find it damaged
            pieces = list(map(Piece, keys, (partial(bytes, self._payload(source)) for source in sources)))
        else:  # of a long recording, only the windows for which there is room
            pieces = LazyList(len(keys), lambda place: Piece(keys[place], lambda: self._payload(sources[place])))
        return _Offer(label, pieces, distinct_places(keys), note)

    def _sources(self, file: Path) -> tuple[Sequence[Source], str]:
        """The file's samples, and a note on what was corrected in them."""
        content = self._kind.content(file)
        note, as_taught = content.corrections, {}
        for place, part in enumerate(content.parts if note else ()):
            if part.uncorrected is not None and self._is_sample(content_key(part.uncorrected)):
                as_taught[place] = part.uncorrected  # only those very values can leave the totals again
                note = (
                    f"{content.corrections}, except from windows that were taken in earlier: "
                    "to unlearn those, keep the file in a retired class"
                )
        sources = LazyList(len(content.parts), lambda place: as_taught.get(place, content.parts[place].source))
        return sources, "; ".join(filter(None, [*self._warnings(file, content), note]))

    def _is_sample(self, key: str) -> bool:
        return bool(self._ledger.rows("SELECT 1 FROM samples WHERE key = ?", key))

    def _payload(self, source: Source) -> bytes:
        return input_payload(self._prepare(source))

    def _unchanged(self, path: str) -> bool:
        try:
            return signature((self._folder / path).stat()) == self._files.signatures.get(path)
        except OSError:
            return False


class TextFiles:
    """Takes in annotation files. Their types and their corrections depend on one another, so all are read together."""

    def __init__(self, folder: Path, ledger: Ledger, files: Files, encoding: str | None) -> None:
        self._folder = folder
        self._encoding = encoding
        self._ledger = ledger
        self._files = files
        ledger.rows("INSERT OR IGNORE INTO classes (name, spelling) VALUES ('', '')")
        with ledger.transaction():
            if ledger.note("encoding", encoding):
                ledger.sql("UPDATE files SET verdict = ?", (Verdict.NEW,))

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
            reading = read_annotations([self._folder], self._encoding)
            if reading.overlaps:
                warnings.append(f"dropped {reading.overlaps} spans that overlap a longer or earlier one")
            declarations = self._declarations()
            files = self._settled_files(reading, settling)
            changed = self._changed(files)
            order = sorted(files, key=lambda path: path in changed)  # of two labellings of a text, the later holds
            settled = {self._folder / path: files[path] for path in order}
            new = {self._folder / path for path in changed}
            texts = assemble(self._folder, settled, warnings.append, self._encoding, new).train
        except BadInput as error:  # such as a types.txt that names nothing: no file is safe to learn from
            with self._ledger.transaction():
                for path in self._files.signatures:
                    self._files.judge(path, Verdict.SKIPPED, str(error))
            return
        # Only a new file speaks for its texts. Otherwise, deleting a correction would bring the mistake back.
        offered = changed if declarations == self._ledger.fact("declarations", declarations) else files
        keys = {text.key for path in offered for text in files[path]}
        stored = {text.key: text_payload(text) for text in texts if text.key in keys}
        whole = pool.offer("", [Piece(key, partial(bytes, stored[key]), _hash(stored[key])) for key in sorted(stored)])
        verdicts = self._verdicts(reading, Verdict.ACCEPTED if whole else Verdict.QUEUED)
        with self._ledger.transaction():
            for path in self._files.signatures:  # the rest are companions, such as brat's texts and types.txt
                self._files.judge(path, *verdicts.get(path, (Verdict.ACCEPTED, "")))
            self._warn(list(map(printable, warnings)))
            if whole:
                self._ledger.note("declarations", declarations)
                for path, digest in changed.items():
                    self._ledger.sql("INSERT OR REPLACE INTO text_files VALUES (?, ?)", (os.fsencode(path), digest))

    def _warn(self, warnings: list[str]) -> None:
        """Keep the warnings for `edge status`, and log those that are new."""
        earlier = set(json.loads(self._ledger.fact("warnings", "[]")))
        self._ledger.note("warnings", json.dumps(warnings))
        for warning in warnings:
            if warning not in earlier:
                log.warning("%s", warning)

    def _settled_files(self, reading: Reading, settling: Set[str]) -> _TextsByFile:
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

    def _changed(self, files: _TextsByFile) -> dict[str, str]:
        """The digest of each file whose texts or entities have changed. One that has only been moved is left out."""
        before = {os.fsdecode(path): digest for path, digest in self._ledger.rows("SELECT * FROM text_files")}
        known = set(before.values())
        digests = {path: _hash(json.dumps(list(map(astuple, texts))).encode()) for path, texts in files.items()}
        return {path: d for path, d in digests.items() if (before[path] != d if path in before else d not in known)}

    def _declarations(self) -> str:
        folders = sorted(Path(path).parent for path in self._files.signatures if Path(path).name.lower() == DECLARATION)
        declared = {folder: declared_types(self._folder / folder, self._encoding) or () for folder in folders}
        return ascii([(str(folder), sorted(declared[folder])) for folder in folders])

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
