"""Our recipe, in which the federation's prototypes anchor the loss. docs/methods.md gives its reasons."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edge_service.encoders.seam import Augmenting
from edge_service.learners.classes.embedder import Embedder
from edge_service.learners.classes.examples import Example, rows_by_class
from edge_service.learners.prototypes.geometry import herd
from edge_service.learners.seam import Turn
from shared.job.learners import PrototypeSettings
from shared.model.prototypes import PrototypeSet

_ANCHOR_SAMPLES = 10  # an anchor counts as this many
_COOLING = 0.25  # the last part of a job, over which the learning rate falls towards 0


def anchored_distances(embeddings: Tensor, targets: Tensor, anchors: Tensor) -> Tensor:
    """float[sample, class]: the squared distance to the mean of the class's anchor and its other samples."""
    members = (targets[:, None] == torch.arange(len(anchors), device=targets.device)).to(embeddings.dtype)
    sums, counts = members.T @ embeddings + _ANCHOR_SAMPLES * anchors, members.sum(dim=0) + _ANCHOR_SAMPLES
    means = sums / counts[:, None]
    squares = embeddings.square().sum(dim=1, keepdim=True) - 2 * embeddings @ means.T + means.square().sum(dim=1)
    # Leaving a sample out of a mean of n puts it n / (n - 1) times as far away.
    return squares * (counts / (counts - members)).square()


class Anchored:
    choose = staticmethod(herd)

    def __init__(self, settings: PrototypeSettings, embedder: Embedder) -> None:
        self._settings = settings
        self._embedder = embedder

    def slowing(self, turn: Turn) -> float:
        """What to multiply the learning rate by. A standing job has no last round, and must keep learning."""
        if not turn.last_round:
            return 1.0
        return min((turn.last_round - turn.round + 1) / (_COOLING * turn.last_round), 1.0)

    def lesson(
        self, examples: Sequence[Example], federation: PrototypeSet, random: np.random.Generator
    ) -> Callable[[], Tensor | None]:
        """Each call draws an episode and gives its loss, or None if it could teach nothing."""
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
