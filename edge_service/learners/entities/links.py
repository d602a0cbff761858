"""Typed links between the entities of a text: which pairs are considered, how they are scored, and the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

REACH = 16
"""A link's ends are at most this many entities apart, so a long text has pairs in proportion to its length."""

_WIDTH = 128
_TYPE_WIDTH = 32
_GAPS = (1, 2, 3, 4, 6, 9, 14, 24, 48)  # where the classes of distance begin, in positions between two entities
_MOST_BETWEEN = 3
_LAYOUTS = 3 * 2  # each size has an embedding for each of the three measures, in each direction
_UNLINKED_HEAD_START = 2.0


class Span(NamedTuple):
    """An entity as the network sees it: its first position, the one after its last, and the number of its type."""

    first: int
    stop: int
    type: int


@dataclass(frozen=True, eq=False)
class Pairs:
    """The ordered pairs of a text's entities that may be linked."""

    spans: NDArray[np.int64]
    """[entity, the fields of `Span`]"""
    ends: NDArray[np.int64]
    """[pair, 2]: the head's and the tail's row in `spans`."""
    layout: NDArray[np.int64]
    """[pair, 3]: how far apart they stand, and how many entities of the head's type and of the tail's lie between.

    Entities of other types are not counted, as a plant need not annotate those.
    """

    @classmethod
    def of(cls, entities: Sequence[Span]) -> "Pairs":
        """`entities` are in the text's order."""
        ends, layout = [], []
        for i, head in enumerate(entities):
            for j in range(max(i - REACH, 0), min(i + REACH + 1, len(entities))):
                if i != j:
                    tail, between = entities[j], [entity.type for entity in entities[min(i, j) + 1 : max(i, j)]]
                    gap = max(tail.first - head.stop, head.first - tail.stop)
                    sizes = [
                        sum(gap >= least for least in _GAPS),
                        *(min(between.count(end.type), _MOST_BETWEEN) for end in (head, tail)),
                    ]
                    ends.append((i, j))
                    layout.append([_LAYOUTS * size + 2 * kind + (j < i) for kind, size in enumerate(sizes)])
        return cls(*(np.array(rows, np.int64).reshape(-1, n) for rows, n in ((entities, 3), (ends, 2), (layout, 3))))


@dataclass(frozen=True, eq=False)
class LinkLabels:
    pairs: Pairs
    linked: NDArray[np.bool_]
    """[pair, link type]"""
    known: NDArray[np.bool_]
    """[link type]: whether the site has looked for it. Of the others, `linked` says nothing."""


class LinkHead(nn.Module):
    """Gives each pair a score for each type of link. The types do not compete, so each can be taught by itself."""

    def __init__(self, inputs: int, types: int, link_types: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.types = nn.Embedding(types, _TYPE_WIDTH)
        self.ends = nn.Linear(2 * inputs + _TYPE_WIDTH, 2 * _WIDTH)
        self.layout = nn.Embedding(_LAYOUTS * (len(_GAPS) + 1), _WIDTH)
        nn.init.normal_(self.layout.weight, std=0.3)
        self.mix = nn.Linear(_WIDTH, _WIDTH)
        self.out = nn.Linear(_WIDTH, link_types)
        nn.init.constant_(self.out.bias, -_UNLINKED_HEAD_START)
        self.between = nn.Parameter(torch.zeros(types, types, link_types))
        """A bias for each head's type, tail's type and link. It stays 0 until some site has labelled such a pair."""

    @property
    def taught(self) -> bool:
        """Whether any site has taught any link."""
        return bool(self.between.any())

    def chances(self, features: Tensor, pairs: Pairs) -> Tensor:
        """One text's probabilities, float[pair, link type]. What no site has labelled between two types gets none."""
        heads, tails = torch.from_numpy(pairs.spans[pairs.ends, 2]).to(features.device).unbind(1)
        chances: Tensor = self([features], [pairs]).sigmoid() * (self.between[heads, tails] != 0)
        return chances

    def forward(self, features: Sequence[Tensor], pairs: Sequence[Pairs]) -> Tensor:
        """The log odds, float[pair, link type], of all texts' pairs. Each text's features are float[position, width].

        Rows are picked by `embedding`, whose gradient is summed in a fixed order, unlike that of indexing.
        """
        positions = np.cumsum([0, *map(len, features[:-1])])
        entities = np.cumsum([0, *(len(one.spans) for one in pairs[:-1])])
        spans, ends, layout = (
            torch.from_numpy(np.concatenate(parts)).to(features[0].device)
            for parts in (
                [one.spans + np.array([start, start - 1, 0]) for one, start in zip(pairs, positions, strict=True)],
                [one.ends + start for one, start in zip(pairs, entities, strict=True)],
                [one.layout for one in pairs],
            )
        )
        words = functional.embedding(spans[:, :2], torch.cat(list(features))).flatten(1)
        heads, tails = self.ends(torch.cat([self.dropout(words), self.types(spans[:, 2])], 1)).chunk(2, 1)
        joint = functional.embedding(ends[:, 0], heads) + functional.embedding(ends[:, 1], tails)
        hidden = self.mix(self.dropout(functional.gelu(joint + self.layout(layout).sum(1))))
        types = spans[ends[:, 0], 2] * len(self.between) + spans[ends[:, 1], 2]
        scores: Tensor = self.out(functional.gelu(hidden)) + functional.embedding(types, self.between.flatten(0, 1))
        return scores

    def loss(self, features: Sequence[Tensor], labels: Sequence[LinkLabels]) -> Tensor:
        """-log P(the labels), summed over the texts. A type that was not looked for gets no gradient.

        The encoder gets none either, and dropout draws aside, so a job's entities are the same with links or without.
        """
        with torch.random.fork_rng([features[0].device] if features[0].is_cuda else []):
            scores = self([rows.detach() for rows in features], [one.pairs for one in labels])
        linked, known = (
            torch.from_numpy(np.concatenate(parts)).to(scores)
            for parts in (
                [one.linked for one in labels],
                [np.broadcast_to(one.known, one.linked.shape) for one in labels],
            )
        )
        return functional.binary_cross_entropy_with_logits(scores, linked, known, reduction="sum")
