"""Deals one share of a data set out as tasks."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from edge_service.data import sources, splits
from edge_service.data.randomness import generator
from edge_service.data.samples import DataSet, Sample, by_class
from shared.job.spec import JobSpec


class ClassStream:
    """A pure function of the job, the data and the share: any edge that takes the share over deals the same tasks."""

    def __init__(self, job: JobSpec, data_sets: Sequence[DataSet], share: int) -> None:
        self._job = job
        self._scenario = scenario = job.scenario
        self._share = share
        own_site = scenario.source == "sites"
        data = splits.without_copies(data_sets)[share - 1 if own_site else 0]
        train, held_out = splits.split(
            data, validate=scenario.score_on == "validation", fraction=scenario.held_out_fraction
        )
        mine = slice(None) if own_site else slice(share - 1, None, scenario.shares)
        self._pools = by_class(train)
        if scenario.pool == "disjoint":
            self._pools = {name: self._shuffled(name, pool)[mine] for name, pool in self._pools.items()}
        self._held_out = {name: pool[: scenario.held_out_per_class][mine] for name, pool in by_class(held_out).items()}
        self._dealing_shares = [share] if own_site else range(1, scenario.shares + 1)

    @classmethod
    def open(cls, job: JobSpec, folder: Path, share: int) -> "ClassStream":
        return cls(job, sources.load(job.scenario, folder), share)

    def task(self, index: int) -> list[Sample]:
        """The share's task number `index`, from 0."""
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
            order = generator(self._job.seed, "stages").permutation(len(names))
            stages = np.array_split(order, max(math.ceil(len(names) / count), 1))
            chosen = stages[min(index, index * len(stages) // self._job.rounds)]
        return sorted(names[i] for i in chosen)

    def _shuffled(self, name: str, pool: Sequence[Sample]) -> list[Sample]:
        return [pool[i] for i in generator(self._job.seed, "shares", name).permutation(len(pool))]
