"""Deals one share of a corpus out, with the types that its site annotates."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from edge_service.data import splits
from edge_service.data.randomness import generator
from edge_service.data.samples import DataSet, TextSample
from shared.errors import BadInput
from shared.job.scenarios import TextScenario
from shared.names import folded

log = logging.getLogger(__name__)


class TextStream:
    """Every task is all of the share's texts, as every round of the paper trains on all of a site's."""

    def __init__(self, scenario: TextScenario, seed: int, corpora: Sequence[DataSet[TextSample]], share: int) -> None:
        # Copies are sought within a corpus only: two sites may well label one text, each with its own types.
        corpora = [splits.without_copies([corpus])[0] for corpus in corpora]
        validate, fraction = scenario.score_on == "validation", scenario.held_out_fraction
        parts = [splits.split(corpus, validate=validate, fraction=fraction) for corpus in corpora]
        tests = [splits.split(corpus, validate=False, fraction=fraction) for corpus in corpora]
        held_out_anywhere = {sample.key for _, held_out in (*parts, *tests) for sample in held_out}

        train, held_out = parts[share - 1 if scenario.has_sites else 0]
        self._texts = _by_content([sample for sample in train if sample.key not in held_out_anywhere])
        self._held_out = _by_content(held_out)
        if not self._texts:
            raise BadInput(f"share {share} has nothing to train on: other sites hold out all of its texts for scores")
        if shared := len(train) - len(self._texts) if scenario.has_sites and not validate else 0:
            log.warning("share %d does not train on %d of its texts, which other sites hold out", share, shared)
        if scenario.dealt:
            shuffled = [self._texts[i] for i in generator(seed, "shares").permutation(len(self._texts))]
            self._texts = _deal(shuffled, scenario, share)
            self._held_out = self._held_out[share - 1 :: scenario.shares]
        log.info("share %d has %d texts to train on and %d to score on", share, len(self._texts), len(self._held_out))

    def task(self, index: int) -> list[TextSample]:
        return self._texts

    def held_out(self, tasks_done: int, known: Collection[str]) -> list[TextSample]:
        return self._held_out

    def thresholds(self, tasks_done: int) -> list[TextSample]:
        return []


def _by_content(samples: Sequence[TextSample]) -> list[TextSample]:
    return sorted(samples, key=lambda sample: sample.key)


def _deal(pool: list[TextSample], scenario: TextScenario, share: int) -> list[TextSample]:
    """The shares draw from the pool in turn. A list that is shorter than their number starts again.

    Pooled texts keep all their labels, as if one site had annotated them.
    """
    for number, size in enumerate(_sizes(scenario, len(pool))[:share], 1):
        types = scenario.site_types[(number - 1) % len(scenario.site_types)] if scenario.site_types else None
        views = [_as_labelled(sample, types) for sample in pool]
        if scenario.missing_types == "absent":
            views = [view for view, sample in zip(views, pool, strict=True) if view.entities == sample.entities]
        drawn = views[:size]
        if len(drawn) < (size if scenario.sizes else 1):
            which = " with no other types than its own" if scenario.missing_types == "absent" else ""
            raise BadInput(
                f"only {len(drawn)} training texts{which} are left for share {number}: "
                f"lower scenario.{'sizes' if scenario.sizes else 'shares'}, or give more data"
            )
        taken = {sample.key for sample in drawn}
        whole = [sample for sample in pool if sample.key in taken]
        pool = [sample for sample in pool if sample.key not in taken]
    return whole if scenario.baseline == "pooled" else drawn


def _sizes(scenario: TextScenario, total: int) -> list[int]:
    if scenario.sizes:
        return list(islice(cycle(scenario.sizes), scenario.shares))
    ends = np.cumsum([0, *islice(cycle(scenario.proportions or [1.0]), scenario.shares)])
    return [int(size) for size in np.diff(np.round(ends / ends[-1] * total))]


def _as_labelled(sample: TextSample, types: Collection[str] | None) -> TextSample:
    """As a site that annotates only these types would have it."""
    if types is None:
        return sample
    wanted = set(map(folded, types))
    return replace(
        sample,
        entities=tuple(entity for entity in sample.entities if folded(entity.type) in wanted),
        annotated=frozenset(name for name in sample.annotated if folded(name) in wanted),
    )
