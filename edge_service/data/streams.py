"""Opens the stream of tasks that a job's scenario describes."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

from edge_service.data.images import sources
from edge_service.data.images.stream import ClassStream
from edge_service.data.recordings import sources as recordings
from edge_service.data.samples import AnySample, DataSet
from edge_service.data.texts import corpora
from edge_service.data.texts.stream import TextStream
from shared.job.scenarios import InboxScenario, TextScenario
from shared.job.spec import JobSpec


class Stream(Protocol):
    """A pure function of the job, the data and the share: any edge that takes the share over deals the same tasks."""

    def task(self, index: int) -> Sequence[Any]:
        """The share's task number `index`, from 0."""

    def held_out(self, tasks_done: int, known: Collection[str]) -> Sequence[Any]:
        """The share's samples to score on, given the classes that the model knows."""

    def thresholds(self, tasks_done: int) -> Sequence[Any]:
        """Samples that no task brings, of the classes in this share's first `tasks_done` tasks."""


class Baseline:
    """The tasks of one share or of all, and the held-out samples of all: the scores compare with the federation's."""

    def __init__(self, taught: Sequence[Stream], scored: Sequence[Stream]) -> None:
        self._taught = taught
        self._scored = scored
        self._classes: list[set[str]] = []  # of each task, at all shares

    def task(self, index: int) -> list[Any]:
        return _union(stream.task(index) for stream in self._taught)

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[Any]:
        """The federation's model would know every class that some share has been dealt."""
        for index in range(len(self._classes), tasks_done):
            self._classes.append({sample.label for stream in self._scored for sample in stream.task(index)})
        known = set(known).union(*self._classes[:tasks_done])
        return [sample for stream in self._scored for sample in stream.held_out(tasks_done, known)]

    def thresholds(self, tasks_done: int) -> list[Any]:
        return _union(stream.thresholds(tasks_done) for stream in self._taught)


def _union(groups: Iterable[Sequence[AnySample]]) -> list[AnySample]:
    """Shares that draw from a common pool may bring the same sample."""
    return list(dict.fromkeys(chain.from_iterable(groups)))


def open_stream(job: JobSpec, folder: Path, share: int) -> tuple[Stream, str]:
    """The stream, and a hash of which samples it is dealt from."""
    scenario = job.scenario
    assert not isinstance(scenario, InboxScenario), "nothing is dealt in a standing job"
    deal: Callable[[int], Stream]
    if isinstance(scenario, TextScenario):
        texts = corpora.load(scenario, folder)
        deal, sha256 = partial(TextStream, scenario, job.seed, texts), _sha256(texts)
    else:
        data = recordings.load(scenario, job.windows, folder) if job.windows else sources.load(scenario, folder)
        deal, sha256 = partial(ClassStream, job, data), _sha256(data)
    if scenario.baseline is None:
        return deal(share), sha256
    every = [deal(number) for number in range(1, scenario.shares + 1)]
    return Baseline(every if scenario.baseline == "pooled" else [every[scenario.baseline - 1]], every), sha256


def _sha256(data_sets: Sequence[DataSet[AnySample]]) -> str:
    parts = [part for data in data_sets for part in (data.train, data.validation, data.test)]
    parts += [data.thresholds for data in data_sets if data.thresholds]
    return hashlib.sha256(json.dumps([sorted((s.label, s.key) for s in part) for part in parts]).encode()).hexdigest()
