"""The tensors of the statistics learner, which its updates and its versions have alike."""

import math
from dataclasses import dataclass

import numpy as np

from shared.model.tensors import Array


@dataclass(frozen=True, eq=False)
class Scatter:
    """The sum over samples of (x - m)(x - m)ᵀ, where m is the mean of x's class. In a version it has been shrunk."""

    matrix: Array
    samples: int

    def tensors(self) -> dict[str, Array]:
        """The matrix is symmetric, so only its lower triangle travels."""
        return {"scatter": self.matrix[np.tri(len(self.matrix), dtype=bool)], "samples": np.array(self.samples, "<i8")}

    @classmethod
    def of(cls, triangle: Array, samples: Array) -> "Scatter":
        width = math.isqrt(2 * len(triangle))
        matrix, lower = np.empty((width, width)), np.tri(width, dtype=bool)
        matrix[lower] = matrix.T[lower] = triangle
        return cls(matrix, int(samples.item()))
