"""Gaps and glitches in a recording's values: finds them, and fills the short ones. See docs/recordings.md."""

import numpy as np
from numpy.typing import NDArray

from edge_service.inputs.base import Floats

LONGEST_FILLED = 3  # rows

# What makes a reading lone and impossible. docs/recordings.md states the rule for users.
_MOST_LONE = 3  # more readings that far out are a step, a burst or a train of impulses
_FEWEST_OTHERS = 7
_DEVIATIONS = 150  # a real spike reaches some tens, and a short recording may understate the deviation
_RANGES = 5  # a real impulse rises and rings through the values in between
_ACCURACY = 0.001  # of the level; a quieter column may be a coarse sensor between two of its steps
_BLOCK = 1000  # readings that are judged at once, among three times as many
_SHORT_SPAN = 20  # readings over which a deviation is taken, so that a drift does not inflate it


def _runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """The start and end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def stretches(values: Floats) -> list[tuple[int, int]]:
    """The runs of rows in which every column has a value."""
    return _runs(np.isfinite(values.sum(axis=0)))


def fill_short_gaps(values: Floats) -> int:
    """Fill gaps in place, along a straight line or at either end with the nearest value. Returns how many cells."""
    filled = 0
    for column in values:
        missing = np.isnan(column)
        if missing.any() and not missing.all():
            short = [row for start, end in _runs(missing) if end - start <= LONGEST_FILLED for row in range(start, end)]
            column[short] = np.interp(short, np.flatnonzero(~missing), column[~missing])
            filled += len(short)
    return filled


def find_glitches(column: Floats) -> NDArray[np.bool_]:
    """Marks the lone readings that lie impossibly far from the column's others, such as a bus error's 65535.

    Each is judged among a few thousand neighbours, so a long recording may hold many, and takes linear time.
    """
    rows = np.flatnonzero(~np.isnan(column))
    readings, glitches = column[rows], np.zeros(len(column), np.bool_)
    for start in range(0, len(readings), _BLOCK):
        first = max(min(start - _BLOCK, len(readings) - 3 * _BLOCK), 0)
        low, high = _possible_range(readings[first : first + 3 * _BLOCK])
        block = readings[start : start + _BLOCK]
        glitches[rows[start : start + _BLOCK]] = (block < low) | (block > high)
    return glitches


def _possible_range(readings: Floats) -> tuple[float, float]:
    """The lowest and the highest reading that is no glitch. The most are tried first, as one glitch hides another."""
    ordered = np.sort(readings)
    for count in range(min(_MOST_LONE, len(ordered) - _FEWEST_OTHERS), 0, -1):
        for below in range(count + 1):
            above = count - below
            low, high = ordered[below], ordered[-1 - above]
            gap = min(low - ordered[below - 1] if below else np.inf, ordered[-above] - high if above else np.inf)
            if gap > _RANGES * (high - low):
                others = readings[(low <= readings) & (readings <= high)]
                if gap > _DEVIATIONS * _deviation(others):
                    return low, high
    return ordered[0], ordered[-1]


def _deviation(readings: Floats) -> float:
    """The short-term standard deviation, and at least the sensor's smallest step and its usual accuracy.

    A constant column shows neither. It is given room for a flag, a percentage, or a change by half of its level.
    """
    steps, level = np.abs(np.diff(readings)), abs(float(readings.mean()))
    if not steps.any():
        return max(100.0, level / 2) / _DEVIATIONS
    span = min(_SHORT_SPAN, len(readings))
    variances = np.sort(readings[: len(readings) // span * span].reshape(-1, span).var(axis=1))
    if len(variances) > 2:
        variances = variances[:-1]  # the span in which a fault sets in
    return float(max(np.sqrt(variances.mean()), steps[steps > 0].min(), _ACCURACY * level))


def without_glitches(
    filled: Floats, missing: NDArray[np.bool_], glitches: NDArray[np.bool_], cuts: NDArray[np.intp]
) -> Floats:
    """A copy of `filled` in which each glitch is filled too, and so again is any short gap that was drawn towards it.

    `missing` marks the cells that were empty, and `cuts` the rows before which time breaks off. A glitch never
    lengthens a gap, so that windows start at the same rows with and without it.
    """
    values = filled.copy()
    for index in np.flatnonzero(glitches.any(axis=1)):
        good = ~missing[index] & ~glitches[index]
        usual = np.median(values[index, good])
        for part, trusted, bad in zip(
            *(np.split(x, cuts) for x in (values[index], good, glitches[index])), strict=True
        ):
            if bad.any():
                rows = np.flatnonzero(~trusted & ~np.isnan(part))
                part[rows] = np.interp(rows, np.flatnonzero(trusted), part[trusted]) if trusted.any() else usual
    return values
