"""The weighted mean of updates, and the two aggregators that need nothing more: `mean` and `samples`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from cloud_service.aggregators.seam import ALL_CHECKS, Aggregate, Update, Weight
from protofed.job import settings
from protofed.model.tensors import Array, Computed, Slice, Tensors

# The weighted mean of updates, which the built-in aggregators share.


def weighted_mean(parts: Sequence[Tensors], weights: Sequence[float]) -> Tensors:
    """Batch-norm statistics are averaged like any weight. Counters and flags have no mean, and take the maximum."""
    manifest = parts[0].manifest

    def compute(part: Slice) -> Array:
        if manifest[part.name].dtype.kind != "f":
            return reduce(np.maximum, (tensors.read(part) for tensors in parts))
        total = np.zeros(part.stop - part.start, np.float64)
        for tensors, weight in zip(parts, weights, strict=True):
            total += np.float64(weight) * tensors.read(part)
        return total

    return Computed(manifest, compute)


class WeightedAggregator(ABC):
    """An aggregator that keeps no state, and only has to say how much each update counts."""

    Settings: ClassVar[type[settings.Settings]] = settings.Settings
    checks = ALL_CHECKS

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        """Weights that sum to 1."""

    def aggregate(self, state: Tensors | None, base: Tensors, updates: Sequence[Update]) -> Aggregate:
        weights = self.weigh(updates)
        version = weighted_mean([update.tensors for update in updates], [weight.value for weight in weights])
        return Aggregate(version, weights)


# Every edge counts the same.


class MeanAggregator(WeightedAggregator):
    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        return [Weight(1 / len(updates)) for _ in updates]


# FedAvg: an edge counts in proportion to the samples that it trained on.


class SampleCountAggregator(WeightedAggregator):
    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        total = sum(update.samples for update in updates)
        return [Weight(update.samples / total if total else 1 / len(updates)) for update in updates]
