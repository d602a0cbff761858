"""Deals one share of a data set of images or windows out as tasks."""

import logging
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from edge_service.data import splits
from edge_service.data.randomness import generator
from edge_service.data.samples import DataSet, Sample, by_class
from shared.job.class_names import ClassNames
from shared.job.learners import LearnerChoice
from shared.job.scenarios import ImageScenario
from shared.job.spec import JobSpec
from shared.names import some

log = logging.getLogger(__name__)

# A learner that trains holds its whole task in memory, and embeds it. So a large site's samples come in turns.
_TURN_SAMPLES = 2000  # of all classes, which is about as many as a round's episodes draw
_TURN_SAMPLES_PER_CLASS = 30  # at least
_CLASSES_NAMED = 20


class ClassStream:
    def __init__(self, job: JobSpec, data_sets: Sequence[DataSet[Sample]], share: int) -> None:
        assert isinstance(job.scenario, ImageScenario)
        self._job = job
        self._scenario = scenario = job.scenario
        self._share = share
        own_site = not scenario.dealt
        self._all_classes = sorted({sample.label for data in data_sets for sample in data.train})
        per_task = scenario.classes_per_task
        self._classes_per_task = max(len(self._all_classes), 1) if per_task == "all" else per_task
        data = splits.without_copies(data_sets)[share - 1 if scenario.has_sites else 0]
        if not job.windows:  # windows overlap, so their recordings were divided before they were cut
            data = splits.divide(data, scenario)
        mine = slice(None) if own_site else slice(share - 1, None, scenario.shares)
        self._pools, self._thresholds = by_class(data.train), by_class(data.thresholds)
        if scenario.pool == "disjoint" and scenario.stream != "scattered":
            self._pools = {name: self._shuffled(name, pool)[mine] for name, pool in self._pools.items()}
            self._thresholds = {name: pool[mine] for name, pool in self._thresholds.items()}
        self._held_out = {name: pool[: scenario.held_out_per_class][mine] for name, pool in by_class(data.test).items()}
        if unscored := sorted(self._pools.keys() - self._held_out.keys()):
            noun = "window" if job.windows else "image"
            log.warning("no %s of %s is held out, so the scores leave them out", noun, some(unscored))
        self._dealing_shares = [share] if own_site else range(1, scenario.shares + 1)
        self._chosen: dict[tuple[int, int], list[str]] = {}  # every step goes through the earlier tasks again
        self._owned = self._scatter(data_sets) if scenario.stream == "scattered" else {}

    def task(self, index: int) -> list[Sample]:
        random = generator(self._job.seed, "samples", self._share, index)
        pools = [self._pools[name] for name in self._classes(self._share, index)]
        if (count := self._scenario.samples_per_class) == "all":
            return [sample for pool in pools for sample in self._turn(pool, index)]
        return [pool[i] for pool in pools for i in random.permutation(len(pool))[:count]]

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[Sample]:
        """This share's held-out samples of the classes that have been dealt to any share, or are `known` otherwise.

        The last round scores every class of the training data, so that one which was never taught counts as wrong.
        """
        dealt = self._dealt(self._dealing_shares, tasks_done, known)
        if tasks_done >= self._job.rounds:
            self._warn_of_untaught(dealt, known)
            dealt.update(self._all_classes)
        return [sample for name, samples in self._held_out.items() if name in dealt for sample in samples]

    def thresholds(self, tasks_done: int) -> list[Sample]:
        dealt = self._dealt([self._share], tasks_done, ())
        return [sample for name, samples in self._thresholds.items() if name in dealt for sample in samples]

    def _turn(self, pool: Sequence[Sample], index: int) -> Sequence[Sample]:
        """What task `index` brings of a class, all of whose samples are to be dealt by the last round.

        A class comes whole if it may not come again, and to the statistics learner, which counts it in batches.
        """
        if self._scenario.classes_per_task != "all" or self._job.learner.name == "statistics":
            return pool
        least = max(_TURN_SAMPLES // len(self._pools), _TURN_SAMPLES_PER_CLASS, self._job.min_samples)
        size = max(least, math.ceil(len(pool) / self._job.rounds))
        return pool if size >= len(pool) else [pool[(index * size + i) % len(pool)] for i in range(size)]

    def _warn_of_untaught(self, dealt: Collection[str], known: Collection[str]) -> None:
        names = ClassNames(self._job.classes, known)
        taught = set(map(names, known))
        untaught = [label for label in self._pools if (name := names(label)) and name not in taught]
        if never_dealt := [label for label in untaught if label not in dealt]:
            log.warning(
                "%s: the model was not taught %s, which no task brought: raise rounds, or set "
                "scenario.classes_per_task to all",
                self._job.name,
                some(never_dealt, _CLASSES_NAMED),
            )
        too_few = [label for label in untaught if label in dealt]
        if too_few and self._job.learner.name in LearnerChoice.built_in:  # a plug-in need not name its classes
            log.warning(
                "%s: the model was not taught %s, of which no edge trained on %d samples (learner.min_samples): "
                "add samples",
                self._job.name,
                some(too_few, _CLASSES_NAMED),
                self._job.min_samples,
            )

    def _dealt(self, shares: Iterable[int], tasks_done: int, known: Collection[str]) -> set[str]:
        dealt = set(known)
        for index in range(tasks_done):
            if dealt >= self._pools.keys():
                break
            dealt.update(name for share in shares for name in self._classes(share, index))
        return dealt

    def _classes(self, share: int, index: int) -> list[str]:
        if (share, index) not in self._chosen:
            self._chosen[share, index] = self._choose_classes(share, index)
        return self._chosen[share, index]

    def _choose_classes(self, share: int, index: int) -> list[str]:
        names = list(self._pools)
        if self._scenario.stream == "recurring":
            chosen = generator(self._job.seed, "classes", share, index).permutation(len(names))[
                : self._classes_per_task
            ]
        elif self._scenario.stream == "scattered":
            names = self._owned[share]
            chosen = self._stage(np.arange(len(names)), max(map(len, self._owned.values())), index)
        else:
            # All shares pass through the same stages, so a class that has left comes back at no edge.
            names = self._all_classes
            chosen = self._stage(generator(self._job.seed, "stages").permutation(len(names)), len(names), index)
        return sorted(names[i] for i in chosen if names[i] in self._pools)

    def _stage(self, order: NDArray[np.int64], classes: int, index: int) -> NDArray[np.int64]:
        """The rounds are spread over as many stages as it takes to deal that many classes."""
        stages = np.array_split(order, max(math.ceil(classes / self._classes_per_task), 1))
        return stages[min(index, index * len(stages) // self._job.rounds)]

    def _scatter(self, data_sets: Sequence[DataSet[Sample]]) -> dict[int, list[str]]:
        """Gives each class to one share: of those that have it, the one with the fewest so far."""
        if self._scenario.has_sites:
            holders = {share: {sample.label for sample in data.train} for share, data in enumerate(data_sets, 1)}
        else:
            holders = {share: set(self._all_classes) for share in self._dealing_shares}
        order = generator(self._job.seed, "stages").permutation(len(self._all_classes))
        owned: dict[int, list[str]] = {share: [] for share in holders}
        for name in (self._all_classes[i] for i in order):
            min((owned[share] for share, names in holders.items() if name in names), key=len).append(name)
        return owned

    def _shuffled(self, name: str, pool: Sequence[Sample]) -> list[Sample]:
        return [pool[i] for i in generator(self._job.seed, "shares", name).permutation(len(pool))]
