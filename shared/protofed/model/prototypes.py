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
class Spread:
    """The mean and variance of the log distance from a class's prototype, over samples that no model has learnt."""

    samples: int
    mean: float
    variance: float

    @classmethod
    def of(cls, distances: NDArray[np.float64]) -> "Spread":
        logs = np.log(np.clip(distances, 1 / _FARTHEST, _FARTHEST))
        return cls(len(logs), float(logs.mean()), float(logs.var()))

    @classmethod
    def pooled(cls, parts: Sequence["Spread"]) -> "Spread":
        samples = sum(part.samples for part in parts)
        mean = sum(part.samples * part.mean for part in parts) / samples
        return cls(samples, mean, sum(p.samples * (p.variance + (p.mean - mean) ** 2) for p in parts) / samples)

    @property
    def plausible(self) -> bool:
        longest = math.log(_FARTHEST) + 1
        return self.samples > 0 and abs(self.mean) <= longest and 0 <= self.variance <= longest**2


@dataclass(frozen=True, eq=False)
class Prototype:
    vector: NDArray[np.float32]
    samples: int
    radius: float = 0.0
    """In a classifier: an input that lies farther away is not of this class. 0 if no edge could measure it."""
    spread: Spread | None = None
    """In an edge's report on a pending version."""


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
        if not 0 <= prototype.radius < math.inf or (prototype.spread and not prototype.spread.plausible):
            raise BadInput(f"the prototype of {name!r} has an impossible radius or spread")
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
