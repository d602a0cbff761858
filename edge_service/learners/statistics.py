"""The `statistics` learner: a frozen encoder and running totals, which the cloud pools into one Gaussian classifier.

docs/methods.md gives its mathematics.
"""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from edge_service.hardware import Host
from edge_service.inputs.base import Sample, Source
from edge_service.learners import classes
from edge_service.learners.answers import classify
from edge_service.learners.classes import (
    Embedder,
    Example,
    Nearest,
    as_state,
    from_state,
    renamed,
    rows_by_class,
    union,
)
from edge_service.learners.embeddings import Embeddings
from edge_service.learners.seam import Model, Start, State, Trained, Turn
from protofed import limits
from protofed.errors import BadInput
from protofed.job.learners import StatisticsSettings
from protofed.job.policies import ClassNames
from protofed.model.prototypes import Prototype, PrototypeSet, Spread, merge
from protofed.model.scores import Tally
from protofed.model.tensors import Array, Scatter

log = logging.getLogger(__name__)

_DIGIT_BITS = 20
_LOWEST_PLACE = -5  # 2**-100: anything smaller counts as 0
_ROWS_AT_ONCE = 2**14  # so many products of two digits still add up exactly in a float64
_EMBEDDING_BITS = 22
_LEAST_REMAINDER = 1e-3  # keeps a leave-one-out distance finite
_LARGEST_FEATURE = 1e30  # a class's mean travels as float32, and an update that overflows it could never be sent


