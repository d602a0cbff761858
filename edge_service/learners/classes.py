"""What the learners of classes share: embedding samples, naming the nearest class, and counting hits."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from edge_service.encoders.seam import Encoder
from edge_service.hardware import Host
from edge_service.inputs.base import Sample
from edge_service.inputs.kinds import Part
from edge_service.inputs.registry import encoder_kind
from edge_service.learners import weights
from edge_service.learners.seam import Model, State, Turn
from protofed import limits
from protofed.errors import BadInput, WrongState
from protofed.job import settings
from protofed.job.encoders import EncoderChoice
from protofed.job.policies import ClassNames
from protofed.model.prototypes import PrototypeSet
from protofed.model.scores import WITH_MEMORY, Tally
from protofed.model.tensors import Array

log = logging.getLogger(__name__)

_BATCH = 64
_GPU_BATCH = 512
_BATCH_PIXELS = 512 * 64**2  # conv4's first map of so many takes 0.5 GB at its default width
_CACHED_SAMPLES = 8192
_MISTAKE_BYTES = 128 * 1024  # of names, as the report of scores must fit in one message


@dataclass(frozen=True, eq=False)
class Example:
    """A sample as the encoder has prepared it."""

    key: str
    label: str
    input: Array


_Labelled = TypeVar("_Labelled", Example, Sample)


def union(*groups: Iterable[_Labelled]) -> list[_Labelled]:
    """Each example once: a remembered sample may come again in a task."""
    return list({example.key: example for group in groups for example in group}.values())


def renamed(examples: Iterable[Example], names: ClassNames) -> list[Example]:
    """The examples under the federation's class names, and without the retired classes."""
    return [replace(example, label=label) for example in examples if (label := names(example.label))]


def rows_by_class(examples: Sequence[_Labelled]) -> dict[str, NDArray[np.intp]]:
    rows: dict[str, list[int]] = {}
    for row, example in enumerate(examples):
        rows.setdefault(example.label, []).append(row)
    return {label: np.array(rows[label]) for label in sorted(rows)}


def by_label(examples: Sequence[Example], embeddings: Array) -> dict[str, Array]:
    return {label: embeddings[rows] for label, rows in rows_by_class(examples).items()}


def as_state(examples: Sequence[Example], name: str = "memory") -> State:
    tensors = {name: np.stack([example.input for example in examples])} if examples else {}
    return State(tensors, {name: [[example.key, example.label] for example in examples]})


def from_state(state: State, name: str = "memory") -> list[Example]:
    pairs = zip(state.notes.get(name, []), state.tensors.get(name, []), strict=True)
    return [Example(key, label, prepared) for (key, label), prepared in pairs]


