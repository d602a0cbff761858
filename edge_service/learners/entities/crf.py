"""The CRF over BIO tags, and the partial-label loss."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import pad_sequence
from torchcrf import CRF

from edge_service.learners.entities.posterior import Posterior
from edge_service.learners.entities.tags import Allowed, Path, Tags
from edge_service.learners.weights import to_array

_FAR_DOWN = -1e4


class _Forbid(nn.Module):
    illegal: Tensor

    def __init__(self, illegal: Allowed) -> None:
        super().__init__()
        self.register_buffer("illegal", torch.from_numpy(illegal), persistent=False)

    def forward(self, scores: Tensor) -> Tensor:
        return scores.masked_fill(self.illegal, -math.inf)


class Chain(nn.Module):
    """Illegal steps are ruled out whenever the weights are read, so no training or averaging can let one in.

    Each emission tensor is float[position, tag], with at least one position and no holes, which pytorch-crf miscounts.
    """

    def __init__(self, tags: Tags) -> None:
        super().__init__()
        self.crf = CRF(tags.count, batch_first=True)
        parametrize.register_parametrization(self.crf, "transitions", _Forbid(tags.illegal))
        parametrize.register_parametrization(self.crf, "start_transitions", _Forbid(tags.inside))

    @parametrize.cached()
    def loss(self, emissions: Sequence[Tensor], paths: Sequence[Path], allowed: Sequence[Allowed]) -> Tensor:
        """-log P(the path is among the allowed ones), averaged over the batch. `paths` holds one allowed path each.

        Its score cancels out, and leaves the two normalisers. If it is the only one, this is the usual loss.
        """
        scores, mask = _padded(emissions)
        path, open_tags = (
            pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True).to(scores.device)
            for arrays in (paths, allowed)
        )
        both = torch.cat([scores.masked_fill(~open_tags, _FAR_DOWN), scores])
        narrowed, whole = self.crf(both, path.repeat(2, 1), mask.repeat(2, 1), reduction="none").chunk(2)
        loss: Tensor = (narrowed - whole).mean()
        return loss

    @parametrize.cached()
    def decode(self, emissions: Sequence[Tensor]) -> list[Path]:
        return [np.array(path) for path in self.crf.decode(*_padded(emissions))]

    def posterior(self, emissions: Tensor) -> Posterior:
        parts = (emissions, self.crf.start_transitions, self.crf.transitions, self.crf.end_transitions)
        return Posterior(*(to_array(part).astype(np.float64) for part in parts))


def _padded(emissions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    mask = pad_sequence([scores.new_ones(len(scores), dtype=torch.bool) for scores in emissions], batch_first=True)
    return pad_sequence(list(emissions), batch_first=True), mask
