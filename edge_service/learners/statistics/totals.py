"""An edge's running totals: a count and a mean for each class, and one scatter matrix."""

from collections.abc import Mapping

import numpy as np

from edge_service.learners.seam import State
from shared.model.prototypes import Prototype, PrototypeSet
from shared.model.scatter import Scatter
from shared.model.tensors import Array


class Totals:
    def __init__(self, state: State, width: int) -> None:
        """Those that `as_state` stored, or empty ones."""
        self._counts: dict[str, int] = dict(state.notes.get("counts", {}))
        self._means = dict(zip(self._counts, state.tensors.get("means", ()), strict=True))
        stored = state.tensors
        self._matrix = Scatter.of(stored["scatter"], stored["samples"]).matrix if stored else np.zeros((width, width))

    def add(self, classes: Mapping[str, Array]) -> None:
        for label, embeddings in classes.items():
            self._change(label, embeddings, 1)

    def remove(self, classes: Mapping[str, Array]) -> None:
        for label, embeddings in classes.items():
            self._change(label, embeddings, -1)

    def _change(self, label: str, embeddings: Array, sign: int) -> None:
        """Joins two groups' scatter by the shift between their means. With a negative count, it parts them again."""
        before, count = self._counts.pop(label, 0), sign * len(embeddings)
        centre = embeddings.mean(axis=0, dtype=np.float64)
        mean = self._means.pop(label, centre)
        residuals, shift = embeddings - centre, centre - mean
        self._matrix += sign * residuals.T @ residuals
        if (after := before + count) > 0:
            self._matrix += before * count / after * np.outer(shift, shift)
            self._counts[label], self._means[label] = after, mean + count / after * shift

    @property
    def scatter(self) -> Scatter:
        return Scatter(self._matrix, sum(self._counts.values()))

    def prototypes(self, min_samples: int) -> PrototypeSet:
        """Corrections can leave a class with so few samples that its mean would give them away."""
        enough = sorted(label for label, count in self._counts.items() if count >= min_samples)
        return {label: Prototype(self._means[label].astype(np.float32), self._counts[label]) for label in enough}

    def as_state(self) -> State:
        means = np.array([self._means[label] for label in self._counts])
        return State({**self.scatter.tensors(), "means": means}, {"counts": self._counts})
