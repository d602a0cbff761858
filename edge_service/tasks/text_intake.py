"""Takes an inbox's annotation files, term lists and raw orders in, and offers their texts to the pool."""

import hashlib
import json
import logging
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import filterfalse
from pathlib import Path

from edge_service.inputs.annotations.base import DECLARATIONS, AnnotatedText, declared_types
from edge_service.inputs.annotations.reading import Reading, part_of, read_annotations
from edge_service.inputs.base import DataSet, TextSample
from edge_service.inputs.orders import PlantFiles, read_plant
from edge_service.inputs.term_lists import JobTypes
from edge_service.inputs.texts import Files as AnnotationFiles
from edge_service.inputs.texts import assemble, link_counts, match_counts, with_matches
from edge_service.tasks.intake import Changes
from edge_service.tasks.ledger import LINKS, MATCHES, UNANNOTATED, Files, Ledger, Verdict
from edge_service.tasks.lessons import Lessons, is_lesson, label_of
from edge_service.tasks.pool import RAW, Piece, Pool, distinct_places
from edge_service.tasks.queue import text_payload
from edge_service.tasks.reference import REFERENCE_PER_CLASS, References
from edge_service.terms.vocabulary import keep_vocabulary
from protofed.errors import BadInput
from protofed.job.policies import UNLABELLED
from protofed.job.spec import JobSpec
from protofed.names import natural_order, printable, some

log = logging.getLogger(__name__)

_TextsByFile = Mapping[str, Sequence[AnnotatedText]]


@dataclass(frozen=True)
class _Backlog:
    """The raw orders for which the pool has had no room. Reading them again for each task would take quadratic time."""

    pieces: Sequence[Piece]
    left: deque[int]
    notes: Mapping[str, str]
    """For each of their files, what is to be said of it once it is accepted."""


