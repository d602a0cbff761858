"""The paper's network: BERT, then a BiLSTM, then a CRF."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from edge_service.encoders.text.tokens import Window
from edge_service.encoders.text.transformer import Transformer
from edge_service.learners.entities.crf import Chain
from edge_service.learners.entities.tags import OUTSIDE, Tags
from shared.job.learners import EntitySettings
from shared.model.tensors import Array

# Partial labels rule a type out only at the sites that annotate it, so the model must start out expecting no entity.
_OUTSIDE_HEAD_START = 4.0


class Head(nn.Module):
    """All that is not pretrained."""

    def __init__(self, inputs: int, settings: EntitySettings, tags: Tags) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.dropout)
        self.lstm = nn.LSTM(inputs, settings.lstm_width, bidirectional=True)
        self.emit = nn.Linear(2 * settings.lstm_width, tags.count)
        nn.init.constant_(self.emit.bias[OUTSIDE], _OUTSIDE_HEAD_START)
        self.chain = Chain(tags)

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        packed = pack_sequence([self.dropout(rows) for rows in features], enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return [scores[: len(rows)] for scores, rows in zip(self.emit(self.dropout(states)), features, strict=True)]

    def hold_still(self, tags: Tensor) -> None:
        """Drop the gradient of these tags' own weights, and of O's emissions, against which they are measured.

        A site's partial labels push a type that it does not annotate faintly and only upwards, and Adam would make
        full steps of that.
        """
        if not tags.any():
            return
        for name, weight in self.named_parameters():
            if weight.grad is not None and name.startswith(("emit.", "chain.")):
                weight.grad[tags] = 0
                if name.startswith("emit."):
                    weight.grad[OUTSIDE] = 0
                else:
                    weight.grad[..., tags] = 0


class Network(nn.Module):
    def __init__(self, settings: EntitySettings, models: Path | None) -> None:
        super().__init__()
        self.tags = Tags(settings.types)
        self.encoder = Transformer(settings.encoder, settings.trained_layers, settings.window, models)
        self.head = Head(self.encoder.width, settings, self.tags)

    def forward(self, windows: Sequence[Window], *, remember: bool = True) -> list[Tensor]:
        """Each window's emissions, float[position, tag]. Special tokens, padding and a word's later pieces get none."""
        hidden = self.encoder(windows, remember=remember)
        emissions: list[Tensor] = self.head([rows[list(w.firsts)] for rows, w in zip(hidden, windows, strict=True)])
        return emissions


def carry_over(
    fresh: Mapping[str, Array], tags: Tags, earlier: Mapping[str, Array], earlier_tags: Tags
) -> dict[str, Array]:
    """An earlier model's tensors, with each of its types moved to its place by name. Only new types start afresh."""
    begins = filter(None, map(tags.begin, earlier_tags.types))
    places = [OUTSIDE, *(tag for begin in begins for tag in (begin, begin + 1))]
    tensors = dict(earlier)
    for name, array in fresh.items():
        if name.startswith(("head.emit.", "head.chain.")):
            tensors[name] = array.copy()
            tag_axes = array.ndim if name.startswith("head.chain.") else 1
            tensors[name][np.ix_(*[places] * tag_axes)] = earlier[name]
    return tensors
