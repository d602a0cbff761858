"""Opens the stream of tasks that a job's scenario describes."""

import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

from edge_service.data.images import sources
from edge_service.data.images.stream import ClassStream
from edge_service.data.recordings import sources as recordings
from edge_service.data.samples import AnySample, DataSet
from edge_service.data.texts import corpora
from edge_service.data.texts.stream import TextStream
from shared.job.scenarios import ImageScenario, TextScenario
from shared.job.spec import JobSpec


class Stream(Protocol):
    """A pure function of the job, the data and the share: any edge that takes the share over deals the same tasks."""

    def task(self, index: int) -> Sequence[Any]:
        """The share's task number `index`, from 0."""

    def held_out(self, tasks_done: int, known: Collection[str]) -> Sequence[Any]:
        """The share's samples to score on, given the classes that the model knows."""

    def thresholds(self, tasks_done: int) -> Sequence[Any]:
        """Samples that no task brings, of the classes in this share's first `tasks_done` tasks."""


def open_stream(job: JobSpec, folder: Path, share: int) -> tuple[Stream, str]:
    """The stream, and a hash of which samples it is dealt from."""
    if isinstance(job.scenario, TextScenario):
        texts = corpora.load(job.scenario, folder)
        return TextStream(job.scenario, job.seed, texts, share), _sha256(texts)
    assert isinstance(job.scenario, ImageScenario), "nothing is dealt in a standing job"
    windows = job.windows
    data = recordings.load(job.scenario, windows, folder) if windows else sources.load(job.scenario, folder)
    return ClassStream(job, data, share), _sha256(data)


def _sha256(data_sets: Sequence[DataSet[AnySample]]) -> str:
    parts = [part for data in data_sets for part in (data.train, data.validation, data.test)]
    parts += [data.thresholds for data in data_sets if data.thresholds]
    return hashlib.sha256(json.dumps([sorted((s.label, s.key) for s in part) for part in parts]).encode()).hexdigest()
