"""Deals one share of a data set out as tasks."""

import logging
import math
from collections.abc import Collection, Sequence

import numpy as np

from edge_service.data import splits
from edge_service.data.randomness import generator
from edge_service.data.samples import DataSet, Sample, by_class
from shared.job.scenarios import ImageScenario
from shared.job.spec import JobSpec
from shared.names import some

log = logging.getLogger(__name__)


class ClassStream:
    def __init__(self, job: JobSpec, data_sets: Sequence[DataSet[Sample]], share: int) -> None:
        assert isinstance(job.scenario, ImageScenario)
        self._job = job
        self._scenario = scenario = job.scenario
        self._share = share
        own_site = not scenario.dealt
        self._all_classes = sorted({sample.label for data in data_sets for sample in data.train})
        data = splits.without_copies(data_sets)[share - 1 if scenario.has_sites else 0]
        train, held_out = splits.split(
            data, validate=scenario.score_on == "validation", fraction=scenario.held_out_fraction
        )
        mine = slice(None) if own_site else slice(share - 1, None, scenario.shares)
        self._pools = by_class(train)
        if scenario.pool == "disjoint":
            self._pools = {name: self._shuffled(name, pool)[mine] for name, pool in self._pools.items()}
        self._held_out = {name: pool[: scenario.held_out_per_class][mine] for name, pool in by_class(held_out).items()}
        if unscored := sorted(self._pools.keys() - self._held_out.keys()):
            log.warning("no image of %s is held out, so the scores leave them out", some(unscored))
        self._dealing_shares = [share] if own_site else range(1, scenario.shares + 1)

    def task(self, index: int) -> list[Sample]:
        random = generator(self._job.seed, "samples", self._share, index)
        pools = [self._pools[name] for name in self._classes(self._share, index)]
        return [pool[i] for pool in pools for i in random.permutation(len(pool))[: self._scenario.samples_per_class]]

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[Sample]:
        """This share's held-out samples of the classes that have been dealt to any share, or are `known` otherwise."""
        dealt = set(known)
        for index in range(tasks_done):
            if dealt >= self._pools.keys():
                break
            dealt.update(name for share in self._dealing_shares for name in self._classes(share, index))
        return [sample for name, samples in self._held_out.items() if name in dealt for sample in samples]

    def _classes(self, share: int, index: int) -> list[str]:
        names, count = list(self._pools), self._scenario.classes_per_task
        if self._scenario.stream == "recurring":
            chosen = generator(self._job.seed, "classes", share, index).permutation(len(names))[:count]
        else:
            # All shares pass through the same stages, so a class that has left comes back at no edge.
            names = self._all_classes
            order = generator(self._job.seed, "stages").permutation(len(names))
            stages = np.array_split(order, max(math.ceil(len(names) / count), 1))
            chosen = stages[min(index, index * len(stages) // self._job.rounds)]
        return sorted(names[i] for i in chosen if names[i] in self._pools)

    def _shuffled(self, name: str, pool: Sequence[Sample]) -> list[Sample]:
        return [pool[i] for i in generator(self._job.seed, "shares", name).permutation(len(pool))]
