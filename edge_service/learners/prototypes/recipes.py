"""The mathematics of the `prototypes` learner, and its two recipes. Equation numbers are those of FCIL-COFPO."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from edge_service.encoders.seam import Augmenting
from edge_service.learners.classes import Embedder, Example, rows_by_class
from edge_service.learners.seam import Turn
from protofed.job.learners import PrototypeSettings
from protofed.model.prototypes import Prototype, PrototypeSet, Spread
from protofed.model.tensors import Array

_ANCHOR_SAMPLES = 10  # an anchor counts as this many
_DECAY = 0.25  # the last part of a job, over which the learning rate falls towards 0

Rows = NDArray[np.intp]
EpisodeLoss = Callable[[], Tensor | None]
"""Each call draws an episode and gives its loss, or None if there is nothing to learn from it."""


def nearest_to_mean(embeddings: Array, count: int) -> Rows:
    """Equation 4: the most typical samples of a class."""
    return np.argsort(np.linalg.norm(embeddings - embeddings.mean(axis=0), axis=1), kind="stable")[:count]


def herd(embeddings: Array, count: int) -> Rows:
    """iCaRL's herding: each next sample is the one that brings the chosen ones' mean nearest to the class's."""
    offsets = embeddings - embeddings.mean(axis=0)
    chosen: list[int] = []
    for _ in range(min(count, len(offsets))):
        errors = np.linalg.norm(offsets + offsets[chosen].sum(axis=0), axis=1)
        errors[chosen] = np.inf
        chosen.append(int(errors.argmin()))
    return np.array(chosen)


def select_memory(
    examples: Sequence[Example], embeddings: Array, per_class: int, rule: Callable[[Array, int], Rows] = nearest_to_mean
) -> list[Example]:
    """The replay memory: up to `per_class` examples of each class, which `rule` picks by their embeddings."""
    classes = rows_by_class(examples).values()
    return [examples[row] for rows in classes for row in rows[rule(embeddings[rows], per_class)]]


def class_means(examples: Sequence[Example], embeddings: Array, min_samples: int) -> PrototypeSet:
    """Equations 7 and 8. A class below `min_samples` gets none: the mean of one sample is that sample's embedding."""
    return {
        label: Prototype(embeddings[rows].mean(axis=0), len(rows))
        for label, rows in rows_by_class(examples).items()
        if len(rows) >= min_samples
    }


def with_spreads(memory: Mapping[str, Array], unseen: Mapping[str, Spread], prototypes: PrototypeSet) -> PrototypeSet:
    """The prototypes with their spreads. `memory` has each class's embeddings.

    The network has trained on the memory, so only unseen samples can set a scale. A class that has none takes the
    spread of its memory, leaving each sample out in turn, but never less than the other classes have.
    """
    measured = dict(unseen)
    if not measured:
        return prototypes
    usual = Spread.pooled([measured[label] for label in sorted(measured)])
    for label, prototype in prototypes.items():
        if label not in measured and (count := len(memory[label])) > 1:
            left_out = Spread.of(np.linalg.norm(memory[label] - prototype.vector, axis=1) * count / (count - 1))
            measured[label] = Spread(count, max(left_out.mean, usual.mean), max(left_out.variance, usual.variance))
    return {label: replace(prototype, spread=measured.get(label)) for label, prototype in prototypes.items()}


@dataclass(frozen=True)
class Episode:
    """One training step of a prototypical network: equations 5 and 6."""

    support: Sequence[Rows]
    """For each class, the samples whose mean is its prototype."""
    queries: Sequence[Rows]
    """For each class, the samples to classify."""

    @property
    def rows(self) -> Rows:
        """The batch to embed: all the support, then all the queries."""
        return np.concatenate([*self.support, *self.queries])

    @property
    def has_loss(self) -> bool:
        return len(self.support) > 1 and any(map(len, self.queries))

    @property
    def targets(self) -> Rows:
        """For each query, its class's place in the episode."""
        return np.repeat(np.arange(len(self.queries)), [len(rows) for rows in self.queries])

    def loss(self, embeddings: Tensor, scale: float) -> Tensor:
        """The queries' cross-entropy under softmax(-scale * squared distance to each prototype)."""
        *support, queries = embeddings.split([*map(len, self.support), sum(map(len, self.queries))])  # type: ignore[no-untyped-call]
        prototypes = torch.stack([members.mean(dim=0) for members in support])
        distances = (queries[:, None] - prototypes[None]).square().sum(dim=2)
        targets = torch.from_numpy(self.targets).to(embeddings.device, non_blocking=True)
        return functional.cross_entropy(-scale * distances, targets)


