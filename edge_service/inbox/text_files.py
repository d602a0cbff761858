"""Takes in annotation files. Their types and their corrections depend on one another, so all are read together."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import astuple
from functools import partial
from pathlib import Path

from edge_service.data.annotations.declared import DECLARATION, declared_types
from edge_service.data.annotations.reading import read_annotations
from edge_service.data.annotations.texts import AnnotatedText, Reading
from edge_service.data.texts.assembly import assemble, part_of
from edge_service.inbox import payloads
from edge_service.inbox.files import Files, Verdict
from edge_service.inbox.ledger import Ledger
from edge_service.inbox.pool import Piece, Pool
from edge_service.inbox.scanning import Changes
from shared.errors import BadInput
from shared.names import natural_order, printable, some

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
        stored = {text.key: payloads.of_text(text) for text in texts if text.key in keys}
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
