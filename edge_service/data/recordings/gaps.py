"""Fills short gaps in a recording, and finds the stretches between long ones."""

import numpy as np
from numpy.typing import NDArray

from edge_service.data.recordings.numbers import Floats

LONGEST_FILLED = 3  # rows


def runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def stretches(values: Floats) -> list[tuple[int, int]]:
    """The runs of rows in which every column has a value."""
    return runs(np.isfinite(values.sum(axis=0)))


def fill_short_gaps(values: Floats) -> int:
    """In place, along a straight line, or with the nearest value at either end. Returns how many cells that was."""
    filled = 0
    for column in values:
        missing = np.isnan(column)
        if missing.any() and not missing.all():
            short = [row for start, end in runs(missing) if end - start <= LONGEST_FILLED for row in range(start, end)]
            column[short] = np.interp(short, np.flatnonzero(~missing), column[~missing])
            filled += len(short)
    return filled