@dataclass(frozen=True, eq=False)
class Exact:
    """An array of fixed-point numbers of any size: the sum of `digits[place] * 2 ** (20 * place)`.

    Python's own integers would do, but a matrix of millions of them takes minutes where these take a second.
    """

    shape: tuple[int, ...]
    digits: Mapping[int, Array]

    @classmethod
    def of(cls, values: Array) -> "Exact":
        rest, digits = values.astype(np.float64), {}
        highest = math.frexp(np.abs(rest).max(initial=0))[1] // _DIGIT_BITS
        for place in range(highest, _LOWEST_PLACE - 1, -1):
            if (digit := np.rint(np.ldexp(rest, -_DIGIT_BITS * place))).any():
                digits[place] = digit.astype(np.int64)
                rest -= np.ldexp(digit, _DIGIT_BITS * place)
        return cls.carried(values.shape, digits)

    @classmethod
    def carried(cls, shape: tuple[int, ...], sums: Mapping[int, Array]) -> "Exact":
        """With every digit from -2**19 to 2**19 - 1, which gives each number one spelling."""
        digits, place, carry = {}, min(sums, default=0), np.zeros(shape, np.int64)
        while place <= max(sums, default=-1) or carry.any():
            total = carry + sums.get(place, 0)
            carry = (total + 2 ** (_DIGIT_BITS - 1)) >> _DIGIT_BITS
            if (digit := total - (carry << _DIGIT_BITS)).any():
                digits[place] = digit
            place += 1
        return cls(shape, digits)

    def plus(self, other: "Exact", sign: int = 1) -> "Exact":
        sums = dict(self.digits)
        for place, digit in other.digits.items():
            sums[place] = sums.get(place, 0) + sign * digit
        return Exact.carried(self.shape, sums)

    def times(self, counts: Array) -> "Exact":
        """Each row times its count."""
        return Exact.carried(self.shape, {place: digit * counts[:, None] for place, digit in self.digits.items()})

    def grouped(self, rows: Array, count: int) -> "Exact":
        """`count` rows, each the sum of those that `rows` sends there. A row that is sent to -1 is left out."""
        sums = {place: np.zeros((count + 1, self.shape[1]), np.int64) for place in self.digits}
        for place, digit in self.digits.items():
            np.add.at(sums[place], rows, digit)
        return Exact.carried((count, self.shape[1]), {place: total[:count] for place, total in sums.items()})

    def products(self, other: "Exact") -> "Exact":
        """The lower triangle of selfᵀ other."""
        lower = np.tri(self.shape[1], dtype=bool)
        sums: dict[int, Array] = {}
        for start in range(0, self.shape[0], _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            for place, left in self.digits.items():
                for other_place, right in other.digits.items():
                    product = (left[rows].T.astype(np.float64) @ right[rows].astype(np.float64))[lower]
                    sums[place + other_place] = sums.get(place + other_place, 0) + product.astype(np.int64)
            sums = dict(Exact.carried((int(lower.sum()),), sums).digits)
        return Exact((int(lower.sum()),), sums)

    @property
    def values(self) -> Array:
        total = np.zeros(self.shape)
        for place in sorted(self.digits):
            total += np.ldexp(self.digits[place].astype(np.float64), _DIGIT_BITS * place)
        return total

    def tensors(self, name: str) -> dict[str, Array]:
        return {f"{name}/{place}": digit.astype(np.int32) for place, digit in self.digits.items()}

    @classmethod
    def stored(cls, shape: tuple[int, ...], tensors: Mapping[str, Array], name: str) -> "Exact":
        own = (key for key in tensors if key.startswith(f"{name}/"))
        return cls(shape, {int(key.partition("/")[2]): tensors[key].astype(np.int64) for key in own})


class Totals:
    """An edge's running totals: a count and a sum for each class, and one sum of squares.

    The sums are integers, so nothing is rounded. Taking samples out restores the earlier bits, however large they were,
    and the order in which samples came does not matter.
    """

    def __init__(self, state: State, width: int, *, one_unit: bool = False) -> None:
        """Those that `as_state` stored, or empty ones. `one_unit` says that a sample's values share a scale."""
        self._one_unit = one_unit
        self._counts: dict[str, int] = dict(state.notes.get("counts", {}))
        self._sums = Exact.stored((len(self._counts), width), state.tensors, "sums")
        self._squares = Exact.stored((width * (width + 1) // 2,), state.tensors, "squares")
        if "means" in state.tensors:  # the edge's format 1 has the means and the scatter about them, as floats
            means = Exact.of(state.tensors["means"].reshape(self._sums.shape))
            self._sums = means.times(self._sizes)
            self._squares = Exact.of(state.tensors["scatter"]).plus(self._sums.products(means))

    def add(self, classes: Mapping[str, Array]) -> None:
        self._change(classes, 1)

    def remove(self, classes: Mapping[str, Array]) -> None:
        self._change(classes, -1)

    def _change(self, classes: Mapping[str, Array], sign: int) -> None:
        if not classes:
            return
        samples = Exact.of(self._rounded(np.concatenate(list(classes.values()))))
        counts = self._counts | {name: self._counts.get(name, 0) + sign * len(classes[name]) for name in classes}
        row_of = {name: row for row, name in enumerate(sorted(name for name in counts if counts[name] > 0))}
        old_rows = np.array([row_of.get(name, -1) for name in self._counts], np.intp)
        new_rows = np.repeat([row_of.get(name, -1) for name in classes], list(map(len, classes.values())))
        self._sums = self._sums.grouped(old_rows, len(row_of)).plus(samples.grouped(new_rows, len(row_of)), sign)
        self._squares = self._squares.plus(samples.products(samples), sign)
        self._counts = {name: counts[name] for name in row_of}

    def _rounded(self, rows: Array) -> Array:
        """Embeddings without the bits far below their largest value: that noise would double work and storage."""
        if not self._one_unit:
            return rows
        _, exponents = np.frexp(np.abs(rows).max(axis=1, keepdims=True))
        step = np.ldexp(1.0, exponents - _EMBEDDING_BITS)
        rounded: Array = np.rint(rows / step) * step
        return rounded

    @property
    def _sizes(self) -> Array:
        return np.array(list(self._counts.values()), np.int64)

    @property
    def _means(self) -> Array:
        means: Array = self._sums.values / self._sizes[:, None]
        return means

    def scatter(self) -> Scatter:
        """The scatter within classes, as floats.

        Sensors read far from zero, so the squares are moved to near each class's mean before any is rounded.
        """
        centres = Exact.of(self._rounded(self._means))
        rest = self._sums.plus(centres.times(self._sizes), -1)
        about_centres = self._squares.plus(self._sums.products(centres), -1).plus(centres.products(rest), -1)
        matrix, shifts = Scatter.of(about_centres.values, np.array(0)).matrix, rest.values
        matrix -= (shifts / self._sizes[:, None]).T @ shifts
        # A sample that was added as floats, or embedded on other hardware, does not leave quite as it came.
        impossible = matrix.diagonal() < 0
        matrix[impossible] = matrix[:, impossible] = 0
        return Scatter(matrix, int(self._sizes.sum()))

    def prototypes(self, min_samples: int) -> PrototypeSet:
        """The means of the classes that are large enough. Corrections can leave so few that a mean gives them away."""
        rows = zip(self._counts.items(), self._means.astype(np.float32), strict=True)
        return {label: Prototype(mean, count) for (label, count), mean in rows if count >= min_samples}

    def as_state(self) -> State:
        return State({**self._sums.tensors("sums"), **self._squares.tensors("squares")}, {"counts": self._counts})


class Gaussian:
    """The classifier that a version describes: a mean for each class, one covariance, and equal priors."""

    def __init__(self, model: Model, shrinkage: float) -> None:
        self.model = model
        scatter = Scatter.of(model.tensors["scatter"], model.tensors["samples"])
        samples = max(scatter.samples, 1)
        self._sample_weight = (1 - shrinkage) / samples
        try:
            whitening = np.linalg.inv(np.linalg.cholesky(scatter.matrix / samples))
        except np.linalg.LinAlgError:
            raise BadInput(f"version {model.number} holds no covariance: withdraw the edge that sent it") from None
        # The true posterior is 0 or 1 in hundreds of dimensions, so it is tempered by the squared distance's spread.
        self.nearest = Nearest(model.classifier, 1 / math.sqrt(2 * len(whitening)), whitening)

    def distances(self, label: str, embeddings: Array) -> Array:
        """Each embedding's distance from the class `label`."""
        return self.nearest.distances(embeddings)[:, self.nearest.labels.index(label)]

    def left_out_distances(self, label: str, embeddings: Array) -> Array:
        """What each of the class's own samples would measure had it not been in the totals, by Sherman-Morrison."""
        count = self.model.classifier[label].samples
        stretch = count / (count - 1)
        squares = stretch * self.distances(label, embeddings) ** 2
        distances: Array = np.sqrt(stretch * squares / np.maximum(1 - self._sample_weight * squares, _LEAST_REMAINDER))
        return distances

    def left_out_names(self, names: ClassNames, label: str, embeddings: Array) -> list[str | None]:
        """The class that each of `label`'s own samples would be given had it not been in the totals.

        In hundreds of dimensions, a small class's own samples are all named rightly even beside a copy of that class.
        """
        labels = self.nearest.labels
        own = label if label in labels else next((known for known in labels if names(known) == names(label)), None)
        if own is None or (prototype := self.model.classifier[own]).samples < 2:
            return self.nearest.names(embeddings)
        column, stretch = labels.index(own), prototype.samples / (prototype.samples - 1)
        squares = self.nearest.distances(embeddings) ** 2
        own_squares, gaps = squares[:, [column]], self.nearest.distances(prototype.vector[None]) ** 2
        weight = stretch * self._sample_weight
        remainder = 1 - weight * own_squares
        products = (own_squares + squares - gaps) / 2  # of the sample's offsets from its own class and from each
        left_out = squares + weight * products**2 / np.maximum(remainder, _LEAST_REMAINDER)
        left_out[:, column] *= stretch**2
        # No sample in the totals can lie so far out that nothing remains, so such a one is newer than the version.
        return [labels[best] for best in np.where(remainder > 0, left_out, squares).argmin(axis=1)]


class StatisticsLearner:
    """Here an example's input is its embedding: the encoder never changes, so the edge keeps no sample itself."""

    Settings = StatisticsSettings
    cumulative = True

    def __init__(self, settings: StatisticsSettings, host: Host) -> None:
        self._settings = settings
        self._embedder = Embedder(settings.encoder, host, frozen=True)
        self._last: Gaussian | None = None
        self._attempted = Embeddings()
        self.frozen_sha256 = self._embedder.frozen_sha256
        self._width = self._embedder.embed([Example("", "", self.prepare(self._embedder.kind.blank()))]).shape[1]
        if self._width > limits.FEATURE_WIDTH:
            raise BadInput(f"the encoder gives {self._width} features, past the limit of {limits.FEATURE_WIDTH}")

    def prepare(self, source: Source) -> Array:
        return self._embedder.encoder.prepare(source)

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        if start:
            raise BadInput("a statistics job is made of its own edges' totals alone: leave out start_from")
        return self._totals(State()).scatter().tensors()

    def train(self, base: Model, state: State, task: Sequence[Sample], turn: Turn) -> Trained:
        seen = state.tensors["seen"] if state.tensors else np.empty(0, np.int64)
        counted = _among(_short(sample.key for sample in task), seen).tolist()
        moved_from = {sample.key: sample.was for sample, old in zip(task, counted, strict=True) if sample.was and old}
        news = [sample for sample, old in zip(task, counted, strict=True) if sample.key in moved_from or not old]
        # A task is counted whole, so a late edge cannot do less. It goes on from where it was cut off.
        held = from_state(state, "waiting")
        embeddings = self._attempted
        fresh = self._embed(news, turn, embeddings)
        arrived = union(embeddings.keep(held), fresh)
        self._attempted = Embeddings()
        for example in held:
            moved_from.pop(example.key, None)
        leaving = [Example(s.key, moved_from[s.key], embeddings[s.key]) for s in arrived if s.key in moved_from]
        changes = Counter(sample.label for sample in arrived) + Counter(example.label for example in leaving)
        # What is filed under a retired class is unlearnt: a faulty sample would spoil the covariance from any class.
        # In a standing job, a new sample's class has been retired since its task was cut, which may yet be undone.
        retired = {label for label in changes if not turn.names(label)}
        filed = {sample.key for sample in task if sample.label in retired and (sample.was or turn.last_round)}
        dropped = {sample.key for sample in arrived if sample.key in filed and sample.label in retired}
        arrived = [sample for sample in arrived if sample.key not in dropped]
        least = self._settings.min_samples
        ready = [sample for sample in arrived if sample.key in moved_from or changes[sample.label] >= least]
        waiting = embeddings.examples(s for s in arrived if s.key not in moved_from and changes[s.label] < least)
        for label in rows_by_class(waiting):
            log.warning("an edge holds back its new samples of %r, as they are fewer than learner.min_samples", label)

        totals = self._totals(state)
        totals.remove(_stacked(leaving))
        for start in range(0, len(ready), _ROWS_AT_ONCE):
            totals.add(_stacked(embeddings.examples(ready[start : start + _ROWS_AT_ONCE])))
        added = np.unique(_short(sample.key for sample in arrived))
        added = added[~_among(added, seen)]
        seen = np.insert(seen, seen.searchsorted(added), added)
        seen = seen[~np.isin(seen, _short(dropped))]
        remembered = embeddings.keep(example for example in from_state(state) if example.key not in dropped)
        memory, most = union(remembered, ready), self._settings.memory_per_class
        latest = embeddings.examples(memory[row] for rows in rows_by_class(memory).values() for row in rows[-most:])
        parts = (totals.as_state(), as_state(latest), as_state(waiting, "waiting"))
        tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
        notes = {name: note for part in parts for name, note in part.notes.items()}
        scatter = totals.scatter()
        return Trained(
            tensors=scatter.tensors(),
            state=State(
                tensors | {"seen": seen},
                notes | {"task_classes": sorted({sample.label for sample in task})},
            ),
            samples=scatter.samples,
            new_prototypes=totals.prototypes(self._settings.min_samples),
        )

    def prototypes(self, pending: Model, state: State, turn: Turn) -> PrototypeSet:
        """The cloud has the means already. What is new is how far from them this site's samples lie."""
        own = merge([self._totals(state).prototypes(self._settings.min_samples)], turn.names)
        memory = _stacked(renamed(from_state(state), turn.names))
        unseen = _stacked(renamed(self._embedded(turn.unseen, turn), turn.names))
        reports, of_windows = {}, self._embedder.kind.overlap is not None
        for label in own.keys() & pending.classifier.keys():
            gaussian, parts = self._gaussian(pending), []
            if label in unseen:
                parts.append(gaussian.distances(label, unseen[label]))
            # A window that is left out still has its neighbours in the totals, so it is the last resort.
            if label in memory and pending.classifier[label].samples > 1 and not (parts and of_windows):
                parts.append(gaussian.left_out_distances(label, memory[label]))
            reports[label] = replace(own[label], spread=Spread.of(np.concatenate(parts)) if parts else None)
        return reports

    def score(self, sealed: Model, state: State, held_out: Sequence[Sample], turn: Turn) -> list[Tally]:
        return classes.score({"": self._gaussian(sealed).nearest}, self._embedder, state, held_out, turn)

    def recalls(self, sealed: Model, state: State, held_out: Sequence[Sample], turn: Turn) -> list[Tally]:
        gaussian, unseen = self._gaussian(sealed), self._embedded(held_out, turn)
        left_out_names = partial(gaussian.left_out_names, turn.names)
        return classes.recalls(gaussian.nearest, unseen, from_state(state), turn.names, left_out_names)

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        classes.require_ready(sealed)
        return classify(inputs, sealed.files, self._embedder, self._gaussian(sealed).nearest)

    def _totals(self, state: State) -> Totals:
        return Totals(state, self._width, one_unit=not self._settings.shrinks_to_diagonal)

    def _gaussian(self, model: Model) -> Gaussian:
        if self._last is None or self._last.model is not model:
            self._last = Gaussian(model, self._settings.shrinkage_strength)
        return self._last

    def _embedded(self, samples: Sequence[Sample], turn: Turn) -> list[Example]:
        return (embeddings := Embeddings()).examples(self._embed(samples, turn, embeddings))

    def _embed(self, samples: Sequence[Sample], turn: Turn, done: Embeddings) -> list[Sample]:
        """Add the samples' embeddings to `done`, and return the samples that could be read.

        They are embedded one at a time: a batch would sway a sample's last digits, and it must leave as it came.
        """
        for batch in self._embedder.batches(samples, turn.report):
            for example in batch:
                if example.key not in done:
                    features = np.nan_to_num(self._embedder.embed([example])[0])
                    done.put(example.key, features.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE))
        return [sample for sample in samples if sample.key in done]


def _stacked(examples: Sequence[Example]) -> dict[str, Array]:
    return {label: np.stack([examples[row].input for row in rows]) for label, rows in rows_by_class(examples).items()}


def _short(keys: Iterable[str]) -> Array:
    """Eight bytes stand for a sample that has been counted, so that one which is dealt again counts once."""
    return np.fromiter(
        (int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], signed=True) for key in keys), np.int64
    )


def _among(values: Array, ordered: Array) -> Array:
    """Unlike `np.isin`, this takes no time for each of the many samples of earlier tasks."""
    found: Array = ordered.searchsorted(values, "right") > ordered.searchsorted(values)
    return found
