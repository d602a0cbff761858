"""FedAmend's network (BERT, then a BiLSTM, then a CRF), and extracting entities with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from edge_service.encoders.text import Transformer, Window
from edge_service.inputs.base import Entity
from edge_service.learners.entities.crf import OUTSIDE, Chain, TagPath, Tags
from protofed.job.learners import EntitySettings
from protofed.model.tensors import Array

# Partial labels rule a type out only at the sites that annotate it, so the model must start out expecting no entity.
_OUTSIDE_HEAD_START = 4.0
_BATCH_TOKENS = 2048

Report = Callable[[float], None]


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

    def drop_gradient(self, tags: Tensor) -> None:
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


@dataclass(frozen=True)
class Extraction:
    spans: Sequence[tuple[int, int]]
    path: TagPath
    entities: dict[Entity, float]
    """Each with the model's probability that exactly this span has this type."""


@torch.no_grad()
def extract(texts: Sequence[str], network: Network, report: Report, *, remember: bool) -> list[Extraction]:
    """The entities in texts of any length."""
    tokenised = [network.encoder.tokenise(text) for text in texts]
    parts = iter(_emissions([w for text in tokenised for w in text.windows], network, report, remember=remember))
    results = [Extraction([], np.zeros(0, np.int64), {}) for _ in texts]
    non_empty = [
        (index, _joined(text.windows, [next(parts) for _ in text.windows]))
        for index, text in enumerate(tokenised)
        if text.windows
    ]
    chain, tags = network.head.chain, network.tags
    for batch in _by_length([len(emissions) for _, emissions in non_empty]):
        for number, path in zip(batch, chain.decode([non_empty[number][1] for number in batch]), strict=True):
            index, emissions = non_empty[number]
            spans, posterior = tokenised[index].spans, chain.posterior(emissions)
            entities = {}
            for first, stop in tags.runs(path):
                entity = Entity(spans[first][0], spans[stop - 1][1], tags.type_of(path[first]))
                entities[entity] = posterior.of_entity(first, stop, path[first])
            results[index] = Extraction(spans, path, entities)
    return results


def _emissions(windows: Sequence[Window], network: Network, report: Report, *, remember: bool) -> list[torch.Tensor]:
    network.eval()
    emissions: dict[int, torch.Tensor] = {}
    for batch in _by_length([len(window.tokens) for window in windows]):
        report(len(emissions) / len(windows))
        emissions.update(zip(batch, network([windows[index] for index in batch], remember=remember), strict=True))
    return [emissions[index] for index in range(len(windows))]


def _joined(windows: Sequence[Window], emissions: Sequence[torch.Tensor]) -> torch.Tensor:
    """A text's emissions, from its windows' halfway into each overlap. Decoding them whole cuts no entity in two."""
    cuts = [0, *((a.stop + b.start) // 2 for a, b in pairwise(windows)), windows[-1].stop]
    pieces = zip(windows, emissions, pairwise(cuts), strict=True)
    return torch.cat([scores[start - w.start : stop - w.start] for w, scores, (start, stop) in pieces])


def _by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Batches of indices, longest first, each within the budget once it is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = max(_BATCH_TOKENS // lengths[order[start]], 1)
        yield order[start : start + size]
        start += size
