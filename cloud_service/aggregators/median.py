"""Each value is the median of the updates' values, so a minority of edges cannot move it out of the others' range."""

from collections.abc import Sequence

import numpy as np

from cloud_service.aggregators.averaging import MeanAggregator
from cloud_service.aggregators.seam import Aggregate, Update
from protofed.model.tensors import SLICE_VALUES, Array, Computed, Slice, Tensors

_VALUES_AT_ONCE = 8 * SLICE_VALUES


def median(parts: Sequence[Tensors]) -> Tensors:
    """The median of each value. Of an even number of counters or flags, it is the upper middle one."""
    manifest = parts[0].manifest
    stride = max(_VALUES_AT_ONCE // len(parts), 1)  # so that memory does not grow with the number of edges

    def middle(part: Slice) -> Array:
        ordered = np.sort([tensors.read(part) for tensors in parts], axis=0)
        lower, upper = ordered[(len(parts) - 1) // 2], ordered[len(parts) // 2]
        return np.asarray((lower.astype(np.float64) + upper) / 2 if ordered.dtype.kind == "f" else upper)

    def compute(part: Slice) -> Array:
        starts = range(part.start, part.stop, stride) or [part.start]
        return np.concatenate([middle(Slice(part.name, start, min(start + stride, part.stop))) for start in starts])

    return Computed(manifest, compute)


class MedianAggregator(MeanAggregator):
    def aggregate(self, state: Tensors | None, base: Tensors, updates: Sequence[Update]) -> Aggregate:
        return Aggregate(median([update.tensors for update in updates]), self.weigh(updates))
