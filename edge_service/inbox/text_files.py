"""Takes in annotation files. Their types and their corrections depend on one another, so all are read together."""

import hashlib
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from edge_service.data.annotations.reading import read_annotations
from edge_service.data.annotations.texts import Reading
from edge_service.data.texts.assembly import assemble, part_of
from edge_service.inbox import payloads
from edge_service.inbox.files import Files, Verdict
from edge_service.inbox.ledger import Ledger
from edge_service.inbox.pool import Piece, Pool
from edge_service.inbox.scanning import Changes
from shared.errors import BadInput
from shared.names import printable, some


class TextFiles:
    def __init__(self, folder: Path, ledger: Ledger, files: Files) -> None:
        self._folder = folder
        self._ledger = ledger
        self._files = files
        ledger.rows("INSERT OR IGNORE INTO classes (name, spelling) VALUES ('', '')")

    def take(self, changes: Changes, pool: Pool, stopping: Callable[[], bool]) -> None:
        if changes.settling:  # it would be read half written, along with the others
            return
        with self._ledger.transaction():
            for path, found in changes.settled.items():
                self._files.add(path, found)
        due = (Verdict.NEW, Verdict.QUEUED if pool.room("") else Verdict.NEW)
        if self._ledger.rows("SELECT 1 FROM files WHERE verdict IN (?, ?) LIMIT 1", *due):
            self._read(pool)

    def _read(self, pool: Pool) -> None:
        warnings: list[str] = []
        try:
            reading = read_annotations([self._folder])
            texts = assemble(self._folder, reading, warnings.append).train
        except BadInput as error:  # such as a types.txt that names nothing: no file is safe to learn from
            with self._ledger.transaction():
                for path in self._files.signatures:
                    self._files.judge(path, Verdict.SKIPPED, str(error))
            return
        stored = {text.key: payloads.of_text(text) for text in texts}
        pieces = [
            Piece(key, partial(bytes, stored[key]), hashlib.sha256(stored[key]).hexdigest()) for key in sorted(stored)
        ]
        whole = pool.offer("", pieces, None)
        verdicts = self._verdicts(reading, Verdict.ACCEPTED if whole else Verdict.QUEUED)
        with self._ledger.transaction():
            for path in self._files.signatures:  # the rest are companions, such as brat's texts and types.txt
                self._files.judge(path, *verdicts.get(path, (Verdict.ACCEPTED, "")))
            self._ledger.note("warnings", json.dumps(list(map(printable, warnings))))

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
