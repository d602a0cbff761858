"""The weighted mean of updates, and the two aggregators that need nothing more: `mean` and `samples`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from cloud_service.aggregators.seam import ALL_CHECKS, Aggregate, Update, Weight
from protofed.job import settings
from protofed.model.tensors import Array, Computed, Slice, Tensors


def weighted_mean(parts: Sequence[Tensors], weights: Sequence[float]) -> Tensors:
    """The mean of each value, batch-norm statistics too. Counters and flags have no mean, and take the maximum."""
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


class MeanAggregator(WeightedAggregator):
    """Every edge counts the same."""

    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        return [Weight(1 / len(updates)) for _ in updates]


class SampleCountAggregator(WeightedAggregator):
    """FedAvg: an edge counts in proportion to the samples that it trained on."""

    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        total = sum(update.samples for update in updates)
        return [Weight(update.samples / total if total else 1 / len(updates)) for update in updates]
