"""Prepared samples: a task, the memory, or both."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_service.learners.seam import State
from shared.model.tensors import Array


@dataclass(frozen=True, eq=False)
class Example:
    key: str
    label: str
    input: Array


def union(*groups: Iterable[Example]) -> list[Example]:
    """A set union: a remembered sample that a task brings again counts once."""
    return list({example.key: example for group in groups for example in group}.values())


def rows_by_class(examples: Sequence[Example]) -> dict[str, NDArray[np.intp]]:
    rows: dict[str, list[int]] = {}
    for row, example in enumerate(examples):
        rows.setdefault(example.label, []).append(row)
    return {label: np.array(rows[label]) for label in sorted(rows)}


def as_state(memory: Sequence[Example]) -> State:
    tensors = {"memory": np.stack([example.input for example in memory])} if memory else {}
    return State(tensors, {"memory": [[example.key, example.label] for example in memory]})


def from_state(state: State) -> list[Example]:
    pairs = zip(state.notes.get("memory", []), state.tensors.get("memory", []), strict=True)
    return [Example(key, label, prepared) for (key, label), prepared in pairs]
