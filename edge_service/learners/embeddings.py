"""A task's embeddings. Those of a long recording's windows would not fit in memory."""

from collections.abc import Iterable

import numpy as np

from edge_service.inputs.base import Sample
from edge_service.inputs.spool import Stored, store
from edge_service.learners.classes import Example
from protofed.model.tensors import Array

_BLOCK = 4096  # embeddings that are stored together


class Embeddings:
    """Vectors of one width, by their samples' keys."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._blocks: list[Stored] = []
        self._latest: list[Array] = []

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, key: str) -> Array:
        block, row = divmod(self._places[key], _BLOCK)
        if block == len(self._blocks):
            return self._latest[row]
        width = len(self._blocks[block]) // _BLOCK
        return self._blocks[block][row * width : (row + 1) * width]

    def put(self, key: str, embedding: Array) -> None:
        """A key keeps its first."""
        if key not in self._places:
            if len(self._latest) == _BLOCK:
                self._blocks.append(store(np.concatenate(self._latest)))
                self._latest = []
            self._places[key] = len(self._places)
            self._latest.append(embedding)

    def keep(self, examples: Iterable[Example]) -> list[Sample]:
        """Take in examples whose inputs are embeddings, and return them as samples."""
        samples = []
        for example in examples:
            self.put(example.key, example.input)
            samples.append(Sample(example.key, example.label, example.input, prepared=True, origin=example.origin))
        return samples

    def examples(self, samples: Iterable[Sample]) -> list[Example]:
        return [Example.of(sample, self[sample.key]) for sample in samples]
