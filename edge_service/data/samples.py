"""Labelled samples, and the data sets that they come in."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from edge_service.data.annotations.texts import AnnotatedText, Entity
from shared.model.tensors import Array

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
