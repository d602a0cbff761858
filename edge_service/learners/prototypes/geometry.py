"""What the method does with embeddings. Equation numbers are the paper's."""

from collections.abc import Sequence

import numpy as np

from edge_service.learners.prototypes.examples import Example, rows_by_class
from shared.model.prototypes import Prototype, PrototypeSet
from shared.model.tensors import Array


def select_memory(examples: Sequence[Example], embeddings: Array, per_class: int) -> list[Example]:
    """Equation 4: of each class, the samples nearest to its mean."""
    memory = []
    for rows in rows_by_class(examples).values():
        distances = np.linalg.norm(embeddings[rows] - embeddings[rows].mean(axis=0), axis=1)
        memory += [examples[row] for row in rows[np.argsort(distances, kind="stable")[:per_class]]]
    return memory


def class_means(examples: Sequence[Example], embeddings: Array, min_samples: int) -> PrototypeSet:
    """Equations 7 and 8. A class below `min_samples` gets none: the mean of one sample is that sample's embedding."""
    return {
        label: Prototype(embeddings[rows].mean(axis=0), len(rows))
        for label, rows in rows_by_class(examples).items()
        if len(rows) >= min_samples
    }


def nearest(embeddings: Array, prototypes: PrototypeSet, scale: float) -> list[tuple[str | None, float]]:
    """Each embedding's nearest class, and its probability under softmax(-scale * squared distance)."""
    if not prototypes or not len(embeddings):
        return [(None, 0.0)] * len(embeddings)
    labels = sorted(prototypes)
    centres = np.array([prototypes[label].vector for label in labels], np.float64)
    # An embedding's own squared length is the same for every class, so the softmax does not need it.
    logits = scale * (2 * embeddings @ centres.T - (centres**2).sum(axis=1))
    confidences = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return [(labels[best], float(p)) for best, p in zip(logits.argmax(axis=1), confidences, strict=True)]
