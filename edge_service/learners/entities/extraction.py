"""From texts of any length to their entities."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from edge_service.data.annotations.texts import Entity
from edge_service.encoders.text.tokens import Window
from edge_service.learners.entities.network import Network
from edge_service.learners.entities.tags import Path

_BATCH_TOKENS = 2048

Report = Callable[[float], None]


@dataclass(frozen=True)
class Extraction:
    spans: Sequence[tuple[int, int]]
    path: Path
    entities: dict[Entity, float]
    """Each with the model's probability that exactly this span has this type."""


def _emissions(windows: Sequence[Window], network: Network, report: Report, *, remember: bool) -> list[torch.Tensor]:
    network.eval()
    emissions: dict[int, torch.Tensor] = {}
    for batch in _by_length([len(window.tokens) for window in windows]):
        report(len(emissions) / len(windows))
        emissions.update(zip(batch, network([windows[index] for index in batch], remember=remember), strict=True))
    return [emissions[index] for index in range(len(windows))]


@torch.no_grad()
def extract(texts: Sequence[str], network: Network, report: Report, *, remember: bool) -> list[Extraction]:
    tokenised = [network.encoder.tokenise(text) for text in texts]
    parts = iter(_emissions([w for text in tokenised for w in text.windows], network, report, remember=remember))
    results = [Extraction([], np.zeros(0, np.int64), {}) for _ in texts]
    worded = [
        (index, _joined(text.windows, [next(parts) for _ in text.windows]))
        for index, text in enumerate(tokenised)
        if text.windows
    ]
    chain, tags = network.head.chain, network.tags
    for batch in _by_length([len(emissions) for _, emissions in worded]):
        for number, path in zip(batch, chain.decode([worded[number][1] for number in batch]), strict=True):
            index, emissions = worded[number]
            spans, posterior = tokenised[index].spans, chain.posterior(emissions)
            entities = {
                Entity(spans[first][0], spans[stop - 1][1], tags.type_of(path[first])): posterior.of_entity(
                    first, stop, path[first]
                )
                for first, stop in tags.runs(path)
            }
            results[index] = Extraction(spans, path, entities)
    return results


def _joined(windows: Sequence[Window], emissions: Sequence[torch.Tensor]) -> torch.Tensor:
    """Windows meet in the middle of their overlap. The text is then decoded whole, so no entity is cut at a seam."""
    seams = [0, *((a.stop + b.start) // 2 for a, b in pairwise(windows)), windows[-1].stop]
    pieces = zip(windows, emissions, pairwise(seams), strict=True)
    return torch.cat([scores[start - w.start : stop - w.start] for w, scores, (start, stop) in pieces])


def _by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Batches of indices, longest first, each within the budget once it is padded."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        size = max(_BATCH_TOKENS // lengths[order[start]], 1)
        yield order[start : start + size]
        start += size
