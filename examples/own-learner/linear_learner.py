"""A small, complete learner: one matrix maps an image's pixels to an embedding, and the nearest prototype names it."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from edge_service.inputs.images import load_pixels
from edge_service.learners.seam import Array, Host, Model, Prototype, Sample, Source, Start, State, Tally, Trained, Turn
from protofed.errors import BadInput, WrongState
from protofed.job import settings

log = logging.getLogger(__name__)

Examples = dict[str, tuple[str, Array]]
"""Each sample's label and pixels, by the sample's key."""


class LinearSettings(settings.Settings):
    image_size: PositiveInt = 8
    width: PositiveInt = 16
    """Of the embedding."""
    steps: PositiveInt = 20
    learning_rate: PositiveFloat = 0.02
    memory_per_class: PositiveInt = 20
    min_samples: PositiveInt = 5
    """A class with fewer sends no prototype, as that would give its samples away."""


class LinearLearner:
    Settings = LinearSettings
    frozen_sha256 = ""  # it has no pretrained weights

    def __init__(self, settings: LinearSettings, host: Host) -> None:
        self._settings = settings  # a model this small needs no GPU, so host.device goes unused

    def prepare(self, source: Source) -> Array:
        """One image, in the form that the inbox and the memory keep."""
        return load_pixels(source, self._settings.image_size, channels=1).reshape(-1)

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        size = self._settings.image_size
        return start.tensors if start else {"weight": (torch.randn(size * size, self._settings.width) / size).numpy()}

    def train(self, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
        examples = _recall(state) | self._read(task)  # a corrected sample has the same key, and replaces the old one
        classes = _by_class(examples, turn)
        weight = torch.tensor(base.tensors["weight"], requires_grad=True)
        optimiser = torch.optim.Adam([weight], lr=self._settings.learning_rate)
        steps = turn.affordable(self._settings.steps) if len(classes) > 1 else 0
        for step in range(steps):
            turn.report(step / steps)
            optimiser.zero_grad()
            torch.autograd.backward(_loss([torch.from_numpy(inputs) @ weight for inputs in classes.values()]))
            optimiser.step()
        tensors, memory = {"weight": weight.detach().numpy()}, self._remember(examples)
        return Trained(tensors, memory, samples=len(examples), new_prototypes=self._class_means(tensors, classes))

    def prototypes(self, pending: Model, state: State, turn: Turn) -> dict[str, Prototype]:
        return self._class_means(pending.tensors, _by_class(_recall(state), turn))

    def score(self, sealed: Model, state: State, held_out: Sequence[Sample], turn: Turn) -> list[Tally]:
        tallies = []
        for name, inputs in _by_class(self._read(held_out), turn).items():
            answers = [turn.names(_nearest(sealed, row)[0]) for row in inputs] if sealed.classifier else []
            tallies.append(Tally("accuracy", hits=answers.count(name), total=len(inputs), label=name))
        return tallies

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        if not sealed.classifier:
            raise WrongState("the model is not ready: no class has had enough samples")
        results: list[dict[str, Any]] = []
        for file in inputs:
            try:
                label, confidence, distance = _nearest(sealed, _scaled(self.prepare(Path(file))))
                results.append({"label": label, "confidence": confidence, "unknown": False, "distance": distance})
            except BadInput as error:
                results.append({"unknown": True, "error": str(error)})
        return results

    def _class_means(self, tensors: Mapping[str, Array], classes: Mapping[str, Array]) -> dict[str, Prototype]:
        return {
            name: Prototype((inputs @ tensors["weight"]).mean(axis=0), len(inputs))
            for name, inputs in classes.items()
            if len(inputs) >= self._settings.min_samples
        }

    def _read(self, samples: Sequence[Sample]) -> Examples:
        """An inbox's samples arrive prepared, and a scenario's do not."""
        examples = {}
        for sample in samples:
            try:
                pixels = np.asarray(sample.source) if sample.prepared else self.prepare(sample.source)
                examples[sample.key] = (sample.label, pixels)
            except BadInput as error:
                log.warning("%s; skipped", error)
        return examples

    def _remember(self, examples: Examples) -> State:
        """Keep a few samples of each class. Keys are hashes, so the lowest ones are a fair choice."""
        pixels, labels, seen = {}, {}, Counter[str]()
        for key, (label, image) in sorted(examples.items()):
            seen[label] += 1
            if seen[label] <= self._settings.memory_per_class:
                pixels[key], labels[key] = image, label
        return State(tensors=pixels, notes=labels)


def _recall(state: State) -> Examples:
    return {key: (label, state.tensors[key]) for key, label in state.notes.items()}


def _scaled(pixels: Array) -> Array:
    return pixels.astype(np.float32) / 255


def _by_class(examples: Examples, turn: Turn) -> dict[str, Array]:
    """Each class's inputs, one in a row. The job's rules may have renamed or retired a class."""
    rows: dict[str, list[Array]] = {}
    for _, (label, pixels) in sorted(examples.items()):
        if name := turn.names(label):
            rows.setdefault(name, []).append(pixels)
    return {name: _scaled(np.stack(pixels)) for name, pixels in rows.items()}


def _loss(embeddings: Sequence[torch.Tensor]) -> torch.Tensor:
    """Low when each class's embeddings lie nearer to their own mean than to the other classes' means."""
    means = torch.stack([rows.mean(dim=0) for rows in embeddings])
    labels = torch.cat([torch.full([len(rows)], number) for number, rows in enumerate(embeddings)])
    distances = (torch.cat(list(embeddings))[:, None] - means).square().sum(dim=2)
    return torch.nn.functional.cross_entropy(-distances, labels)


def _nearest(model: Model, scaled: Array) -> tuple[str, float, float]:
    """The nearest class, its probability and its distance."""
    names = sorted(model.classifier)
    means = np.stack([model.classifier[name].vector for name in names])
    distances = np.linalg.norm(means - scaled @ model.tensors["weight"], axis=1)
    odds = np.exp(distances.min() ** 2 - distances**2)
    return names[distances.argmin()], float(1 / odds.sum()), float(distances.min())
