"""FCIL-COFPO: an edge counts for more the better its new prototypes keep to the old ones.

Equation numbers are the paper's. docs/methods.md says where our reading departs from its text.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from cloud_service.aggregators.averaging import WeightedAggregator
from cloud_service.aggregators.seam import Update, Weight
from protofed.model.prototypes import PrototypeSet

Points = Mapping[str, NDArray[np.float64]]


def global_prototypes(old_sets: Sequence[Points]) -> Points:
    """Equation 9: each class's plain mean over the edges that have it."""
    classes = {name for old in old_sets for name in old}
    return {name: np.mean([old[name] for old in old_sets if name in old], axis=0) for name in classes}


def margins(a: Points, b: Points) -> list[float]:
    """Equations 10 to 12: for each common class, how much nearer `a` lies to the same class of `b` than to the rest."""
    common = sorted(a.keys() & b.keys())
    if len(common) < 2:
        return []
    targets = np.array([b[name] for name in common])
    result = []
    for index, name in enumerate(common):
        distances = np.linalg.norm(targets - a[name], axis=1)
        same, others = distances[index], np.delete(distances, index).mean()  # d+ and d-
        result.append(float((others - same) / (others + same)) if others + same else 0.0)
    return result


def credibility(new: Points, reference: Points) -> float:
    """Equations 13 to 16: the sigmoid of the summed margins."""
    return float(np.exp(-np.logaddexp(0.0, -sum(margins(new, reference)))))


def margin_weights(old_sets: Sequence[Points], new_sets: Sequence[Points]) -> list[Weight]:
    """Equation 17, normalised to sum to 1."""
    federation = global_prototypes(old_sets)
    pairs = [(credibility(new, old), credibility(new, federation)) for old, new in zip(old_sets, new_sets, strict=True)]
    total = sum(local + global_ for local, global_ in pairs)
    return [Weight((local + global_) / total if total else 1 / len(pairs), local, global_) for local, global_ in pairs]


def _points(prototypes: PrototypeSet) -> Points:
    return {name: prototype.vector.astype(np.float64) for name, prototype in prototypes.items()}


class MarginAggregator(WeightedAggregator):
    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        return margin_weights(
            [_points(update.old_prototypes) for update in updates],
            [_points(update.new_prototypes) for update in updates],
        )