def batch_size(shape: Sequence[int], device: torch.device) -> int:
    """How many inputs of this shape to embed at once. Memory grows with their last two axes: an image's pixels."""
    most = _GPU_BATCH if device.type == "cuda" else _BATCH
    return max(min(most, _BATCH_PIXELS // max(math.prod(shape[-2:]), 1)), 1)


class Embedder:
    """Takes samples to embeddings, through the job's encoder."""

    def __init__(self, choice: EncoderChoice, host: Host, *, frozen: bool = False) -> None:
        self.encoder: Encoder = settings.build_plugin("encoder", choice, host)
        self.network = self.encoder.build().to(host.device)
        self.kind = encoder_kind(choice)
        if frozen:
            self.network.requires_grad_(False)
        own = getattr(self.encoder, "frozen_sha256", "")
        self.frozen_sha256 = weights.fingerprint(self.network, *filter(None, [own]))
        self._device = host.device
        self._prepare_once = lru_cache(_CACHED_SAMPLES)(self._prepare)

    def examples(self, samples: Sequence[Sample], tick: Callable[[], None]) -> list[Example]:
        """The samples, prepared. One that cannot be read is skipped, with a warning."""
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

    def embed_parts(self, parts: Iterable[Part]) -> Iterator[tuple[list[Part], Array]]:
        """A file's samples with their embeddings, a batch at a time, as a long recording's would not fit in memory."""
        remaining = iter(parts)
        for first in remaining:
            prepared = self.encoder.prepare(first.source)
            rest = list(islice(remaining, batch_size(prepared.shape, self._device) - 1))
            inputs = [prepared, *(self.encoder.prepare(part.source) for part in rest)]
            yield [first, *rest], self.embed([Example("", "", one) for one in inputs])

    def stack(self, examples: Sequence[Example]) -> torch.Tensor:
        return torch.from_numpy(np.stack([example.input for example in examples])).to(self._device)

    def _prepare(self, sample: Sample) -> Example | None:
        try:
            return Example(sample.key, sample.label, self.encoder.prepare(sample.source))
        except BadInput as error:
            log.warning("%s; skipped", error)
            return None


class Nearest:
    """A classifier that names the nearest class, and says whether even that one is too far away."""

    def __init__(self, classes: PrototypeSet, scale: float, whitening: Array | None = None) -> None:
        """Probabilities are softmax(-scale * squared distance). With `whitening`, distances are Mahalanobis's."""
        self.labels = sorted(classes)
        self._scale = scale
        self._whitening = whitening
        self._radii = np.array([classes[label].radius for label in self.labels])
        centres = np.array([classes[label].vector for label in self.labels], np.float64)
        # Sensors' readings lie far from zero, and their squares would drown the differences.
        self._origin = centres.mean(axis=0) if self.labels else 0.0
        self._centres = self._place(centres) if self.labels else centres

    def distances(self, embeddings: Array) -> Array:
        """From each embedding to each class, as float[embedding, class]."""
        points = self._place(embeddings)
        squares = (points**2).sum(axis=1)[:, None] - 2 * points @ self._centres.T + (self._centres**2).sum(axis=1)
        distances: Array = np.sqrt(np.maximum(squares, 0))
        return distances

    def names(self, embeddings: Array) -> list[str | None]:
        if not self.labels:
            return [None] * len(embeddings)
        return [self.labels[best] for best in self.distances(embeddings).argmin(axis=1)]

    def probabilities(self, distances: Array) -> Array:
        logits = -self._scale * distances**2
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities: Array = odds / odds.sum(axis=1, keepdims=True)
        return probabilities

    def novelties(self, distances: Array) -> Array:
        """Each distance to the nearest class, over that class's threshold. NaN where the class has none."""
        radii = self._radii[distances.argmin(axis=1)]
        novelties: Array = distances.min(axis=1) / np.where(radii, radii, np.nan)
        return novelties

    def _place(self, embeddings: Array) -> Array:
        points: Array = embeddings.astype(np.float64) - self._origin
        return points if self._whitening is None else points @ self._whitening.T


def require_ready(model: Model) -> None:
    if not model.classifier:
        raise WrongState("the model is not ready: no class has had enough samples for a prototype")


def score(
    classifiers: Mapping[str, Nearest], embedder: Embedder, state: State, held_out: Sequence[Sample], turn: Turn
) -> list[Tally]:
    """Count each classifier's right answers on the held-out samples. Its metrics' names begin with its key.

    Answers are renamed as labels are, since a version may be older than a mapping of classes.
    """
    labels: list[str] = []
    answers: dict[str, list[str | None]] = {prefix: [] for prefix in classifiers}
    for batch in embedder.batches(held_out, turn.report):
        if examples := renamed(batch, turn.names):
            labels += [example.label for example in examples]
            embeddings = embedder.embed(examples)
            for prefix, classifier in classifiers.items():
                answers[prefix] += [name and turn.names(name) for name in classifier.names(embeddings)]
    new_classes = list(filter(None, map(turn.names, state.notes.get("task_classes", []))))
    return [tally for prefix in answers for tally in accuracy_tallies(labels, answers[prefix], new_classes, prefix)]


def recalls(
    nearest: Nearest,
    unseen: Sequence[Example],
    memory: Sequence[Example],
    names: ClassNames,
    left_out_names: Callable[[str, Array], Sequence[str | None]] | None = None,
) -> list[Tally]:
    """The gate's counts, of examples whose inputs are embeddings. A class too small to hold any out has its memory.

    `left_out_names` names a class's remembered embeddings as if each had not been taught. The counts go by this site's
    own class names, which stay the same when the job's rules change.
    """
    right = {}
    for examples, naming in ((memory, left_out_names), (unseen, None)):
        for label, rows in rows_by_class(examples).items():
            embeddings = np.stack([examples[row].input for row in rows])
            answers = naming(label, embeddings) if naming else nearest.names(embeddings)
            for row, answer in zip(rows, answers, strict=True):
                right[examples[row].key] = bool(answer and names(answer) == names(label))
    tallies = []
    for metric, examples in (("accuracy", unseen), (WITH_MEMORY, union(unseen, memory))):
        counted = [example for example in examples if names(example.label)]
        hits = Counter(example.label for example in counted if right[example.key])
        totals = Counter(example.label for example in counted)
        tallies += [Tally(metric, hits[label], total, label) for label, total in sorted(totals.items())]
    return tallies


def accuracy_tallies(
    labels: Sequence[str], answers: Sequence[str | None], new_classes: Collection[str], prefix: str = ""
) -> list[Tally]:
    """Right answers by class, as `accuracy` and again as `old_accuracy` or `new_accuracy`, with the mistakes."""
    hits = Counter(label for label, answer in zip(labels, answers, strict=True) if label == answer)
    mistakes = {} if prefix else _commonest_mistakes(labels, answers)  # only the served classifier's
    tallies = []
    for label, total in sorted(Counter(labels).items()):
        tallies += [
            Tally(f"{prefix}accuracy", hits[label], total, label, mistakes.get(label, {})),
            Tally(f"{prefix}{'new' if label in new_classes else 'old'}_accuracy", hits[label], total, label),
        ]
    return tallies


def _commonest_mistakes(labels: Sequence[str], answers: Sequence[str | None]) -> dict[str, dict[str, int]]:
    """For each true class, how often it was taken for each other one."""
    pairs = Counter(
        (label, answer) for label, answer in zip(labels, answers, strict=True) if answer and answer != label
    )
    mistakes: dict[str, dict[str, int]] = {}
    room = _MISTAKE_BYTES
    for (label, answer), count in pairs.most_common(limits.MISTAKES):
        if (room := room - len(answer.encode())) >= 0:
            mistakes.setdefault(label, {})[answer] = count
    return mistakes
