"""The `statistics` learner. docs/methods.md gives its mathematics."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_service.data.samples import Sample, Source
from edge_service.hardware import Host
from edge_service.learners.classes import predicting, scoring
from edge_service.learners.classes.embedder import Embedder
from edge_service.learners.classes.examples import Example, as_state, from_state, renamed, rows_by_class, union
from edge_service.learners.seam import Model, Start, State, Trained, Turn
from edge_service.learners.statistics.gaussian import Gaussian
from edge_service.learners.statistics.totals import Totals
from shared import limits
from shared.errors import BadInput
from shared.job.learners import StatisticsSettings
from shared.model.prototypes import PrototypeSet, Spread, merge
from shared.model.scores import Tally
from shared.model.tensors import Array

log = logging.getLogger(__name__)

_LARGEST_FEATURE = 1e30  # a class's mean travels as float32, and an update that overflows it could never be sent


class StatisticsLearner:
    """Here an example's input is its embedding: the encoder never changes, so the edge keeps no sample itself."""

    Settings = StatisticsSettings
    cumulative = True

    def __init__(self, settings: StatisticsSettings, host: Host) -> None:
        self._settings = settings
        self._embedder = Embedder(settings.encoder, host, frozen=True)
        self._last: Gaussian | None = None
        self._attempted: dict[str, Array] = {}
        self.frozen_sha256 = self._embedder.frozen_sha256
        windows = self._embedder.windows
        blank = np.zeros((len(windows.columns), windows.window)) if windows else np.zeros((32, 32, 3), np.uint8)
        self._width = self._embedder.embed([Example("", "", self.prepare(blank))]).shape[1]
        if self._width > limits.FEATURE_WIDTH:
            raise BadInput(f"the encoder gives {self._width} features, past the limit of {limits.FEATURE_WIDTH}")

    def prepare(self, source: Source) -> Array:
        return self._embedder.encoder.prepare(source)

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        if start:
            raise BadInput("a statistics job is made of its own edges' totals alone: leave out start_from")
        return self._totals(State()).scatter().tensors()

    def train(self, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
        seen = set(state.tensors["seen"].tolist()) if state.tensors else set()
        moved_from = {sample.key: sample.was for sample in task if sample.was and _short(sample.key) in seen}
        news = [sample for sample in task if sample.key in moved_from or _short(sample.key) not in seen]
        # A task is counted whole, so a late edge cannot do less. It goes on from where it was cut off.
        held = from_state(state, "waiting")
        arrived = union(held, self._embedded(news, turn, self._attempted))
        moved_from = {key: was for key, was in moved_from.items() if key not in {example.key for example in held}}
        self._attempted.clear()
        leaving = [replace(example, label=moved_from[example.key]) for example in arrived if example.key in moved_from]
        changes = Counter(example.label for example in (*arrived, *leaving))
        # What is filed under a retired class is unlearnt: a faulty sample would spoil the covariance from any class.
        # In a standing job, a new sample's class has been retired since its task was cut, which may yet be undone.
        filed = {sample.key for sample in task if sample.was or turn.last_round}
        dropped = {example.key for example in arrived if example.key in filed and not turn.names(example.label)}
        arrived = [example for example in arrived if example.key not in dropped]
        ready = [e for e in arrived if e.key in moved_from or changes[e.label] >= self._settings.min_samples]
        waiting = [e for e in arrived if e.key not in moved_from and changes[e.label] < self._settings.min_samples]
        for label in rows_by_class(waiting):
            log.warning("an edge holds back its new samples of %r, as they are fewer than learner.min_samples", label)

        totals = self._totals(state)
        totals.remove(_stacked(leaving))
        totals.add(_stacked(ready))
        seen = (seen | {_short(example.key) for example in arrived}) - set(map(_short, dropped))
        memory = [example for example in union(from_state(state), ready) if example.key not in dropped]
        latest = [
            memory[row] for rows in rows_by_class(memory).values() for row in rows[-self._settings.memory_per_class :]
        ]
        parts = (totals.as_state(), as_state(latest), as_state(waiting, "waiting"))
        tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
        notes = {name: note for part in parts for name, note in part.notes.items()}
        scatter = totals.scatter()
        return Trained(
            tensors=scatter.tensors(),
            state=State(
                tensors | {"seen": np.array(sorted(seen), np.int64)},
                notes | {"task_classes": sorted({sample.label for sample in task})},
            ),
            samples=scatter.samples,
            new_prototypes=totals.prototypes(self._settings.min_samples),
        )

    def prototypes(self, pending: Model, state: State, turn: Turn) -> PrototypeSet:
        """The cloud has the means already. What is new is how far from them this site's samples lie."""
        own = merge([self._totals(state).prototypes(self._settings.min_samples)], turn.names)
        memory = _stacked(renamed(from_state(state), turn.names))
        unseen = _stacked(renamed(self._embedded(turn.unseen, turn, {}), turn.names))
        reports = {}
        for label in own.keys() & pending.classifier.keys():
            gaussian, parts = self._gaussian(pending), []
            if label in unseen:
                parts.append(gaussian.distances(label, unseen[label]))
            # A window that is left out still has its neighbours in the totals, so it is the last resort.
            if label in memory and pending.classifier[label].samples > 1 and not (parts and self._embedder.windows):
                parts.append(gaussian.left_out_distances(label, memory[label]))
            reports[label] = replace(own[label], spread=Spread.of(np.concatenate(parts)) if parts else None)
        return reports

    def score(self, sealed: Model, state: State, held_out: Sequence[Sample], turn: Turn) -> list[Tally]:
        return scoring.score({"": self._gaussian(sealed).nearest}, self._embedder, state, held_out, turn)

    def recalls(self, sealed: Model, state: State, held_out: Sequence[Sample], turn: Turn) -> list[Tally]:
        unseen = self._embedded(held_out, turn, {})
        return scoring.recalls(self._gaussian(sealed).nearest, unseen, from_state(state), turn.names)

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        predicting.require_ready(sealed)
        return predicting.classify(inputs, self._embedder, self._gaussian(sealed).nearest)

    def _totals(self, state: State) -> Totals:
        return Totals(state, self._width, one_unit=not self._embedder.windows)

    def _gaussian(self, model: Model) -> Gaussian:
        if self._last is None or self._last.model is not model:
            self._last = Gaussian(model, self._settings.shrinkage_strength)
        return self._last

    def _embedded(self, samples: Sequence[Sample], turn: Turn, done: dict[str, Array]) -> list[Example]:
        """One at a time: its neighbours in a batch would sway a sample's last digits, and it must leave as it came."""
        embedded = []
        for batch in self._embedder.batches(samples, turn.report):
            for example in batch:
                if example.key not in done:
                    features = np.nan_to_num(self._embedder.embed([example])[0])
                    done[example.key] = features.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
                embedded.append(replace(example, input=done[example.key]))
        return embedded


def _stacked(examples: Sequence[Example]) -> dict[str, Array]:
    return {label: np.stack([examples[row].input for row in rows]) for label, rows in rows_by_class(examples).items()}


def _short(key: str) -> int:
    """Eight bytes stand for a sample that has been counted, so that one which is dealt again counts once."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], signed=True)
