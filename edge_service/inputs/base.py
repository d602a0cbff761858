"""What every kind of input shares: labelled samples, and the data sets that they come in."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

from charset_normalizer import from_bytes

from protofed import limits
from protofed.errors import BadInput
from protofed.model.tensors import Array

# Reads a file that a user saved as text.


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 with its byte-order mark, or GB18030. The mark is left out; line ends stay as they are."""
    try:
        if not path.is_file():  # a pipe or a device has no size to check, and may never end
            raise BadInput(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        if path.stat().st_size > limits.TEXT_FILE_BYTES:
            raise BadInput(f"{path} is past the limit of {limits.TEXT_FILE_BYTES // 1024**2} MiB: split it")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    # With no sample to judge, validity alone decides, and UTF-8 comes first. Tags and codes look like noise to
    # the library, which would turn down the right encoding for them.
    match = from_bytes(
        content, cp_isolation=["utf_8", "utf_16", "gb18030"], steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise BadInput(f"{path} is not text in UTF-8, GB18030 or UTF-16 with a byte-order mark: save it as UTF-8")
    return str(match).lstrip("\ufeff")


# The months' English and German names, whole or shortened.

_NAMES = (
    "jan(uary?)?",
    "feb(ruary?)?",
    "mar(ch)?|märz?|mrz",
    "apr(il)?",
    "ma[yi]",
    "jun[ei]?",
    "jul[yi]?",
    "aug(ust)?",
    "sep(t|tember)?",
    "o[ck]t(ober)?",
    "nov(ember)?",
    "de[cz](ember)?",
)
MONTH_NAME = "|".join(_NAMES)


def month_number(name: str) -> int:
    """0 if the name, in lower case, is no month's."""
    return next((number for number, pattern in enumerate(_NAMES, 1) if re.fullmatch(pattern, name)), 0)


# Annotated texts, and the account of reading them.


@dataclass(frozen=True, order=True)
class Entity:
    """It covers `text[start:end]`."""

    start: int
    end: int
    type: str

    def overlaps(self, other: "Entity") -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class AnnotatedText:
    """As read, its entities are sorted, never overlap, and neither start nor end with whitespace."""

    text: str
    entities: tuple[Entity, ...]

    @property
    def key(self) -> str:
        """The same for the same text, however it is annotated."""
        return hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()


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


# Labelled samples, and the data sets that they come in.

Source = Path | Array
"""An image file, its pixels, or a window of a recording as float64[column, row]."""


@dataclass(frozen=True)
class Sample:
    key: str
    """A hash of the content: a copy under another name is the same sample."""
    label: str
    source: Source = field(compare=False)
    prepared: bool = False
    """`source` is what the learner's `prepare` made of the original."""
    was: str | None = None
    """For a correction: the label under which an earlier task brought this sample."""

    @classmethod
    def of(cls, source: Source, label: str) -> "Sample":
        if not isinstance(source, Path):
            return cls(hashlib.sha256(source.tobytes()).hexdigest(), label, source)
        with source.open("rb") as file:
            return cls(hashlib.file_digest(file, "sha256").hexdigest(), label, source)

    @property
    def where(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else f"one of the class {self.label!r}"


@dataclass(frozen=True)
class TextSample:
    text: str
    entities: tuple[Entity, ...]
    annotated: frozenset[str]
    """The types that were looked for. Of any other type, the text may hold entities that nobody marked."""

    label = ""  # texts are split as if they were of one class

    @cached_property
    def key(self) -> str:
        return AnnotatedText(self.text, self.entities).key

    @property
    def where(self) -> str:
        return repr(self.text[:40])


AnySample = TypeVar("AnySample", Sample, TextSample)


@dataclass(frozen=True)
class DataSet(Generic[AnySample]):
    train: Sequence[AnySample]
    validation: Sequence[AnySample] = ()
    test: Sequence[AnySample] = ()
    thresholds: Sequence[AnySample] = ()
    """Set aside from the training part, to learn how far from its class a sample may lie."""


def by_class(samples: Iterable[AnySample]) -> dict[str, list[AnySample]]:
    """In an order that depends on content alone, not on file names."""
    classes: dict[str, list[AnySample]] = {}
    for sample in sorted(samples, key=lambda sample: (sample.label, sample.key)):
        classes.setdefault(sample.label, []).append(sample)
    return classes
