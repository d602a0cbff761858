"""FedAmend's network (BERT, then a BiLSTM, then a CRF), and extracting entities with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from edge_service.encoders.text import Tokenised, Transformer, Window
from edge_service.inputs.base import Entity, Link
from edge_service.learners.entities.crf import OUTSIDE, Chain, TagPath, Tags
from edge_service.learners.entities.links import LinkHead, Pairs, Span
from protofed.job.learners import EntitySettings
from protofed.model.tensors import Array
from protofed.names import folded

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
        self.links = (
            LinkHead(inputs, len(tags.types), len(settings.links), settings.dropout) if settings.links else None
        )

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
        self.link_types = settings.links

    def forward(self, windows: Sequence[Window], *, remember: bool = True) -> tuple[list[Tensor], list[Tensor]]:
        """Each window's emissions, float[position, tag], and the encoder's features, float[position, width].

        Special tokens, padding and a word's later pieces get none.
        """
        hidden = self.encoder(windows, remember=remember)
        features = [rows[list(window.firsts)] for rows, window in zip(hidden, windows, strict=True)]
        return self.head(features), features


def carry_over(
    fresh: Mapping[str, Array], settings: EntitySettings, earlier: Mapping[str, Array], was: EntitySettings
) -> dict[str, Array]:
    """An earlier model's tensors, with each of its types moved to its place by name. Only new types start afresh."""
    types, links = _places(was.types, settings.types), _places(was.links, settings.links)
    tags = [OUTSIDE, *(tag for number in types for tag in (2 * number + 1, 2 * number + 2))]
    axes = {
        "head.emit.": [tags],
        "head.chain.": [tags, tags],
        "head.links.types.": [types],
        "head.links.out.": [links],
        "head.links.between": [types, types, links],
    }
    tensors = {**fresh, **earlier}
    for prefix, places in axes.items():
        for name in (name for name in earlier if name.startswith(prefix)):
            tensors[name] = fresh[name].copy()
            tensors[name][np.ix_(*places[: fresh[name].ndim])] = earlier[name]
    return tensors


def _places(names: Sequence[str], among: Sequence[str]) -> list[int]:
    return [[*map(folded, among)].index(folded(name)) for name in names]


@dataclass(frozen=True)
class Extraction:
    spans: Sequence[tuple[int, int]]
    path: TagPath
    entities: dict[Entity, float]
    """Each with the model's probability that exactly this span has this type."""
    links: dict[Link, float] = field(default_factory=dict)
    """Each with the model's probability of it, given its two entities."""


@torch.no_grad()
def extract(texts: Sequence[str], network: Network, report: Report, *, remember: bool) -> list[Extraction]:
    """The entities and links in texts of any length."""
    network.eval()
    tokenised = [network.encoder.tokenise(text) for text in texts]
    results = [Extraction([], np.zeros(0, np.int64), {}) for _ in texts]
    worded = [index for index, text in enumerate(tokenised) if text.windows]
    done = 0
    for batch in _by_length([sum(len(window.tokens) for window in tokenised[index].windows) for index in worded]):
        progress = partial(report, done / len(worded))
        found = _extract([tokenised[worded[number]] for number in batch], network, progress, remember=remember)
        for number, extraction in zip(batch, found, strict=True):
            results[worded[number]] = extraction
        done += len(batch)
    return results


def _extract(
    texts: Sequence[Tokenised], network: Network, progress: Callable[[], None], *, remember: bool
) -> Iterator[Extraction]:
    """Of one batch of texts, or of one long text."""
    windows = [window for text in texts for window in text.windows]
    outputs: dict[Window, Tensor] = {}
    for batch in _by_length([len(window.tokens) for window in windows]):
        progress()
        chosen = [windows[index] for index in batch]
        for window, *parts in zip(chosen, *network(chosen, remember=remember), strict=True):
            outputs[window] = torch.cat(parts, 1)
    chain, tags = network.head.chain, network.tags
    joined = [_joined(text.windows, [outputs[window] for window in text.windows]) for text in texts]
    paths = chain.decode([rows[:, : tags.count] for rows in joined])
    for text, rows, path in zip(texts, joined, paths, strict=True):
        posterior, spans = chain.posterior(rows[:, : tags.count]), spans_of(path, tags)
        entities = {
            Entity(text.spans[first][0], text.spans[stop - 1][1], tags.types[number]): posterior.of_entity(
                first, stop, path[first]
            )
            for first, stop, number in spans
        }
        yield Extraction(text.spans, path, entities, _links(rows[:, tags.count :], spans, list(entities), network))


def spans_of(path: TagPath, tags: Tags) -> list[Span]:
    """The entities of a legal path."""
    return [Span(first, stop, int(path[first]) // 2) for first, stop in tags.runs(path)]


def _links(features: Tensor, spans: Sequence[Span], entities: Sequence[Entity], network: Network) -> dict[Link, float]:
    """Each pair that is likelier linked than not, with its likeliest type."""
    if network.head.links is None or len(spans) < 2:
        return {}
    pairs = Pairs.of(spans)
    chances, types = network.head.links.chances(features, pairs).max(1)
    return {
        Link(entities[head], entities[tail], network.link_types[number]): chance
        for (head, tail), chance, number in zip(pairs.ends.tolist(), chances.tolist(), types.tolist(), strict=True)
        if chance > 0.5
    }


def _joined(windows: Sequence[Window], outputs: Sequence[Tensor]) -> Tensor:
    """A text's outputs, from its windows' halfway into each overlap. Decoding them whole cuts no entity in two."""
    cuts = [0, *((a.stop + b.start) // 2 for a, b in pairwise(windows)), windows[-1].stop]
    pieces = zip(windows, outputs, pairwise(cuts), strict=True)
    return torch.cat([scores[start - w.start : stop - w.start] for w, scores, (start, stop) in pieces])


def _by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Batches of indices, longest first, each within the budget once it is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = max(_BATCH_TOKENS // lengths[order[start]], 1)
        yield order[start : start + size]
        start += size
