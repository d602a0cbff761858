"""FedAvg: an edge counts in proportion to the samples that it trained on."""

from collections.abc import Sequence

from cloud_service.aggregators.averaging import WeightedAggregator
from cloud_service.aggregators.seam import Update, Weight


class SampleCountAggregator(WeightedAggregator):
    def weigh(self, updates: Sequence[Update]) -> list[Weight]:
        total = sum(update.samples for update in updates)
        return [Weight(update.samples / total if total else 1 / len(updates)) for update in updates]
