"""Names the nearest class, and says whether even that one is too far away."""

from typing import Any

import numpy as np

from shared.model.prototypes import PrototypeSet
from shared.model.tensors import Array

_RUNNERS_UP = 3


class Nearest:
    def __init__(self, classes: PrototypeSet, scale: float, whitening: Array | None = None) -> None:
        """Probabilities are softmax(-scale * squared distance). With `whitening`, distances are Mahalanobis's."""
        self.labels = sorted(classes)
        self._scale = scale
        self._whitening = whitening
        self._radii = np.array([classes[label].radius for label in self.labels])
        centres = np.array([classes[label].vector for label in self.labels], np.float64)
        # Sensors' readings lie far from zero, and their squares would drown the differences.
        self._origin = centres.mean(axis=0) if self.labels else 0.0
        self._centres = self._place(centres) if self.labels else centres

    def distances(self, embeddings: Array) -> Array:
        """float[embedding, class]."""
        points = self._place(embeddings)
        squares = (points**2).sum(axis=1)[:, None] - 2 * points @ self._centres.T + (self._centres**2).sum(axis=1)
        distances: Array = np.sqrt(np.maximum(squares, 0))
        return distances

    def names(self, embeddings: Array) -> list[str | None]:
        if not self.labels:
            return [None] * len(embeddings)
        return [self.labels[best] for best in self.distances(embeddings).argmin(axis=1)]

    def verdict(self, distances: Array) -> dict[str, Any]:
        """On one input: a row for an image, or one for each window of a recording, most of which decide."""
        logits = -self._scale * distances**2
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = (odds / odds.sum(axis=1, keepdims=True)).mean(axis=0)
        best, *others = np.lexsort((distances.mean(axis=0), -probabilities))[: 1 + _RUNNERS_UP]
        radii = self._radii[distances.argmin(axis=1)]
        novelty = float(np.median(distances.min(axis=1) / radii)) if radii.all() else None
        return {
            "label": self.labels[best],
            "confidence": float(probabilities[best]),
            "unknown": novelty is not None and novelty > 1,
            "novelty": novelty,
            "runners_up": [{"label": self.labels[i], "confidence": float(probabilities[i])} for i in others],
        }

    def _place(self, embeddings: Array) -> Array:
        points: Array = embeddings.astype(np.float64) - self._origin
        return points if self._whitening is None else points @ self._whitening.T
