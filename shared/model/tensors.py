"""Named tensors that are read a slice at a time, so that no model has to fit in memory."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

SLICE_VALUES = 256 * 1024


@dataclass(frozen=True)
class TensorSpec:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


Manifest = Mapping[str, TensorSpec]


@dataclass(frozen=True)
class Slice:
    """The values from `start` up to `stop` of the flattened tensor `name`."""

    name: str
    start: int
    stop: int


class Tensors(Protocol):
    @property
    def manifest(self) -> Manifest: ...

    def read(self, part: Slice) -> Array:
        """The slice's values, in one dimension."""


@dataclass(frozen=True)
class Computed:
    """Tensors whose slices are worked out when they are read."""

    manifest: Manifest
    compute: Callable[[Slice], Array]

    def read(self, part: Slice) -> Array:
        return self.compute(part)


def in_memory(arrays: Mapping[str, Array]) -> Tensors:
    flat = {name: array.reshape(-1) for name, array in arrays.items()}
    manifest = {name: TensorSpec(array.dtype, array.shape) for name, array in arrays.items()}
    return Computed(manifest, lambda part: flat[part.name][part.start : part.stop])


def slices(manifest: Manifest) -> Iterator[Slice]:
    """Slices that cover every tensor, in the manifest's order."""
    for name, spec in manifest.items():
        for start in range(0, spec.size, SLICE_VALUES):
            yield Slice(name, start, min(start + SLICE_VALUES, spec.size))


def whole(tensors: Tensors, name: str) -> Array:
    """One tensor, in memory."""
    spec = tensors.manifest[name]
    return tensors.read(Slice(name, 0, spec.size)).reshape(spec.shape)
