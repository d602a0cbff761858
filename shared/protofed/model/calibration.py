"""From the edges' samples that no model has learnt: how far from a class an input may lie, and how sure an answer is.

docs/methods.md gives the reasons.
"""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist

import numpy as np

from protofed.model.prototypes import CALIBRATIONS, Calibration, PrototypeSet, Spread

# A class's variance is drawn towards that of all classes, as if it had this many more samples.
_PRIOR_SAMPLES = 5
_LARGEST_EXPONENT = 80  # a radius travels as float32
_CAUTION = 0.02  # a few right answers are no reason to be certain


def radii(classes: Iterable[str], spreads: Mapping[str, Spread], false_alarms: float) -> dict[str, float]:
    """How far from each class an input may lie before it is unknown.

    A class that nobody could measure takes the median radius. All are 0 if there is nothing to go by.
    """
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


def best_calibration(classes: PrototypeSet, spreads: Mapping[str, Spread]) -> Calibration | None:
    """The one whose confidences have had the least squared error. None if no edge has measured that."""
    measured = sorted(name for name, spread in spreads.items() if spread.errors)
    if not measured:
        return None
    # Classes weigh as the plants have them, but good parts, however many, no more than all faults together.
    total = sum(prototype.samples for prototype in classes.values())
    weights = [max(min(classes[name].samples, total - classes[name].samples), 1) for name in measured]
    errors = np.average([spreads[name].errors for name in measured], axis=0, weights=weights)
    caution = _CAUTION * np.log2([choice.sharpness for choice in CALIBRATIONS]) ** 2
    return CALIBRATIONS[int((sum(spreads[name].samples for name in measured) * errors + caution).argmin())]
