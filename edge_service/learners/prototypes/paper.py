"""The recipe of FCIL-COFPO, as its paper has it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from edge_service.learners.classes.embedder import Embedder
from edge_service.learners.classes.examples import Example, rows_by_class
from edge_service.learners.prototypes.episodes import draw_episode
from edge_service.learners.prototypes.geometry import nearest_to_mean
from edge_service.learners.seam import Turn
from shared.job.learners import PrototypeSettings
from shared.model.prototypes import PrototypeSet


class Paper:
    choose = staticmethod(nearest_to_mean)

    def __init__(self, settings: PrototypeSettings, embedder: Embedder) -> None:
        self._settings = settings
        self._embedder = embedder

    def slowing(self, turn: Turn) -> float:
        return 1.0

    def lesson(
        self, examples: Sequence[Example], federation: PrototypeSet, random: np.random.Generator
    ) -> Callable[[], Tensor | None]:
        """Each call draws an episode and gives its loss, or None if it could teach nothing."""
        settings = self._settings
        inputs, classes = self._embedder.stack(examples), list(rows_by_class(examples).values())

        def loss() -> Tensor | None:
            episode = draw_episode(classes, settings.classes_per_episode, settings.episode_size, random)
            if not episode.teaches:
                return None
            rows = torch.from_numpy(episode.rows).to(inputs.device, non_blocking=True)
            return episode.loss(self._embedder.network(inputs[rows]), settings.scale)

        return loss
