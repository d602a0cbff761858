"""Finds annotation files, and gives each to the reader of its format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from edge_service.inputs.annotations import brat, conll, doccano, label_studio, offsets
from edge_service.inputs.annotations.base import DECLARATIONS, AnnotatedText, BlankCopy, Fault, Record, annotated
from edge_service.inputs.annotations.json_exports import Value, json_values
from edge_service.inputs.base import read_text
from edge_service.inputs.folders import files_below, split_named
from protofed import limits
from protofed.errors import BadInput

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_CONLL_SUFFIXES = {".conll", ".conll03", ".conll2003", ".bio", ".bioes", ".bilou", ".bmes", ".iob", ".iob1", ".iob2"}
SUFFIXES = (".ann", ".txt", ".tsv", *sorted(_JSON_SUFFIXES | _CONLL_SUFFIXES))
_NOT_DATA = re.compile(r"(readme|licen[cs]e|copying|changelog)([-_.].*)?(?<!\.ann)|notice|.*\.(conf|md)|~\$.*|.*~")


@dataclass(frozen=True)
class Skipped:
    """A text or a whole file that was left out."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{'' if self.line is None else f', line {self.line}'}: {self.reason}"


@dataclass(frozen=True)
class ReadFile:
    file: str
    format: str
    samples: int


@dataclass
class Reading:
    """What was read from some annotation files, and what was left out."""

    skipped: list[Skipped] = field(default_factory=list)
    overlaps: int = 0  # spans dropped because they overlap another
    formats: dict[Path, str] = field(default_factory=dict)
    contents: dict[Path, list[AnnotatedText]] = field(default_factory=dict)
    unlinked: list[Skipped] = field(default_factory=list)  # texts whose entities are kept, without their relations

    @cached_property
    def texts(self) -> list[AnnotatedText]:
        return [text for texts in self.contents.values() for text in texts if not isinstance(text, BlankCopy)]

    @property
    def files(self) -> list[ReadFile]:
        return [
            ReadFile(str(path), self.formats[path], sum(not isinstance(text, BlankCopy) for text in texts))
            for path, texts in self.contents.items()
        ]

    @property
    def labels(self) -> dict[str, int]:
        """How many entities there are of each type, in order of name."""
        return dict(sorted(Counter(entity.type for text in self.texts for entity in text.entities).items()))

    @property
    def warnings(self) -> list[str]:
        """What is left out of the texts that were read."""
        faults: dict[str, list[Skipped]] = {}
        for fault in self.unlinked:
            faults.setdefault(fault.file, []).append(fault)
        dropped = [f"dropped {self.overlaps} spans that overlap a longer or earlier one"] * bool(self.overlaps)
        return dropped + [
            f"texts whose links are left unlabelled: {len(own)}, such as {own[0]}" for own in faults.values()
        ]

    def by_file(self) -> dict[Path, list[AnnotatedText]]:
        """Each file's texts with its blank copies, so that they do not change as other files come and go."""
        return self.contents


def read_annotations(paths: Sequence[Path], encoding: str | None = None) -> Reading:
    """Read files and folders, which must exist. Whatever in them cannot be read is listed as skipped."""
    reading = Reading()
    files = []
    for path in paths:
        if path.is_dir():
            for file in candidates(path):
                if file.suffix.lower() in SUFFIXES:
                    files.append(file)
                else:
                    reason = (
                        "not named as texts are: end its name with .conll or .jsonl, or with .csv for terms or orders"
                    )
                    reading.skipped.append(Skipped(str(file), None, reason))
        elif path.name.lower() in DECLARATIONS:
            raise BadInput(f"{path} declares types and holds no texts: name its folder")
        elif path.exists():
            files.append(main_file(path))
        else:
            raise BadInput(f"{path} does not exist")
    spellings: dict[str, str] = {}
    exports: dict[object, list[Path]] = {}
    for file in dict.fromkeys(files):
        try:
            format_, records, ids = _records(file, encoding)
            texts = _texts(file, records, reading, spellings)
        except BadInput as error:
            reading.skipped.append(Skipped(str(file), None, str(error).removeprefix(f"{file} is ")))
            continue
        if texts:
            reading.formats[file], reading.contents[file] = format_, texts
            exports.setdefault((file.parent, ids) if ids else file, []).append(file)
    for members in exports.values():
        _mark_blank_copies(members, reading.contents)
    return reading


