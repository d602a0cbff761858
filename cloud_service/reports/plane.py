"""Principal component analysis, down to the plane in which prototypes are drawn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def project(vectors: Sequence[NDArray[np.float32]]) -> tuple[NDArray[np.float64], list[float]]:
    """Each vector's first two principal components, and the part of the variance that each of those explains."""
    rows = np.array(vectors, np.float64)
    rows -= rows.mean(axis=0)
    _, lengths, directions = np.linalg.svd(rows, full_matrices=False)
    points, explained = np.zeros((len(rows), 2)), [0.0, 0.0]
    for axis, (length, direction) in enumerate(zip(lengths[:2], directions, strict=False)):
        if length > 0:
            # A direction's sign is arbitrary. Fixing it keeps the picture from flipping between rounds.
            points[:, axis] = rows @ direction * np.sign(direction[np.abs(direction).argmax()])
            explained[axis] = float(length**2 / (lengths**2).sum())
    return points, explained
