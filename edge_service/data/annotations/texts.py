"""Annotated texts, and the account of reading them."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path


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
