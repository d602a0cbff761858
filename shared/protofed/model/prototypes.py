"""Prototype sets: for each class, the mean of its samples' embeddings."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from protofed import limits
from protofed.errors import BadInput
from protofed.names import check_class_name

_FARTHEST = 1e9


@dataclass(frozen=True)
class Calibration:
    """Makes a confidence mean what it says: a factor on the logits, and a share that is spread evenly over classes."""

    sharpness: float = 1.0
    smoothing: float = 0.0

    @property
    def plausible(self) -> bool:
        return 0 < self.sharpness < _FARTHEST and 0 <= self.smoothing < 1


CALIBRATIONS = tuple(
    Calibration(2 ** (step / 2), smoothing)
    for step in range(-6, 11)
    for smoothing in (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
)
"""Those that edges try. Their errors add up, so the cloud can choose without seeing a sample."""


@dataclass(frozen=True)
class Spread:
    """The mean and variance of the log distance from a class's prototype, over samples that no model has learnt."""

    samples: int
    """Shots of one part count as one."""
    mean: float
    variance: float
    errors: tuple[float, ...] = ()
    """The mean squared error of their confidence under each of `CALIBRATIONS`, if it was measured."""

    @classmethod
    def of(cls, distances: NDArray[np.float64]) -> "Spread":
        logs = np.log(np.clip(distances, 1 / _FARTHEST, _FARTHEST))
        return cls(len(logs), float(logs.mean()), float(logs.var()))

    @classmethod
    def pooled(cls, parts: Sequence["Spread"]) -> "Spread":
        samples = sum(part.samples for part in parts)
        mean = sum(part.samples * part.mean for part in parts) / samples
        variance = sum(p.samples * (p.variance + (p.mean - mean) ** 2) for p in parts) / samples
        if not (tried := [part for part in parts if part.errors]):
            return cls(samples, mean, variance)
        errors = np.average([part.errors for part in tried], axis=0, weights=[part.samples for part in tried])
        return cls(samples, mean, variance, tuple(errors.clip(0, 1).tolist()))

    @property
    def plausible(self) -> bool:
        longest = math.log(_FARTHEST) + 1
        errors = len(self.errors) in (0, len(CALIBRATIONS)) and all(0 <= error <= 1 for error in self.errors)
        return self.samples > 0 and abs(self.mean) <= longest and 0 <= self.variance <= longest**2 and errors


@dataclass(frozen=True, eq=False)
class Prototype:
    vector: NDArray[np.float32]
    samples: int
    radius: float = 0.0
    """In a classifier: an input that lies farther away is not of this class. 0 if no edge could measure it."""
    spread: Spread | None = None
    """In an edge's report on a pending version."""
    calibration: Calibration | None = None
    """In a classifier, for the answers that name this class. None if no edge could measure it."""


PrototypeSet = Mapping[str, Prototype]
"""By class name. An absent class is absent, not a zero vector."""


def width(prototypes: PrototypeSet) -> int | None:
    return next((len(prototype.vector) for prototype in prototypes.values()), None)


def check_prototypes(prototypes: PrototypeSet) -> PrototypeSet:
    """Return the set if it is within the limits, of one width, and finite. Otherwise raise BadInput."""
    common_width = width(prototypes) or 0
    if len(prototypes) > limits.CLASSES or len(prototypes) * common_width > limits.PROTOTYPE_VALUES:
        raise BadInput(
            f"{len(prototypes)} prototypes of width {common_width} are past the limit of {limits.CLASSES} classes "
            f"and {limits.PROTOTYPE_VALUES} values"
        )
    for name, prototype in prototypes.items():
        check_class_name(name)
        if prototype.samples < 1 or not common_width:
            raise BadInput(f"the prototype of {name!r} is empty")
        if prototype.vector.shape != (common_width,):
            raise BadInput(f"the prototype of {name!r} has width {prototype.vector.size}, not {common_width}")
        if not np.isfinite(prototype.vector).all():
            raise BadInput(f"the prototype of {name!r} holds NaN or infinity")
        measured = [part for part in (prototype.spread, prototype.calibration) if part]
        if not 0 <= prototype.radius < math.inf or not all(part.plausible for part in measured):
            raise BadInput(f"the prototype of {name!r} has an impossible radius or spread, or calibration")
    return prototypes


def merge(sets: Iterable[PrototypeSet], rename: Callable[[str], str | None] = str) -> PrototypeSet:
    """Each class's mean over the samples behind all the sets. A class that `rename` gives no name is left out.

    The sets are read one at a time, so a generator of them keeps the memory independent of their number.
    """
    sums: dict[str, NDArray[np.float64]] = {}
    counts: Counter[str] = Counter()
    spreads: dict[str, list[Spread]] = {}
    for prototypes in sets:
        for name, prototype in sorted(prototypes.items()):
            if renamed := rename(name):
                weighted = prototype.vector.astype(np.float64) * prototype.samples
                sums[renamed] = sums[renamed] + weighted if renamed in sums else weighted
                counts[renamed] += prototype.samples
                if prototype.spread:
                    spreads.setdefault(renamed, []).append(prototype.spread)
    pooled = {name: Spread.pooled(parts) for name, parts in spreads.items()}
    return {
        name: Prototype((sums[name] / count).astype(np.float32), count, spread=pooled.get(name))
        for name, count in sorted(counts.items())
    }