class TextFiles:
    """Takes in files of texts. Their types, corrections and matches depend on one another, so all are read together."""

    def __init__(
        self,
        folder: Path,
        state: Path,
        ledger: Ledger,
        files: Files,
        references: References,
        job: JobSpec,
        types: JobTypes,
    ) -> None:
        self._references = references
        self._folder = folder
        self._state = state
        self._lessons = Lessons(state)
        self._rules, self._types = job.files, types
        self._encoding = encoding = job.files.encoding
        self._learns_links = bool(job.learner.settings.get("links"))
        self._ledger = ledger
        self._files = files
        self._backlog: _Backlog | None = None
        ledger.rows("INSERT OR IGNORE INTO classes (name, spelling) VALUES ('', '')")
        with ledger.transaction():
            columns_and_roles = ascii([job.files.text_column, job.roles.model_dump(mode="json")])
            if ledger.note("encoding", encoding) | ledger.note("columns_and_roles", columns_and_roles):
                ledger.sql("UPDATE files SET verdict = ?", (Verdict.NEW,))

    def take(self, changes: Changes, pool: Pool, stopping: Callable[[], bool]) -> None:
        if changes.settled or changes.gone or (self._backlog and self._backlog.notes.keys() & changes.settling):
            self._backlog = None
        with self._ledger.transaction():
            in_folder = sorted(filterfalse(is_lesson, changes.settled), key=natural_order)
            for path in (*in_folder, *filter(is_lesson, changes.settled)):
                self._files.add(path, changes.settled[path])
                if is_lesson(path):  # it speaks for its texts each time that it is taught
                    self._ledger.sql("INSERT OR REPLACE INTO text_files VALUES (?, '')", (os.fsencode(path),))
            lost_a_reference = changes.gone and self._ledger.rows("SELECT 1 FROM reference LIMIT 1")
            if self._ledger.note("reference", pool.scenario.reference) or lost_a_reference:
                self._ledger.sql("UPDATE files SET verdict = ?", (Verdict.NEW,))
            if lost_a_reference and not self._files.signatures:
                self._references.put("", "", {})
        due = (Verdict.NEW, Verdict.QUEUED if pool.room("") and not self._backlog else Verdict.NEW)
        declaring = any(Path(path).name.lower() in DECLARATIONS for path in changes.settling)
        sources = json.loads(self._ledger.fact(UNANNOTATED, "{}"))
        if declaring or any(sources[path]["terms"] for path in sources.keys() & changes.settling):
            return  # the labels would be wrong until it has settled
        lost_one = any(path not in self._files.signatures for path in sources)
        if lost_one or self._ledger.rows("SELECT 1 FROM files WHERE verdict IN (?, ?) LIMIT 1", *due):
            self._read(changes.settling, pool)
        elif (backlog := self._backlog) and pool.room("") and pool.offer("", backlog.pieces, left=backlog.left):
            self._backlog = None
            with self._ledger.transaction():
                for path, note in backlog.notes.items():
                    self._files.judge(path, Verdict.ACCEPTED, note)

    def _read(self, settling: Set[str], pool: Pool) -> None:
        self._backlog = None
        warnings: list[str] = []
        try:
            plant = self._plant(settling)
            reading = plant.annotations
            warnings += plant.warnings
            declarations = self._declarations()
            files = self._settled_files(reading, settling, "train")
            tests = self._settled_files(reading, settling, "test") if pool.scenario.reference else {}
            changed = self._changed(files)
            order = sorted(files, key=lambda path: path in changed)  # of two labellings of a text, the later holds
            settled = {self._folder / path: files[path] for path in order}
            new = {self._folder / path for path in changed}
            annotated = assemble(self._folder, settled, warnings.append, self._encoding, new).train
            held_out = [TextSample(text.text, (), frozenset()) for text in reading.texts]  # no raw order may be one
            texts = with_matches(DataSet(annotated, test=held_out), plant, warnings.append).train
            self._set_references(settled, tests, warnings)
        except BadInput as error:  # such as a types.txt that names nothing: no file is safe to learn from
            with self._ledger.transaction():
                for path in self._files.signatures:
                    self._files.judge(path, Verdict.SKIPPED, str(error))
                self._ledger.note(UNANNOTATED, "{}")
            return
        # Only a new file speaks for its texts. Otherwise, deleting a correction would bring the mistake back.
        offered = changed if declarations == self._ledger.fact("declarations", declarations) else files
        keys = {text.key for path in offered for text in files[path]} | (undone := self._undone_texts())
        with self._ledger.transaction():
            pool.drop(undone - {text.key for text in annotated})
        annotated, orders = texts[: len(annotated)], texts[len(annotated) :]
        whole = pool.offer("", self._annotated_pieces(annotated, keys))
        pieces = self._order_pieces(orders or self._unmatched(plant, pool))
        all_orders = pool.offer("", pieces, left=(left := distinct_places(piece.key for piece in pieces)))
        keep_vocabulary(self._state, [*(text.text for text in annotated), *plant.texts], plant.terms)
        verdicts = self._verdicts(reading, Verdict.ACCEPTED if whole else Verdict.QUEUED, pool.scenario.reference)
        sources = self._sources(plant)
        for path in sources:
            skipped = verdicts.get(path, (Verdict.ACCEPTED, ""))[1]
            verdict = Verdict.QUEUED if sources[path]["orders"] and not all_orders else Verdict.ACCEPTED
            verdicts[path] = verdict, skipped and f"left out {skipped}"
        with self._ledger.transaction():
            for path in self._files.signatures:  # the rest are companions, such as brat's texts and types.txt
                self._files.judge(path, *verdicts.get(path, (Verdict.ACCEPTED, "")))
            self._warn(list(map(printable, warnings)))
            self._ledger.note(UNANNOTATED, json.dumps(sources))
            self._ledger.note(MATCHES, json.dumps(match_counts(texts)))
            self._ledger.note(LINKS, json.dumps(link_counts(texts)))
            if whole:
                self._ledger.note("declarations", declarations)
                for path, digest in changed.items():
                    self._ledger.sql("INSERT OR REPLACE INTO text_files VALUES (?, ?)", (os.fsencode(path), digest))
        if whole and not all_orders:
            notes = {path: verdicts[path][1] for path in sources if sources[path]["orders"]}
            self._backlog = _Backlog(pieces, left, notes)

    def _annotated_pieces(self, texts: Sequence[TextSample], offered: Set[str]) -> list[Piece]:
        """The `offered` texts, and those that the ledger has with the same labels, whose matches may differ."""
        pieces, known = [], self._revisions()
        for text in sorted(texts, key=lambda text: text.key):
            labels = _hash(text_payload(replace(text, matches=())))
            if text.key in offered or known.get(text.key, "").startswith(labels):
                revision = labels + _hash(text_payload(text)) * bool(text.matches)
                pieces.append(Piece(text.key, partial(text_payload, text), revision))
        return pieces

    def _order_pieces(self, orders: Sequence[TextSample]) -> list[Piece]:
        """An order that has ever been annotated stays so, even when that file is gone."""
        known = self._revisions()
        return [
            Piece(order.key, partial(text_payload, order), RAW + _hash(text_payload(order)))
            for order in sorted(orders, key=lambda order: order.key)
            if known.get(order.key, RAW).startswith(RAW)
        ]

    def _unmatched(self, plant: PlantFiles, pool: Pool) -> list[TextSample]:
        """Without a list, the orders that wait are dropped. Returns those that were taught, now without matches."""
        orders = {order.key: order for order in (TextSample(text, (), frozenset()) for text in plant.texts)}
        with self._ledger.transaction():
            pool.drop(key for key, revision in self._revisions().items() if key in orders and revision.startswith(RAW))
        return [orders[key] for key in self._revisions() if key in orders]

    def _revisions(self) -> dict[str, str]:
        return dict(self._ledger.rows("SELECT key, revision FROM samples"))

    def _sources(self, plant: PlantFiles) -> dict[str, dict[str, int]]:
        """How many terms and raw orders each file has."""
        return {
            os.path.relpath(file, self._folder): {
                "terms": len(plant.lists.get(file, ())),
                "orders": len(plant.orders.get(file, ())),
            }
            for file in (*plant.lists, *plant.orders)
        }

    def _plant(self, settling: Set[str]) -> PlantFiles:
        """The inbox's files, and the lessons as if they were in it. A plant that has only lessons needs no folder."""
        paths = self._files.signatures
        taught = {self._lessons.file(p): self._folder / p for p in paths if is_lesson(p) and label_of(p) != UNLABELLED}
        has_folder = self._folder.exists() or not all(map(is_lesson, paths))
        lessons = list(filter(Path.exists, taught))
        if has_folder:
            plant = read_plant(self._folder, self._types, self._rules, lessons)
        else:
            plant = PlantFiles(read_annotations(lessons, self._encoding))
        found, settled = plant.annotations, {self._folder / path for path in paths.keys() - settling}
        plant.lists = {file: terms for file, terms in plant.lists.items() if file in settled}
        plant.orders = {file: texts for file, texts in plant.orders.items() if file in settled}
        if not self._learns_links:  # or a change of links alone would teach the texts again
            found.contents = {file: [replace(x, links=None) for x in texts] for file, texts in found.contents.items()}
        plant.annotations = Reading(
            [replace(skip, file=str(taught.get(Path(skip.file), skip.file))) for skip in found.skipped],
            found.overlaps,
            {taught.get(file, file): format_ for file, format_ in found.formats.items()},
            {taught.get(file, file): texts for file, texts in found.contents.items()},
            found.unlinked,
        )
        return plant

    def _undone_texts(self) -> set[str]:
        """The keys of the texts in lessons that have just been undone."""
        new = (
            os.fsdecode(path) for (path,) in self._ledger.rows("SELECT path FROM files WHERE verdict = ?", Verdict.NEW)
        )
        files = (self._lessons.file(path) for path in new if is_lesson(path) and label_of(path) == UNLABELLED)
        return {text.key for text in read_annotations(list(filter(Path.exists, files)), self._encoding).texts}

    def _set_references(self, training: AnnotationFiles, tests: _TextsByFile, warnings: list[str]) -> None:
        """The training files count for which types are annotated. Their warnings have been given already."""
        files = {**training, **{self._folder / path: texts for path, texts in tests.items()}}
        texts = assemble(self._folder, files, lambda _: None, self._encoding).test if tests else ()
        with self._ledger.transaction():
            taught = self._references.taught(text.key for text in texts)
            usable = sorted((text for text in texts if text.key not in taught), key=lambda text: text.key)
            self._references.reserve([text.key for text in usable])
            payloads = {text.key: text_payload(text) for text in usable[:REFERENCE_PER_CLASS]}
            self._references.put("", "", {text.key: payloads.get(text.key) for text in usable})
        if taught:
            warnings.append(f"{len(taught)} test texts have been taught, so they are not scored as a reference")
        if len(usable) > len(payloads):
            warnings.append(f"only {len(payloads)} of the {len(usable)} test texts are scored")

    def _warn(self, warnings: list[str]) -> None:
        """Keep the warnings for `edge status`, and log those that are new."""
        earlier = set(json.loads(self._ledger.fact("warnings", "[]")))
        self._ledger.note("warnings", json.dumps(warnings))
        for warning in warnings:
            if warning not in earlier:
                log.warning("%s", warning)

    def _settled_files(self, reading: Reading, settling: Set[str], part: str) -> _TextsByFile:
        """The files of that part, in order of arrival. A brat pair is left out while either half is being copied."""
        found = {os.path.relpath(file, self._folder): texts for file, texts in reading.by_file().items()}
        unsettled = {Path(path).with_suffix(".ann") for path in settling if path.lower().endswith(".txt")}
        arrivals = (os.fsdecode(path) for (path,) in self._ledger.rows("SELECT path FROM files ORDER BY rowid"))
        return {
            path: found[path]
            for path in arrivals
            if path in found and path not in settling and Path(path) not in unsettled
            if part_of(self._folder / path, self._folder) == part
        }

    def _changed(self, files: _TextsByFile) -> dict[str, str]:
        """The digest of each file whose texts or entities have changed. One that has only been moved is left out."""
        before = {os.fsdecode(path): digest for path, digest in self._ledger.rows("SELECT * FROM text_files")}
        known = set(before.values())
        digests = {path: _hash(json.dumps(list(map(_labels, texts))).encode()) for path, texts in files.items()}
        return {path: d for path, d in digests.items() if (before[path] != d if path in before else d not in known)}

    def _declarations(self) -> str:
        declared = []
        for name in DECLARATIONS if self._learns_links else DECLARATIONS[:1]:
            for folder in sorted(Path(p).parent for p in self._files.signatures if Path(p).name.lower() == name):
                declared.append(
                    (str(folder), sorted(declared_types(self._folder / folder, self._encoding, name) or ()))
                )
        return ascii(declared)

    def _verdicts(self, reading: Reading, read: Verdict, reference: bool) -> dict[str, tuple[Verdict, str]]:
        faults: dict[str, list[str]] = {}
        for skipped in reading.skipped:
            place = "" if skipped.line is None else f"line {skipped.line}: "
            faults.setdefault(skipped.file, []).append(place + skipped.reason)
        verdicts = {file: (Verdict.SKIPPED, some(reasons, 1)) for file, reasons in faults.items()}
        for file in (found.file for found in reading.files):
            part = part_of(Path(file), self._folder)
            note = f"left out {some(faults[file], 1)}" if file in faults else ""
            if part == "train":
                verdicts[file] = read, note
            elif part == "test" and reference:
                in_folder = part_of(Path(file).parent, self._folder) == "test"
                unasked = "" if in_folder else "its name marks it as test data: rename it to have it learnt from"
                verdicts[file] = Verdict.REFERENCE, note or unasked
            else:
                verdicts[file] = Verdict.SKIPPED, f"its name marks it as {part} data: rename it to have it learnt from"
        return {os.path.relpath(file, self._folder): verdict for file, verdict in verdicts.items()}


def _labels(text: AnnotatedText) -> tuple[object, ...]:
    """What a file's digest covers. Without links, that is the text and its entities."""
    return astuple(text)[: 3 if text.links else 2]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
