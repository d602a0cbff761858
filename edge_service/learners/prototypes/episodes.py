"""One training step of a prototypical network: equations 5 and 6."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Episode:
    support: Sequence[Rows]
    """For each class, the samples whose mean is its prototype."""
    queries: Sequence[Rows]
    """For each class, the samples to classify."""

    @property
    def rows(self) -> Rows:
        """The batch to embed: all the support, then all the queries."""
        return np.concatenate([*self.support, *self.queries])

    @property
    def teaches(self) -> bool:
        return len(self.support) > 1 and any(map(len, self.queries))

    @property
    def targets(self) -> Rows:
        """For each query, its class's place in the episode."""
        return np.repeat(np.arange(len(self.queries)), [len(rows) for rows in self.queries])

    def loss(self, embeddings: Tensor, scale: float) -> Tensor:
        """The queries' cross-entropy under softmax(-scale * squared distance to each prototype)."""
        *support, queries = embeddings.split([*map(len, self.support), sum(map(len, self.queries))])  # type: ignore[no-untyped-call]
        prototypes = torch.stack([members.mean(dim=0) for members in support])
        distances = (queries[:, None] - prototypes[None]).square().sum(dim=2)
        targets = torch.from_numpy(self.targets).to(embeddings.device, non_blocking=True)
        return functional.cross_entropy(-scale * distances, targets)


def draw_episode(classes: Sequence[Rows], ways: int | None, size: int, random: np.random.Generator) -> Episode:
    """About `size` samples, evenly from `ways` classes or from all, and none twice. A lone sample is support only."""
    chosen = [classes[index] for index in random.permutation(len(classes))[:ways]]
    drawn = [random.permutation(rows)[: max(round(size / len(chosen)), 2)] for rows in chosen]
    halves = [np.array_split(rows, 2) for rows in drawn]
    return Episode([support for support, _ in halves], [queries for _, queries in halves])
