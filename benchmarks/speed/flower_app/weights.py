"""The model that every system passes around. Flower's environment imports this too, so it needs only numpy."""

import numpy as np
from numpy.typing import NDArray

TENSORS = 20


def initial(megabytes: float) -> list[NDArray[np.float32]]:
    random = np.random.default_rng(0)
    return [random.random(round(megabytes * 1e6 / 4 / TENSORS), np.float32) for _ in range(TENSORS)]


def touched(tensor: NDArray[np.float32]) -> NDArray[np.float32]:
    """In place of training. Were nothing to change, a system could skip the next download."""
    tensor[0] += 1
    return tensor
