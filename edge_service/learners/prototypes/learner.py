"""The `prototypes` learner. docs/methods.md numbers the steps of a round."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_service.data.samples import Sample
from edge_service.encoders.seam import Encoder
from edge_service.hardware import Host
from edge_service.learners import weights
from edge_service.learners.prototypes.episodes import draw_episode
from edge_service.learners.prototypes.examples import Example, as_state, from_state, rows_by_class, union
from edge_service.learners.prototypes.geometry import class_means, nearest, select_memory
from edge_service.learners.prototypes.scoring import accuracy_tallies
from edge_service.learners.proximal import Proximal
from edge_service.learners.seam import Model, Start, State, Trained, Turn, require_same
from shared.errors import BadInput, ProtofedError
from shared.job import plugins
from shared.job.learners import PrototypeSettings
from shared.model.prototypes import PrototypeSet
from shared.model.scores import Tally
from shared.model.tensors import Array

log = logging.getLogger(__name__)

_BATCH = 64
_CACHED_SAMPLES = 8192


class PrototypeLearner:
    Settings = PrototypeSettings

    def __init__(self, settings: PrototypeSettings, host: Host) -> None:
        self._settings = settings
        self._device = host.device
        self._encoder: Encoder = plugins.build("encoder", settings.encoder, host)
        self._network = self._encoder.build().to(host.device)
        self._prepare_once = lru_cache(_CACHED_SAMPLES)(self._prepare)
        self.frozen_sha256 = weights.fingerprint(self._network)

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        if start is None:
            return weights.export_weights(self._encoder.build())
        require_same(self._settings, PrototypeSettings.check(start.settings), "encoder")
        return start.tensors

    def train(self, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
        weights.load_weights(self._network, base.tensors)
        new = self._examples(task, turn)
        candidates = union(from_state(state), new)
        memory = select_memory(candidates, self._embed(candidates), self._settings.memory_per_class)

        known = union(memory, new)
        old_prototypes = self._class_means(known) if base.number else {}  # version 0 is untrained
        lesson = known if self._settings.replay else new
        optimiser = self._optimiser(state, turn.round)
        losses = self._fit(lesson, optimiser, turn)
        new_prototypes = self._class_means(known)

        for label in sorted({example.label for example in new}.difference(new_prototypes)):
            log.warning(
                "an edge has fewer than %d samples of %r (learner.min_samples), so it does not teach that class: "
                "add samples, or deal them to fewer edges",
                self._settings.min_samples,
                label,
            )
        if not losses:
            log.warning("an edge took no training step, as that needs two classes and two samples of one")
        remembered = as_state(memory)
        return Trained(
            tensors=weights.export_weights(self._network),
            state=State(
                {**remembered.tensors, **weights.export_moments(optimiser)},
                {**remembered.notes, "task_classes": list(rows_by_class(new))},
            ),
            samples=len(lesson),
            old_prototypes=old_prototypes,
            new_prototypes=new_prototypes,
            metrics={"loss": float(torch.stack(losses).mean())} if losses else {},
        )

    def prototypes(self, pending: Model, state: State, turn: Turn) -> PrototypeSet:
        weights.load_weights(self._network, pending.tensors)
        return self._class_means(from_state(state))

    def score(self, sealed: Model, state: State, held_out: Sequence[Sample], turn: Turn) -> list[Tally]:
        weights.load_weights(self._network, sealed.tensors)
        memory = from_state(state)
        classifiers = {"": sealed.classifier, "local_": class_means(memory, self._embed(memory), min_samples=1)}
        labels: list[str] = []
        answers: dict[str, list[str | None]] = {prefix: [] for prefix in classifiers}
        for start in range(0, len(held_out), _BATCH):
            turn.report(start / len(held_out))
            batch = [example for example in map(self._prepare_once, held_out[start : start + _BATCH]) if example]
            labels += [example.label for example in batch]
            embeddings = self._embed(batch)
            for prefix, classifier in classifiers.items():
                answers[prefix] += [label for label, _ in nearest(embeddings, classifier, self._settings.scale)]
        new_classes = state.notes.get("task_classes", [])
        return [tally for prefix in answers for tally in accuracy_tallies(labels, answers[prefix], new_classes, prefix)]

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        if not sealed.classifier:
            raise ProtofedError("the model is not ready: no class has had enough samples for a prototype")
        weights.load_weights(self._network, sealed.tensors)
        results = []
        for name in inputs:  # one at a time, so that no answer depends on what else was asked
            try:
                embedding = self._embed([Example(name, "", self._encoder.prepare(Path(name)))])
            except BadInput as error:
                results.append({"input": name, "label": None, "confidence": 0.0, "unknown": True, "error": str(error)})
            else:
                ((label, confidence),) = nearest(embedding, sealed.classifier, self._settings.scale)
                results.append({"input": name, "label": label, "confidence": confidence, "unknown": False})
        return results

    def _optimiser(self, state: State, round_number: int) -> torch.optim.Optimizer:
        halvings = sum(round_number > after for after in self._settings.halve_rate_after)
        parameters = weights.trainable(self._network).values()
        optimiser = torch.optim.Adam(parameters, lr=self._settings.learning_rate / 2**halvings)
        weights.load_moments(optimiser, state.tensors)
        return optimiser

    def _fit(self, examples: Sequence[Example], optimiser: torch.optim.Optimizer, turn: Turn) -> list[torch.Tensor]:
        """Run the round's episodes, and return their losses."""
        settings, losses = self._settings, []
        if not examples:
            return []
        inputs, classes = self._stack(examples), list(rows_by_class(examples).values())
        proximal = Proximal(self._network, settings.proximal)
        self._network.train()
        for number in range(settings.episodes):
            turn.report(number / settings.episodes)
            episode = draw_episode(classes, settings.classes_per_episode, settings.episode_size, turn.random)
            if episode.teaches:
                loss = episode.loss(self._network(inputs[episode.rows]), settings.scale)
                optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                proximal.add_gradient()
                optimiser.step()
                losses.append(loss.detach())
        return losses

    def _class_means(self, examples: Sequence[Example]) -> PrototypeSet:
        return class_means(examples, self._embed(examples), self._settings.min_samples)

    @torch.no_grad()
    def _embed(self, examples: Sequence[Example]) -> Array:
        self._network.eval()
        batches = [examples[start : start + _BATCH] for start in range(0, len(examples), _BATCH)]
        embeddings = [weights.to_array(self._network(self._stack(batch))) for batch in batches]
        return np.concatenate(embeddings) if embeddings else np.empty((0, 0), np.float32)

    def _stack(self, examples: Sequence[Example]) -> torch.Tensor:
        return torch.from_numpy(np.stack([example.input for example in examples])).to(self._device)

    def _examples(self, samples: Sequence[Sample], turn: Turn) -> list[Example]:
        examples = []
        for sample in samples:
            turn.report(0.0)
            if example := self._prepare_once(sample):
                examples.append(example)
        return examples

    def _prepare(self, sample: Sample) -> Example | None:
        try:
            return Example(sample.key, sample.label, self._encoder.prepare(sample.source))
        except BadInput as error:
            log.warning("%s; skipped", error)
            return None
