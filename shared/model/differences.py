"""An update as its difference from the base version, in 8 or 16 bits a value.

A packed tensor keeps its name and shape, and holds whole steps. `steps/NAME` has the size of a step for each block.
"""

import math
from typing import Any

import numpy as np

from shared.errors import BadInput
from shared.model.tensors import Array, Computed, Slice, Tensors, TensorSpec

BLOCK_VALUES = 256
STEPS = "steps/"

_WHOLE: dict[int, np.dtype[Any]] = {8: np.dtype(np.int8), 16: np.dtype(np.int16)}
_FLOAT = np.dtype(np.float32)


def pack(change: Array, bits: int) -> tuple[Array, Array, Array]:
    """The whole steps, each block's step, and what the rounding has left out. NaN and infinity reach the steps."""
    blocks = np.pad(change.reshape(-1), (0, -change.size % BLOCK_VALUES)).reshape(-1, BLOCK_VALUES)
    most = np.iinfo(_WHOLE[bits]).max
    with np.errstate(all="ignore"):
        steps = np.maximum(np.abs(blocks).max(axis=1) / np.float32(most), np.finfo(_FLOAT).tiny)[:, None]
        counts = np.rint(blocks / steps).astype(_WHOLE[bits])
        blocks -= counts * steps
    counts, left_out = (array.reshape(-1)[: change.size].reshape(change.shape) for array in (counts, blocks))
    return counts, steps[:, 0], left_out


def unpacked(update: Tensors, base: Tensors) -> Tensors:
    """The tensors that the update stands for. Those that are not packed pass as they are."""
    found = update.manifest
    packed = {name for name in base.manifest if STEPS + name in found and STEPS + name not in base.manifest}
    for name in sorted(packed):
        wanted, steps = base.manifest[name], found[STEPS + name]
        fits = wanted.dtype == _FLOAT and found.get(name) in [TensorSpec(t, wanted.shape) for t in _WHOLE.values()]
        if not fits or steps != TensorSpec(_FLOAT, (math.ceil(wanted.size / BLOCK_VALUES),)):
            raise BadInput(f"tensor {name[:200]!r} is not a packed difference from {wanted}")

    def compute(part: Slice) -> Array:
        if part.name not in packed:
            return update.read(part)
        first, skipped = divmod(part.start, BLOCK_VALUES)
        steps = update.read(Slice(STEPS + part.name, first, math.ceil(part.stop / BLOCK_VALUES)))
        each = steps.repeat(BLOCK_VALUES)[skipped : skipped + part.stop - part.start]
        with np.errstate(all="ignore"):  # the check for NaN and infinity comes later
            values: Array = base.read(part) + update.read(part) * each
        return values

    kept = (name for name in found if not (name.startswith(STEPS) and name.removeprefix(STEPS) in packed))
    return Computed({name: (base.manifest if name in packed else found)[name] for name in kept}, compute)
