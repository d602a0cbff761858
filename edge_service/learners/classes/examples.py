"""Prepared samples: a task, the memory, or both."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge_service.learners.seam import State
from shared.job.class_names import ClassNames
from shared.model.tensors import Array


@dataclass(frozen=True, eq=False)
class Example:
    key: str
    label: str
    input: Array


def union(*groups: Iterable[Example]) -> list[Example]:
    """A set union: a remembered sample that a task brings again counts once."""
    return list({example.key: example for group in groups for example in group}.values())


def renamed(examples: Iterable[Example], names: ClassNames) -> list[Example]:
    """Under the federation's class names, and without the retired classes."""
    return [replace(example, label=label) for example in examples if (label := names(example.label))]


def rows_by_class(examples: Sequence[Example]) -> dict[str, NDArray[np.intp]]:
    rows: dict[str, list[int]] = {}
    for row, example in enumerate(examples):
        rows.setdefault(example.label, []).append(row)
    return {label: np.array(rows[label]) for label in sorted(rows)}


def by_label(examples: Sequence[Example], embeddings: Array) -> dict[str, Array]:
    return {label: embeddings[rows] for label, rows in rows_by_class(examples).items()}


def as_state(examples: Sequence[Example], name: str = "memory") -> State:
    tensors = {name: np.stack([example.input for example in examples])} if examples else {}
    return State(tensors, {name: [[example.key, example.label] for example in examples]})


def from_state(state: State, name: str = "memory") -> list[Example]:
    pairs = zip(state.notes.get(name, []), state.tensors.get(name, []), strict=True)
    return [Example(key, label, prepared) for (key, label), prepared in pairs]
