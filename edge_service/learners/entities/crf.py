"""BIO tags, the CRF over them, and the partial-label loss."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence
from torchcrf import CRF

from edge_service.inputs.base import Entity
from edge_service.learners.weights import to_array
from protofed.model.tensors import Array
from protofed.names import folded

TagPath = NDArray[np.int64]
"""One tag for each position."""
Allowed = NDArray[np.bool_]
"""For each position and tag, whether the labels leave it open."""

OUTSIDE = 0
_RULED_OUT = -1e4  # the score of a tag that the labels do not allow
_log_sum = np.logaddexp.reduce


class Tags:
    """A job's entity types as BIO tags. Tag 0 is O. Type N begins with tag 2N + 1 and goes on with tag 2N + 2."""

    def __init__(self, types: Sequence[str]) -> None:
        self.types = types
        self.count = 1 + 2 * len(types)
        self._begins = {folded(name): 1 + 2 * number for number, name in enumerate(types)}
        tags = np.arange(self.count)
        self.inside = (tags > 0) & (tags % 2 == 0)
        # [from, to]: I-X may follow only B-X and I-X.
        self.illegal = self.inside & ((tags[:, None] + 1) // 2 != (tags + 1) // 2)

    def begin(self, type_name: str) -> int | None:
        """The type's B tag, or None for a type that the job does not list."""
        return self._begins.get(folded(type_name))

    def type_of(self, tag: int) -> str:
        return self.types[(tag - 1) // 2]

    def of_types(self, names: Collection[str]) -> NDArray[np.bool_]:
        """A mask over the tags that marks O, and both tags of each of these types."""
        marked: NDArray[np.bool_] = np.arange(self.count) == OUTSIDE
        for begin in filter(None, map(self.begin, names)):
            marked[begin : begin + 2] = True
        return marked

    def path(self, entities: Iterable[Entity], spans: Sequence[tuple[int, int]]) -> TagPath:
        """The tag of each position. An entity takes every position that it touches, unless an earlier one has it."""
        path = np.full(len(spans), OUTSIDE)
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        free = 0
        for entity in entities:
            first, stop = max(bisect_right(ends, entity.start), free), bisect_left(starts, entity.end)
            if (begin := self.begin(entity.type)) and first < stop:
                path[first], path[first + 1 : stop], free = begin, begin + 1, stop
        return path

    def allowed(self, path: TagPath, annotated: Collection[str]) -> Allowed:
        """The tags that the labels leave open. A site's O stands for O or for any type that it does not annotate."""
        allowed: Allowed = path[:, None] == np.arange(self.count)
        allowed[path == OUTSIDE] |= ~self.of_types(annotated)
        return allowed

    def runs(self, path: TagPath) -> list[tuple[int, int]]:
        """For each entity of a legal path, its first position and the one after its last."""
        edges = [*np.flatnonzero(~self.inside[path]).tolist(), len(path)]
        return [(first, stop) for first, stop in pairwise(edges) if path[first] != OUTSIDE]


class Posterior:
    """The probabilities that a CRF gives to whole entities in one text, by the forward-backward algorithm."""

    def __init__(self, emissions: Array, start: Array, transitions: Array, end: Array) -> None:
        self._emissions, self._transitions = emissions, transitions
        # Log sums over all paths up to a tag, with its emission, and over all paths on from it.
        self._forward, self._backward = np.empty_like(emissions), np.empty_like(emissions)
        self._forward[0], self._backward[-1] = start + emissions[0], end
        for i in range(1, len(emissions)):
            self._forward[i] = _log_sum(self._forward[i - 1, :, None] + transitions, axis=0) + emissions[i]
            self._backward[-i - 1] = _log_sum(transitions + emissions[-i] + self._backward[-i], axis=1)
        self._total = _log_sum(self._forward[-1] + end)

    def of_entity(self, first: int, stop: int, begin: int) -> float:
        """The probability that an entity begins at `first` with the tag `begin`, and ends just before `stop`."""
        score, last, inside = self._forward[first, begin], begin, begin + 1
        for position in range(first + 1, stop):
            score, last = score + self._transitions[last, inside] + self._emissions[position, inside], inside
        if stop == len(self._emissions):
            score += self._backward[-1, last]
        else:
            score += _log_sum(np.delete(self._transitions[last] + self._emissions[stop] + self._backward[stop], inside))
        return min(float(np.exp(score - self._total)), 1.0)


class _Forbid(nn.Module):
    illegal: Tensor

    def __init__(self, illegal: Allowed) -> None:
        super().__init__()
        self.register_buffer("illegal", torch.from_numpy(illegal), persistent=False)

    def forward(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(self.illegal, -math.inf)


class Chain(nn.Module):
    """A linear-chain CRF over BIO tags.

    Illegal steps are ruled out whenever the weights are read, so no training or averaging can let one in.
    Each emission tensor is float[position, tag], with at least one position and no holes, which pytorch-crf miscounts.
    """

    def __init__(self, tags: Tags) -> None:
        super().__init__()
        self.crf = CRF(tags.count, batch_first=True)
        parametrize.register_parametrization(self.crf, "transitions", _Forbid(tags.illegal))
        parametrize.register_parametrization(self.crf, "start_transitions", _Forbid(tags.inside))

    @parametrize.cached()
    def losses(self, emissions: Sequence[Tensor], paths: Sequence[TagPath], allowed: Sequence[Allowed]) -> Tensor:
        """-log P(the path is among the allowed ones), for each text. `paths` holds one allowed path each.

        Its score cancels out, and leaves the two normalisers. If it is the only one, this is the usual loss.
        """
        scores, mask = _padded(emissions)
        path, open_tags = (
            pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True).to(scores.device)
            for arrays in (paths, allowed)
        )
        both = torch.cat([scores.masked_fill(~open_tags, _RULED_OUT), scores])
        narrowed, whole = self.crf(both, path.repeat(2, 1), mask.repeat(2, 1), reduction="none").chunk(2)
        losses: Tensor = narrowed - whole
        return losses

    @parametrize.cached()
    def marginals(self, emissions: Sequence[Tensor]) -> Tensor:
        """The probability of each tag at all texts' positions, float[position, tag], as a function of the weights.

        A path's log likelihood has, as its gradient by the emissions, the path less these probabilities.
        """
        scores, mask = _padded(emissions)
        outside = torch.full_like(mask, OUTSIDE, dtype=torch.int64)
        (gradient,) = torch.autograd.grad(self.crf(scores, outside, mask), scores, create_graph=True)
        marginals: Tensor = (functional.one_hot(outside, scores.shape[2]) - gradient)[mask]
        return marginals

    @parametrize.cached()
    def decode(self, emissions: Sequence[Tensor]) -> list[TagPath]:
        return [np.array(path) for path in self.crf.decode(*_padded(emissions))]

    def posterior(self, emissions: Tensor) -> Posterior:
        parts = (emissions, self.crf.start_transitions, self.crf.transitions, self.crf.end_transitions)
        return Posterior(*(to_array(part).astype(np.float64) for part in parts))


def _padded(emissions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    mask = pad_sequence([scores.new_ones(len(scores), dtype=torch.bool) for scores in emissions], batch_first=True)
    return pad_sequence(list(emissions), batch_first=True), mask
