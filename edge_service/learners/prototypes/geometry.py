"""What the method does with embeddings. Equation numbers are the paper's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge_service.learners.classes.examples import Example, rows_by_class
from edge_service.learners.prototypes.episodes import Rows
from shared.model.prototypes import Prototype, PrototypeSet, Spread
from shared.model.tensors import Array


def nearest_to_mean(embeddings: Array, count: int) -> Rows:
    """Equation 4: the most typical samples of a class."""
    return np.argsort(np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1), kind="stable")[:count]


def herd(embeddings: Array, count: int) -> Rows:
    """iCaRL's herding: each next sample is the one that brings the chosen ones' mean nearest to the class's."""
    offsets = embeddings - embeddings.mean(axis=0)
    chosen: list[int] = []
    for _ in range(min(count, len(offsets))):
        errors = np.linalg.norm(offsets + offsets[chosen].sum(axis=0), axis=1)
        errors[chosen] = np.inf
        chosen.append(int(errors.argmin()))
    return np.array(chosen)


def select_memory(
    examples: Sequence[Example], embeddings: Array, per_class: int, rule: Callable[[Array, int], Rows] = nearest_to_mean
) -> list[Example]:
    classes = rows_by_class(examples).values()
    return [examples[row] for rows in classes for row in rows[rule(embeddings[rows], per_class)]]


def class_means(examples: Sequence[Example], embeddings: Array, min_samples: int) -> PrototypeSet:
    """Equations 7 and 8. A class below `min_samples` gets none: the mean of one sample is that sample's embedding."""
    return {
        label: Prototype(embeddings[rows].mean(axis=0), len(rows))
        for label, rows in rows_by_class(examples).items()
        if len(rows) >= min_samples
    }


def with_spreads(memory: Mapping[str, Array], unseen: Mapping[str, Array], prototypes: PrototypeSet) -> PrototypeSet:
    """From each class's embeddings. The network has trained on the memory, so only unseen samples can set a scale."""
    measured = {
        label: Spread.of(np.linalg.norm(unseen[label] - prototypes[label].vector, axis=1))
        for label in prototypes.keys() & unseen.keys()
    }
    if not measured:
        return prototypes
    usual = Spread.pooled([measured[label] for label in sorted(measured)])
    for label, prototype in prototypes.items():
        if label not in measured and (count := len(memory[label])) > 1:
            left_out = Spread.of(np.linalg.norm(memory[label] - prototype.vector, axis=1) * count / (count - 1))
            measured[label] = Spread(count, max(left_out.mean, usual.mean), max(left_out.variance, usual.variance))
    return {label: replace(prototype, spread=measured.get(label)) for label, prototype in prototypes.items()}
