"""Every edge counts the same."""

from collections.abc import Sequence

from cloud_service.aggregators.averaging import WeightedAggregator
from cloud_service.aggregators.seam import Update, Weight


class MeanAggregator(WeightedAggregator):
    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        return [Weight(1 / len(updates)) for _ in updates]
