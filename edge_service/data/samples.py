"""Labelled samples, and the data sets that they come in."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shared.model.tensors import Array

Source = Path | Array
"""An image file, or its pixels."""


@dataclass(frozen=True)
class Sample:
    key: str
    """A hash of the content: a copy under another name is the same sample."""
    label: str
    source: Source = field(compare=False)

    @classmethod
    def of(cls, source: Source, label: str) -> "Sample":
        content = source.read_bytes() if isinstance(source, Path) else source.tobytes()
        return cls(hashlib.sha256(content).hexdigest(), label, source)

    @property
    def where(self) -> str:
        return str(self.source) if isinstance(self.source, Path) else f"one of the class {self.label!r}"


@dataclass(frozen=True)
class DataSet:
    train: Sequence[Sample]
    validation: Sequence[Sample] = ()
    test: Sequence[Sample] = ()


def by_class(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """In an order that depends on content alone, not on file names."""
    classes: dict[str, list[Sample]] = {}
    for sample in sorted(samples, key=lambda sample: (sample.label, sample.key)):
        classes.setdefault(sample.label, []).append(sample)
    return classes
