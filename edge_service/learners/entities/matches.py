"""Learning from where a plant's term lists match: the tags that a match allows, and the share of entities elsewhere.

A match says nothing of the other words. Left at that, the cheapest answer would be that every word is an entity.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge_service.inputs.base import TextSample
from edge_service.learners.entities.crf import OUTSIDE, Allowed, TagPath, Tags

_UNLISTED_PER_LISTED = 0.5
"""For each word of a type that the lists match, at most this many more are expected among those that they do not."""
_UNLISTED_COST = 0.3
"""Of each such word, in nats. Without it, the model would fill its share even where the lists have every term."""
_LEAST_SHARE, _MOST_SHARE = 1e-5, 0.9

Unmatched = NDArray[np.bool_]
"""For each position and type, whether the lists are all that speaks of the type there, and do not match."""


def raw_weight(texts: Sequence[TextSample]) -> float:
    """What each raw order counts for, beside an annotated text's 1. Together, n of them count as √n.

    More orders repeat the same list's mistakes, so at full weight an export would outvote every annotation.
    """
    return 1 / math.sqrt(max(sum(not text.annotated for text in texts), 1))


def with_matches(path: TagPath, allowed: Allowed, matched: TagPath, tags: Tags) -> tuple[TagPath, Allowed]:
    """A text's path and allowed tags, narrowed by `matched`, which is the path of its matches alone.

    An entity ends where its match does, but may begin earlier: a list has "cylinder" where the part is a "jack
    cylinder". Two matches side by side stay two entities.
    """
    path, allowed = path.copy(), allowed.copy()
    for first, stop in tags.runs(matched):
        if (path[first:stop] != OUTSIDE).any():  # it shares a word with an annotation
            continue
        inside = matched[first] + 1
        path[first:stop] = matched[first:stop]
        allowed[first:stop] = matched[first:stop, None] == np.arange(tags.count)
        allowed[first, inside] = first > 0 and path[first - 1] == OUTSIDE
        allowed[stop : stop + 1, inside] = False
    return path, allowed


class Shares:
    """Limits the share of the unmatched words that the model gives to each listed type."""

    def __init__(self, matched: NDArray[np.float64], unmatched: NDArray[np.float64]) -> None:
        """Both count a site's positions for each type."""
        most = _UNLISTED_PER_LISTED * matched / np.maximum(unmatched, _LEAST_SHARE)
        self._most = torch.from_numpy(most.clip(_LEAST_SHARE, _MOST_SHARE))

    def loss(self, marginals: Tensor, counted: Tensor) -> Tensor:
        """The cost of a batch's unlisted entities and, past a type's limit, the share's divergence from that.

        `marginals` is the probability of each tag, float[position, tag], and `counted` the weight of each unmatched
        position, float[position, type].
        """
        positions, words = counted.sum(0), ((marginals[:, 1::2] + marginals[:, 2::2]) * counted).sum(0)
        share = (words / positions.clamp(min=_LEAST_SHARE)).clamp(_LEAST_SHARE, 1 - _LEAST_SHARE)
        held = torch.minimum(share.detach(), self._most.to(share))
        divergence = held * (held / share).log() + (1 - held) * ((1 - held) / (1 - share)).log()
        loss: Tensor = (_UNLISTED_COST * words + positions * divergence).sum()
        return loss
