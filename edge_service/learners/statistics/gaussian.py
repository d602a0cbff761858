"""The Gaussian classifier that a version describes: a mean for each class, one covariance, and equal priors."""

import math

import numpy as np

from edge_service.learners.classes.nearest import Nearest
from edge_service.learners.seam import Model
from shared.errors import BadInput
from shared.model.scatter import Scatter
from shared.model.tensors import Array

_LEAST_REMAINDER = 1e-3


class Gaussian:
    def __init__(self, model: Model, shrinkage: float) -> None:
        self.model = model
        scatter = Scatter.of(model.tensors["scatter"], model.tensors["samples"])
        samples = max(scatter.samples, 1)
        self._sample_weight = (1 - shrinkage) / samples
        try:
            whitening = np.linalg.inv(np.linalg.cholesky(scatter.matrix / samples))
        except np.linalg.LinAlgError:
            raise BadInput(f"version {model.number} holds no covariance: withdraw the edge that sent it") from None
        # The true posterior is 0 or 1 in hundreds of dimensions, so it is tempered by the squared distance's spread.
        self.nearest = Nearest(model.classifier, 1 / math.sqrt(2 * len(whitening)), whitening)

    def distances(self, label: str, embeddings: Array) -> Array:
        """From the class `label`."""
        return self.nearest.distances(embeddings)[:, self.nearest.labels.index(label)]

    def left_out_distances(self, label: str, embeddings: Array) -> Array:
        """What each of the class's own samples would measure had it not been in the totals, by Sherman-Morrison."""
        count = self.model.classifier[label].samples
        stretch = count / (count - 1)
        squares = stretch * self.distances(label, embeddings) ** 2
        distances: Array = np.sqrt(stretch * squares / np.maximum(1 - self._sample_weight * squares, _LEAST_REMAINDER))
        return distances
