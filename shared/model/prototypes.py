"""Prototype sets: for each class, the mean of its samples' embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shared import limits
from shared.errors import BadInput
from shared.names import check_class_name


@dataclass(frozen=True, eq=False)
class Prototype:
    vector: NDArray[np.float32]
    samples: int


PrototypeSet = Mapping[str, Prototype]
"""By class name. An absent class is absent, not a zero vector."""


def width(prototypes: PrototypeSet) -> int | None:
    return next((len(prototype.vector) for prototype in prototypes.values()), None)


def check_prototypes(prototypes: PrototypeSet) -> PrototypeSet:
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
    return prototypes


def merge(sets: Sequence[PrototypeSet]) -> PrototypeSet:
    """Each class's mean over the samples behind all the sets."""
    merged = {}
    for name in sorted({name for prototypes in sets for name in prototypes}):
        parts = [prototypes[name] for prototypes in sets if name in prototypes]
        counts = [part.samples for part in parts]
        mean = np.average(np.array([part.vector for part in parts], np.float64), axis=0, weights=counts)
        merged[name] = Prototype(mean.astype(np.float32), sum(counts))
    return merged
