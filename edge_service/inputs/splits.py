"""Keeps held-out samples out of training."""

import logging
from collections.abc import Callable, Sequence

from edge_service.inputs.base import AnySample, DataSet, Sample, by_class
from protofed.job.scenarios import ImageScenario

log = logging.getLogger(__name__)

HoldOut = Callable[[Sequence[AnySample], float], tuple[list[AnySample], list[AnySample]]]
"""Parts samples into those that are kept and about that fraction of each class."""


def without_copies(data_sets: Sequence[DataSet[AnySample]]) -> list[DataSet[AnySample]]:
    """Each distinct sample once in all the data sets. One that is both held out and for training stays held out."""
    seen: dict[str, AnySample] = {}
    copies = []

    def fresh(samples: Sequence[AnySample]) -> list[AnySample]:
        kept = []
        for sample in samples:
            if sample.key in seen:
                copies.append(sample)
            else:
                kept.append(seen.setdefault(sample.key, sample))
        return kept

    test = [fresh(data.test) for data in data_sets]
    validation = [fresh(data.validation) for data in data_sets]
    thresholds = [fresh(data.thresholds) for data in data_sets]
    train = [fresh(data.train) for data in data_sets]
    if copies:
        log.warning("left out copies of other samples: %d, such as %s", len(copies), copies[0].where)
    return [DataSet(*parts) for parts in zip(train, validation, test, thresholds, strict=True)]


def by_content(samples: Sequence[AnySample], fraction: float) -> tuple[list[AnySample], list[AnySample]]:
    """By content hash rather than by seed, so that every seed is scored on the same samples."""
    kept, held_out = [], []
    for members in by_class(samples).values():
        count = min(max(round(len(members) * fraction), 1), len(members) - 1)
        held_out += members[:count]
        kept += members[count:]
    return kept, held_out


def split(
    data: DataSet[AnySample], *, validate: bool, fraction: float, hold_out: HoldOut[AnySample] | None = None
) -> tuple[Sequence[AnySample], Sequence[AnySample]]:
    """The samples to train on and those to score on. With `validate`, neither holds a test sample."""
    hold_out = hold_out or by_content
    train, validation, test = data.train, data.validation, data.test
    if not test:
        test, validation = validation, ()
    if not test:
        train, test = hold_out(train, fraction)
    if validate and not validation:
        train, validation = hold_out(train, fraction)
    return train, validation if validate else test


def divide(data: DataSet[Sample], scenario: ImageScenario, hold_out: HoldOut[Sample] = by_content) -> DataSet[Sample]:
    """The scenario's final parts: to train on, to score on (as `test`, whatever it came from) and for thresholds."""
    validate = scenario.score_on == "validation"
    train, scored = split(data, validate=validate, fraction=scenario.held_out_fraction, hold_out=hold_out)
    if not scenario.threshold_fraction:
        return DataSet(train, test=scored)
    train, thresholds = hold_out(train, scenario.threshold_fraction)
    return DataSet(train, test=scored, thresholds=thresholds)
