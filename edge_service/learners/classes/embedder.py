"""From samples to embeddings, through the job's encoder."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from edge_service.data.samples import Sample
from edge_service.encoders.seam import Encoder
from edge_service.hardware import Host
from edge_service.learners import weights
from edge_service.learners.classes.examples import Example
from shared.errors import BadInput
from shared.job import plugins
from shared.job.encoders import EncoderChoice
from shared.model.tensors import Array

log = logging.getLogger(__name__)

_BATCH = 64
_GPU_BATCH = 512
_BATCH_PIXELS = 512 * 64**2  # conv4's first map of so many takes 0.5 GB at its default width
_CACHED_SAMPLES = 8192


def batch_size(shape: Sequence[int], device: torch.device) -> int:
    """How many inputs of this shape to embed at once. Memory grows with their last two axes: an image's pixels."""
    most = _GPU_BATCH if device.type == "cuda" else _BATCH
    return max(min(most, _BATCH_PIXELS // max(math.prod(shape[-2:]), 1)), 1)


class Embedder:
    def __init__(self, choice: EncoderChoice, host: Host, *, frozen: bool = False) -> None:
        self.encoder: Encoder = plugins.build("encoder", choice, host)
        self.network = self.encoder.build().to(host.device)
        self.windows = choice.windows
        if frozen:
            self.network.requires_grad_(False)
        own = getattr(self.encoder, "frozen_sha256", "")
        self.frozen_sha256 = weights.fingerprint(self.network, *filter(None, [own]))
        self._device = host.device
        self._prepare_once = lru_cache(_CACHED_SAMPLES)(self._prepare)

    def examples(self, samples: Sequence[Sample], tick: Callable[[], None]) -> list[Example]:
        """One that cannot be read is skipped, with a warning."""
        examples = []
        for sample in samples:
            tick()
            if sample.prepared and not isinstance(sample.source, Path):
                examples.append(Example(sample.key, sample.label, sample.source))
            elif example := self._prepare_once(sample):
                examples.append(example)
        return examples

    def batches(self, samples: Sequence[Sample], report: Callable[[float], None]) -> Iterator[list[Example]]:
        """As `examples`, a few at a time, and reporting the progress."""
        for start in range(0, len(samples), _BATCH):
            report(start / len(samples))
            if batch := self.examples(samples[start : start + _BATCH], lambda: None):
                yield batch

    @torch.no_grad()
    def embed(self, examples: Sequence[Example]) -> Array:
        self.network.eval()
        size = batch_size(examples[0].input.shape, self._device) if examples else 1
        batches = [examples[start : start + size] for start in range(0, len(examples), size)]
        embeddings = [weights.to_array(self.network(self.stack(batch))) for batch in batches]
        return np.concatenate(embeddings) if embeddings else np.empty((0, 0), np.float32)

    def stack(self, examples: Sequence[Example]) -> torch.Tensor:
        return torch.from_numpy(np.stack([example.input for example in examples])).to(self._device)

    def _prepare(self, sample: Sample) -> Example | None:
        try:
            return Example(sample.key, sample.label, self.encoder.prepare(sample.source))
        except BadInput as error:
            log.warning("%s; skipped", error)
            return None