def candidates(folder: Path) -> list[Path]:
    """The files below a folder that may hold data, in order. A brat pair is listed as its .ann file."""
    files = dict.fromkeys(map(main_file, files_below(folder)))
    return [path for path in files if not _NOT_DATA.fullmatch(name := path.name.lower()) and name not in DECLARATIONS]


def part_of(file: Path, root: Path) -> str:
    """The part that the file is of, by the last word that names one: test.conll, dev/1.ann or orders_train.jsonl."""
    words = re.findall("[a-z]+|..集", str(file.relative_to(root)).lower()) if root.is_dir() else []
    return next(filter(None, map(split_named, reversed(words))), "train")


def main_file(path: Path) -> Path:
    return (path.suffix.lower() == ".txt" and brat.partner(path, ".ann")) or path


def _mark_blank_copies(members: list[Path], contents: dict[Path, list[AnnotatedText]]) -> None:
    """doccano writes every text into every member's file, with no labels where that member did nothing."""
    if len(members) > 1:
        labelled = {text.text for file in members for text in contents[file] if text.entities}
        for file in members:
            contents[file] = [
                BlankCopy(text.text, ()) if not text.entities and text.text in labelled else text
                for text in contents[file]
            ]


def _texts(
    path: Path, records: Iterable[Record | Fault], reading: Reading, spellings: dict[str, str]
) -> list[AnnotatedText]:
    """The file's sound texts. `reading` gains what is left out."""
    texts: list[AnnotatedText] = []
    faults: list[Fault] = []
    for record in records:
        if len(faults) >= limits.FILE_FAULTS:
            reason = f"the limit of {limits.FILE_FAULTS:,} skipped texts is reached, so the rest is not read"
            faults.append(Fault(record.line, f"{reason}: correct or remove them"))
            break
        if isinstance(record, Fault):
            faults.append(record)
            continue
        try:
            texts.append(annotated(record, spellings))
        except BadInput as error:
            faults.append(Fault(record.line, f"{record.prefix}{error}"))
        else:
            reading.overlaps += len(record.spans) - len(texts[-1].entities)
            if isinstance(record.relations, str):
                reading.unlinked.append(Skipped(str(path), record.line, record.prefix + record.relations))
    if faults and texts and not any(text.entities for text in texts):
        reason = f"the texts that are left ({len(texts)}) have no entities, and alone would teach that there are none"
        faults.append(Fault(None, f"{reason}: correct what was skipped"))
        texts = []
    reading.skipped += [Skipped(str(path), fault.line, fault.reason) for fault in faults]
    return texts


def is_json(content: str) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"', content) is not None


def _records(path: Path, encoding: str | None) -> tuple[str, Iterable[Record | Fault], frozenset[int | str]]:
    """The file's format, its records and, for doccano, their ids."""
    content = read_text(path, encoding)
    if path.suffix.lower() == ".ann":
        return "brat", [brat.read(path, content, encoding)], frozenset()
    if not content.strip("[] \t\r\n"):
        raise BadInput("the file is empty")
    if path.suffix.lower() not in _JSON_SUFFIXES and not is_json(content):
        return "conll", conll.read(content), frozenset()
    values = list(_until_too_many_faults(json_values(content)))
    if any(isinstance(value, Value) and label_studio.is_task(value.content) for value in values):
        return "label-studio", offsets.in_characters(list(label_studio.read(values))), frozenset()
    return "doccano", offsets.in_characters(list(doccano.read(values))), doccano.ids(values)


def _until_too_many_faults(values: Iterable[Value | Fault]) -> Iterator[Value | Fault]:
    """Spares decoding the rest of a file that `_texts` will give up on."""
    faults = 0
    for value in values:
        yield value
        faults += isinstance(value, Fault) or not isinstance(value.content, dict) or not value.content
        if faults > limits.FILE_FAULTS:
            return
