"""Each value is the mean of the edges' values without the highest and the lowest, so a few outliers cannot move it."""

from collections.abc import Sequence

import numpy as np
from pydantic import NonNegativeInt

from cloud_service.aggregators.seam import ALL_CHECKS, Aggregate, Update, Weight
from protofed.job import settings
from protofed.model.tensors import Array, Computed, Slice, Tensors


class TrimSettings(settings.Settings):
    trim: NonNegativeInt = 1
    """How many values are dropped at each end."""


class TrimmedMean:
    Settings = TrimSettings
    checks = ALL_CHECKS

    def __init__(self, settings: TrimSettings) -> None:
        self._trim = settings.trim

    def aggregate(self, state: Tensors | None, base: Tensors, updates: Sequence[Update]) -> Aggregate:
        trim = min(self._trim, (len(updates) - 1) // 2)  # a round may close with few edges: then this is the median

        def compute(part: Slice) -> Array:
            ordered = np.sort([update.tensors.read(part) for update in updates], axis=0)
            kept = ordered[trim : len(updates) - trim]
            return np.asarray(kept.mean(axis=0, dtype=np.float64) if kept.dtype.kind == "f" else kept[-1])

        return Aggregate(Computed(base.manifest, compute), [Weight(1 / len(updates)) for _ in updates])
