"""A learner that does no training, for real edges to load as a plug-in."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.speed.flower_app.weights import initial, touched
from edge_service.hardware import Host
from edge_service.learners.seam import Model, Start, State, Trained, Turn
from protofed.job import settings
from protofed.model.prototypes import PrototypeSet
from protofed.model.scores import Tally
from protofed.model.tensors import Array


class Size(settings.Settings):
    megabytes: float


class Untrained:
    Settings = Size
    frozen_sha256 = ""

    def __init__(self, size: Size, host: Host) -> None:
        self._size = size

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        return {f"layer{number}": tensor for number, tensor in enumerate(initial(self._size.megabytes))}

    def train(self, base: Model, state: State, task: Sequence[Any], turn: Turn) -> Trained:
        return Trained({name: touched(tensor) for name, tensor in base.tensors.items()}, samples=1)

    def prototypes(self, pending: Model, state: State, turn: Turn) -> PrototypeSet:
        return {}

    def score(self, sealed: Model, state: State, held_out: Sequence[Any], turn: Turn) -> list[Tally]:
        return [Tally("accuracy", 0, 1)]

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        return [{"input": text} for text in inputs]
