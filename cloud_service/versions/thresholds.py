"""How far from each class an input may lie before it is unknown. docs/methods.md gives the reasons."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist

import numpy as np

from shared.model.prototypes import Spread

# A class's variance is drawn towards that of all classes, as if it had this many more samples.
_PRIOR_SAMPLES = 5
_LARGEST_EXPONENT = 80  # a radius travels as float32


def radii(classes: Iterable[str], spreads: Mapping[str, Spread], false_alarms: float) -> dict[str, float]:
    """A class that nobody could measure takes the median radius. All are 0 if there is nothing to go by."""
    measured = {name: spread for name, spread in spreads.items() if spread.samples > 1}
    if not measured or not false_alarms:
        return dict.fromkeys(classes, 0.0)
    freedom = sum(spread.samples - 1 for spread in measured.values())
    usual = sum(spread.samples * spread.variance for spread in measured.values()) / freedom
    found = {name: _radius(spread, usual, false_alarms) for name, spread in measured.items()}
    median = float(np.median(list(found.values())))
    return {name: float(np.float32(found.get(name, median))) for name in sorted(classes)}


def _radius(spread: Spread, usual_variance: float, false_alarms: float) -> float:
    """The quantile of a log-normal distance, widened by its standard error: few samples miss the rarer looks."""
    freedom = spread.samples - 1 + _PRIOR_SAMPLES
    variance = (spread.samples * spread.variance + _PRIOR_SAMPLES * usual_variance) / freedom
    z = -NormalDist().inv_cdf(false_alarms)
    t = z + (z**3 + z) / (4 * freedom)  # Student's quantile, to the first order
    exponent = spread.mean + t * math.sqrt(variance) * (1 + 1 / math.sqrt(spread.samples))
    return math.exp(min(exponent, _LARGEST_EXPONENT))
