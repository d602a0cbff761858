"""Finds annotation files, and gives each to the reader of its format."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from edge_service.inputs.annotations import brat, conll, json_exports
from edge_service.inputs.annotations.base import DECLARATION, AnnotatedText, Fault, Record, annotated
from edge_service.inputs.annotations.json_exports import Value, json_values
from edge_service.inputs.base import Entity, read_text
from edge_service.inputs.folders import files_below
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

    texts: list[AnnotatedText] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    overlaps: int = 0  # spans dropped because they overlap another
    files: list[ReadFile] = field(default_factory=list)

    @property
    def labels(self) -> dict[str, int]:
        """How many entities there are of each type, in order of name."""
        return dict(sorted(Counter(entity.type for text in self.texts for entity in text.entities).items()))

    def by_file(self) -> dict[Path, list[AnnotatedText]]:
        texts = iter(self.texts)
        return {Path(file.file): list(islice(texts, file.samples)) for file in self.files}


def annotation_files(folder: Path) -> list[Path]:
    """The files below a folder that are named as annotations, in order. A brat pair is listed as its .ann file."""
    return [path for path in _candidates(folder) if path.suffix.lower() in SUFFIXES]


def read_annotations(paths: Sequence[Path]) -> Reading:
    """Read files and folders, which must exist. Whatever in them cannot be read is listed as skipped."""
    reading = Reading()
    files = []
    for path in paths:
        if path.is_dir():
            for file in _candidates(path):
                if file.suffix.lower() in SUFFIXES:
                    files.append(file)
                else:
                    reason = "not named as annotations are: if it holds some, end its name with .conll or .jsonl"
                    reading.skipped.append(Skipped(str(file), None, reason))
        elif path.name.lower() == DECLARATION:
            raise BadInput(f"{path} declares types and holds no texts: name its folder")
        elif path.exists():
            files.append(_main_file(path))
        else:
            raise BadInput(f"{path} does not exist")
    spellings: dict[str, str] = {}
    for file in dict.fromkeys(files):
        try:
            _read_file(file, reading, spellings)
        except BadInput as error:
            reading.skipped.append(Skipped(str(file), None, str(error).removeprefix(f"{file} is ")))
    return reading


def _candidates(folder: Path) -> list[Path]:
    files = dict.fromkeys(map(_main_file, files_below(folder)))
    return [path for path in files if not _NOT_DATA.fullmatch(name := path.name.lower()) and name != DECLARATION]


def _main_file(path: Path) -> Path:
    return (path.suffix.lower() == ".txt" and brat.partner(path, ".ann")) or path


def _read_file(path: Path, reading: Reading, spellings: dict[str, str]) -> None:
    format_, records = _records(path)
    before, most_skipped = len(reading.texts), len(reading.skipped) + limits.FILE_FAULTS
    for record in records:
        if len(reading.skipped) >= most_skipped:
            reason = f"the limit of {limits.FILE_FAULTS:,} skipped texts is reached, so the rest is not read"
            reading.skipped.append(Skipped(str(path), record.line, f"{reason}: correct or remove them"))
            break
        if isinstance(record, Fault):
            reading.skipped.append(Skipped(str(path), record.line, record.reason))
            continue
        try:
            text = annotated(record, spellings)
        except BadInput as error:
            reading.skipped.append(Skipped(str(path), record.line, f"{record.prefix}{error}"))
        else:
            reading.texts.append(text)
            reading.overlaps += len(record.spans) - len(text.entities)
    if samples := len(reading.texts) - before:
        reading.files.append(ReadFile(str(path), format_, samples))


def _records(path: Path) -> tuple[str, Iterable[Record | Fault]]:
    content = read_text(path)
    if path.suffix.lower() == ".ann":
        return "brat", [brat.read(path, content)]
    if not content.strip("[] \t\r\n"):
        raise BadInput("the file is empty")
    if path.suffix.lower() not in _JSON_SUFFIXES and not re.match(r'\s*(\[\s*)?\{\s*"', content):
        return "conll", conll.read(content)
    rest = json_values(content)
    first = list(islice(rest, limits.FILE_FAULTS))
    if any(isinstance(value, Value) and json_exports.is_label_studio_task(value.content) for value in first):
        return "label-studio", (_json_record(value, json_exports.read_label_studio) for value in chain(first, rest))
    return "doccano", (_json_record(value, json_exports.read_doccano) for value in chain(first, rest))


def _json_record(value: Value | Fault, read: Callable[[object], tuple[str, list[Entity]]]) -> Record | Fault:
    if isinstance(value, Fault):
        return value
    try:
        return Record(value.line, *read(value.content), value.prefix)
    except BadInput as error:
        return Fault(value.line, f"{value.prefix}{error}")
    except RecursionError:  # just shallow enough to decode, and too deep to quote
        return Fault(value.line, f"{value.prefix}it is nested too deeply: export it again")