def draw_episode(classes: Sequence[Rows], ways: int | None, size: int, random: np.random.Generator) -> Episode:
    """About `size` samples, evenly from `ways` classes or from all, and none twice. A lone sample is support only."""
    chosen = [classes[index] for index in random.permutation(len(classes))[:ways]]
    drawn = [random.permutation(rows)[: max(round(size / len(chosen)), 2)] for rows in chosen]
    halves = [np.array_split(rows, 2) for rows in drawn]
    return Episode([support for support, _ in halves], [queries for _, queries in halves])


class Paper:
    """The recipe of FCIL-COFPO, as its paper has it."""

    memory_rule = staticmethod(nearest_to_mean)

    def __init__(self, settings: PrototypeSettings, embedder: Embedder) -> None:
        self._settings = settings
        self._embedder = embedder

    def rate_factor(self, turn: Turn) -> float:
        return 1.0

    def episode_loss(
        self, examples: Sequence[Example], federation: PrototypeSet, random: np.random.Generator
    ) -> EpisodeLoss:
        settings = self._settings
        inputs, classes = self._embedder.stack(examples), list(rows_by_class(examples).values())

        def loss() -> Tensor | None:
            episode = draw_episode(classes, settings.classes_per_episode, settings.episode_size, random)
            if not episode.has_loss:
                return None
            rows = torch.from_numpy(episode.rows).to(inputs.device, non_blocking=True)
            return episode.loss(self._embedder.network(inputs[rows]), settings.scale)

        return loss


def anchored_distances(embeddings: Tensor, targets: Tensor, anchors: Tensor) -> Tensor:
    """float[sample, class]: the squared distance to the mean of the class's anchor and its other samples."""
    members = (targets[:, None] == torch.arange(len(anchors), device=targets.device)).to(embeddings.dtype)
    sums, counts = members.T @ embeddings + _ANCHOR_SAMPLES * anchors, members.sum(dim=0) + _ANCHOR_SAMPLES
    means = sums / counts[:, None]
    squares = embeddings.square().sum(dim=1, keepdim=True) - 2 * embeddings @ means.T + means.square().sum(dim=1)
    # Leaving a sample out of a mean of n puts it n / (n - 1) times as far away.
    return squares * (counts / (counts - members)).square()


class Anchored:
    """The default recipe, in which the federation's prototypes anchor the loss. docs/methods.md gives its reasons."""

    memory_rule = staticmethod(herd)

    def __init__(self, settings: PrototypeSettings, embedder: Embedder) -> None:
        self._settings = settings
        self._embedder = embedder

    def rate_factor(self, turn: Turn) -> float:
        """What to multiply the learning rate by. A standing job has no last round, and must keep learning."""
        if not turn.last_round:
            return 1.0
        return min((turn.last_round - turn.round + 1) / (_DECAY * turn.last_round), 1.0)

    def episode_loss(
        self, examples: Sequence[Example], federation: PrototypeSet, random: np.random.Generator
    ) -> EpisodeLoss:
        settings, embedder = self._settings, self._embedder
        classes = rows_by_class(examples)
        if len(classes) < 2 or len(classes) == len(examples):  # batch norm would take one class's looks for the norm
            return lambda: None
        elsewhere = sorted(federation.keys() - classes.keys())
        place_of = {label: place for place, label in enumerate([*classes, *elsewhere])}
        places = np.array([place_of[example.label] for example in examples])
        vectors = [
            federation[label].vector
            if label in federation
            else embedder.embed([examples[row] for row in classes[label]]).mean(axis=0)
            for label in place_of
        ]
        # Halfway between drawing classes evenly, which learns the memory by heart, and drawing samples evenly.
        class_odds = np.sqrt(np.bincount(places))
        log_priors = np.log(np.pad(class_odds, (0, len(elsewhere)), "minimum"), dtype=np.float32)
        inputs = embedder.stack(examples)
        anchors, targets, priors = (
            torch.from_numpy(array).to(inputs.device) for array in (np.array(vectors), places, log_priors)
        )

        def loss() -> Tensor:
            chosen = random.permutation(len(classes))[: settings.classes_per_episode]
            odds = np.isin(places, chosen) / class_odds[places]
            drawn = random.choice(len(examples), min(settings.episode_size, len(examples)), p=odds / odds.sum())
            rows = torch.from_numpy(drawn).to(inputs.device, non_blocking=True)
            batch = inputs[rows]
            if isinstance(embedder.encoder, Augmenting):
                batch = embedder.encoder.augment(batch, settings.augment)
            distances = anchored_distances(embedder.network(batch), targets[rows], anchors)
            return functional.cross_entropy(priors - settings.scale * distances, targets[rows])

        return loss
