"""A scenario's tasks: one share of a data set, dealt out round by round."""

import hashlib
import json
import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edge_service.inputs.annotations.links import with_links
from edge_service.inputs.base import (
    AnySample,
    DataSet,
    Sample,
    TextSample,
    by_class,
    in_classes,
    part_numbers,
    split,
    without_copies,
)
from edge_service.inputs.matching import wording
from edge_service.inputs.registry import input_kind, min_samples
from edge_service.inputs.texts import Corpus
from edge_service.terms.vocabulary import keep_vocabulary
from protofed.errors import BadInput
from protofed.job.learners import LearnerChoice
from protofed.job.policies import ClassNames
from protofed.job.scenarios import ImageScenario, InboxScenario, TextScenario
from protofed.job.spec import JobSpec
from protofed.names import folded, some

log = logging.getLogger(__name__)

# A learner that trains holds its whole task in memory, and embeds it. So a large site's samples come in turns.
_TURN_SAMPLES = 2000  # of all classes, which is about as many as a round's episodes draw
_TURN_SAMPLES_PER_CLASS = 30  # at least
_CLASSES_NAMED = 20


class Stream(Protocol):
    """A share's tasks and held-out samples.

    They follow from the job, the data and the share alone, so any edge that takes the share over deals the same.
    """

    def task(self, index: int) -> Sequence[Any]:
        """The share's task number `index`, from 0."""

    def held_out(self, tasks_done: int, known: Collection[str]) -> Sequence[Any]:
        """The share's samples to score on, given the classes that the model knows."""

    def thresholds(self, tasks_done: int) -> Sequence[Any]:
        """Samples that no task brings, of the classes in this share's first `tasks_done` tasks.

        None is a reference sample, as nothing may be fitted on those.
        """


def open_stream(job: JobSpec, folder: Path, share: int, state: Path | None = None) -> tuple[Stream, str]:
    """Load the scenario's data from its folder. Returns the share's stream, and a hash of which samples there are.

    A job on texts keeps the share's term lists and spellings in its `state` folder.
    """
    scenario = job.scenario
    assert not isinstance(scenario, InboxScenario), "nothing is dealt in a standing job"
    data = input_kind(job).load(scenario, folder)
    deal: Callable[[int], Stream]
    if isinstance(scenario, TextScenario):
        deal = partial(TextStream, scenario, job.seed, data)
    else:
        deal = partial(ClassStream, job, data)
    numbers = range(1, scenario.shares + 1)
    taught = numbers if scenario.baseline == "pooled" else [scenario.baseline or share]
    every: list[Stream] = [deal(number) for number in ([share] if scenario.baseline is None else numbers)]
    stream: Stream = every[0] if scenario.baseline is None else Baseline([every[n - 1] for n in taught], every)
    if state and isinstance(scenario, TextScenario):
        own = [data[number - 1] for number in taught] if scenario.has_sites else data
        terms = [term for corpus in own if isinstance(corpus, Corpus) for term in corpus.terms]
        keep_vocabulary(state, [sample.text for sample in stream.task(0)], terms)
    return stream, _sha256(data)


def _sha256(data_sets: Sequence[DataSet[AnySample]]) -> str:
    parts = [part for data in data_sets for part in (data.train, data.validation, data.test)]
    parts += [data.thresholds for data in data_sets if data.thresholds]
    digest = hashlib.sha256(b"[")  # of the parts' sorted pairs of label and key as JSON, which is too long to hold
    for number, part in enumerate(parts):
        digest.update(b", [" if number else b"[")
        for place, sample in enumerate(chain.from_iterable(by_class(part).values())):
            digest.update((", " * (place > 0) + json.dumps((sample.label, sample.key))).encode())
        digest.update(b"]")
    digest.update(b"]")
    return digest.hexdigest()


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    """Random numbers that follow from the job's seed and a purpose, so that a repeated step draws the same ones."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()))


class ClassStream:
    """Deals one share of a data set of classes out as tasks. docs/job-file.md describes the streams."""

    def __init__(self, job: JobSpec, data_sets: Sequence[DataSet[Sample]], share: int) -> None:
        assert isinstance(job.scenario, ImageScenario)
        self._job = job
        self._scenario = scenario = job.scenario
        self._share = share
        own_site = not scenario.dealt
        self._all_classes = sorted({sample.label for data in data_sets for sample in data.train})
        per_task = scenario.classes_per_task
        self._classes_per_task = max(len(self._all_classes), 1) if per_task == "all" else per_task
        kind = input_kind(job)
        data = kind.divide(without_copies(data_sets)[share - 1 if scenario.has_sites else 0], scenario)
        self._pools, self._thresholds = by_class(data.train), by_class(data.thresholds)
        if scenario.pool == "disjoint" and scenario.stream != "scattered":
            shuffled = {name: self._shuffled(name, pool) for name, pool in self._pools.items()}
            # A simulation may have only one long recording of a class, and every share is to get some of it.
            to_all = kind.overlap is not None and not scenario.group
            self._pools = self._my_runs(shuffled, data.train, to_all=to_all) or self._mine(
                shuffled, data.train, to_all=to_all
            )
            self._thresholds = self._mine(self._thresholds, data.thresholds, to_all=True)
        scored = {name: pool[: scenario.held_out_per_class] for name, pool in by_class(data.test).items()}
        self._held_out = self._mine(scored, data.test, to_all=True)
        if not scenario.for_thresholds(scores_on_reference=any(sample.reference for sample in data.test)):
            self._thresholds = {name: [s for s in pool if not s.reference] for name, pool in self._held_out.items()}
        if not job.learner.sends_totals and (unscored := sorted(self._pools.keys() - self._held_out.keys())):
            noun = kind.unit.removesuffix("s")
            log.warning("no %s of %s is held out, so they are listed as unscored: add more", noun, some(unscored))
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
        With a normal class, defects that have no training data are scored too.
        """
        dealt = self._dealt(self._dealing_shares, tasks_done, known)
        if self._job.classes.normal:
            dealt.update(self._held_out.keys() - self._all_classes)
        if tasks_done >= self._job.rounds:
            self._warn_of_untaught(dealt, known)
            dealt.update(self._all_classes)
        return [sample for name, samples in self._held_out.items() if name in dealt for sample in samples]

    def thresholds(self, tasks_done: int) -> list[Sample]:
        dealt = self._dealt([self._share], tasks_done, ())
        return [sample for name, samples in self._thresholds.items() if name in dealt for sample in samples]

    def _mine(
        self, classes: dict[str, list[Sample]], as_read: Sequence[Sample], *, to_all: bool
    ) -> dict[str, list[Sample]]:
        """This share's samples of each class. Each part in turn goes to the share that has the fewest samples.

        With `to_all`, a class that has fewer parts than there are shares is dealt sample by sample.
        """
        shares, mine = self._scenario.shares, {}
        if shares == 1 or not self._scenario.dealt:
            return classes
        for name, members in in_classes(as_read).items():
            pool = classes[name]
            parts = part_numbers(members) if self._scenario.whole_parts else np.arange(len(members))
            if (count := parts.max() + 1) == len(members) or (to_all and count < shares):
                mine[name] = pool[self._share - 1 :: shares]
                continue
            part_of = dict(zip((member.key for member in members), parts.tolist(), strict=True))
            loads, own = [0] * shares, set()
            for part, size in Counter(part_of[sample.key] for sample in pool).items():
                loads[emptiest := loads.index(min(loads))] += size
                if emptiest == self._share - 1:
                    own.add(part)
            mine[name] = [sample for sample in pool if part_of[sample.key] in own]
        return mine

    def _my_runs(
        self, classes: dict[str, list[Sample]], windows: Sequence[Sample], *, to_all: bool
    ) -> dict[str, list[Sample]] | None:
        """As `_mine`, where runs have several classes: a run's faults go to the same share as its healthy rows.

        The rarest class is dealt first. None for other data, and with `to_all` if some share would get no run.
        """
        sizes: dict[str, Counter[str]] = {}
        for window in windows if windows and windows[0].origin.position is not None else ():
            sizes.setdefault(window.origin.group, Counter())[window.label] += 1
        shares, runs = self._scenario.shares, Counter(name for own in sizes.values() for name in own)
        is_dealt = self._scenario.dealt and self._scenario.whole_parts
        if not is_dealt or runs.total() == len(sizes) or (to_all and len(sizes) < shares):
            return None
        loads, homes = [Counter[str]() for _ in range(shares)], {}
        rarest = {run: min((runs[name], name) for name in own) for run, own in sizes.items()}
        for run in sorted(sizes, key=lambda run: (rarest[run], run)):
            homes[run] = min(range(shares), key=lambda share: (loads[share][rarest[run][1]], loads[share].total()))
            loads[homes[run]] += sizes[run]
        return {
            name: [sample for sample in pool if homes[sample.origin.group] == self._share - 1]
            for name, pool in classes.items()
        }

    def _turn(self, pool: Sequence[Sample], index: int) -> Sequence[Sample]:
        """What task `index` brings of a class, all of whose samples are to be dealt by the last round.

        A class comes whole if it may not come again, and to a learner of totals, which counts it in batches.
        """
        if self._scenario.classes_per_task != "all" or self._job.learner.sends_totals:
            return pool
        least = max(_TURN_SAMPLES // len(self._pools), _TURN_SAMPLES_PER_CLASS, min_samples(self._job))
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
            self._chosen[share, index] = sorted({*self._choose_classes(share, index), *self._baseline(share, index)})
        return self._chosen[share, index]

    def _baseline(self, share: int, index: int) -> list[str]:
        """The healthy data that a share's first task brings as well, where faults are learnt as departures from it.

        A real site has its own. A scattered data set has one for all, which the others get from the first version.
        """
        if index or not self._job.relative or self._job.healthy_start:
            return []
        names, is_shared = ClassNames(self._job.classes), self._owned and self._scenario.dealt
        return [name for name in (self._owned[share] if is_shared else self._pools) if names(name) == names.normal]

    def _choose_classes(self, share: int, index: int) -> list[str]:
        names = list(self._pools)
        if self._scenario.stream == "recurring":
            order = generator(self._job.seed, "classes", share, index).permutation(len(names))
            chosen = order[: self._classes_per_task]
        elif self._scenario.stream == "scattered":
            names = self._owned[share]
            chosen = self._stage(np.arange(len(names)), max(map(len, self._owned.values())), index)
        else:
            # All shares pass through the same stages, so a class that has left comes back at no edge.
            names = self._all_classes
            chosen = self._stage(generator(self._job.seed, "stages").permutation(len(names)), len(names), index)
        return sorted(names[i] for i in chosen if names[i] in self._pools)

    def _stage(self, order: NDArray[np.int64], classes: int, index: int) -> NDArray[np.int64]:
        """The part of `order` that task `index` brings. The rounds are spread over enough stages for `classes`."""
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


class TextStream:
    """One share of a corpus. Every task is all of its texts, as every round of the paper trains on all of a site's."""

    def __init__(self, scenario: TextScenario, seed: int, corpora: Sequence[DataSet[TextSample]], share: int) -> None:
        # Copies are sought within a corpus only: two sites may well label one text, each with its own types.
        corpora = [without_copies([corpus])[0] for corpus in corpora]
        orders = [sample for sample in corpora[share - 1 if scenario.has_sites else 0].train if not sample.annotated]
        corpora = [replace(corpus, train=[s for s in corpus.train if s.annotated]) for corpus in corpora]
        validate, fraction = scenario.score_on == "validation", scenario.held_out_fraction
        parts = [split(corpus, validate=validate, fraction=fraction) for corpus in corpora]
        tests = [split(corpus, validate=False, fraction=fraction) for corpus in corpora]
        held_out_anywhere = {sample.key for _, held_out in (*parts, *tests) for sample in held_out}

        train, held_out = parts[share - 1 if scenario.has_sites else 0]
        scored = {wording(sample.text) for _, held_out in (*parts, *tests) for sample in held_out}
        kept = [sample for sample in train if sample.key not in held_out_anywhere]
        self._texts = _by_content(kept + [order for order in orders if wording(order.text) not in scored])
        self._held_out = _by_content(held_out)
        if not self._texts:
            raise BadInput(f"share {share} has nothing to train on: other sites hold out all of its texts for scores")
        if shared := len(train) + len(orders) - len(self._texts) if scenario.has_sites and not validate else 0:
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
    """The texts of one share. The shares draw from the pool in turn, and a list of sizes or types is repeated.

    Pooled texts keep all their entities, as if one site had annotated them, and the links that their share labels.
    """
    for number, size in enumerate(_sizes(scenario, len(pool))[:share], 1):
        types = scenario.site_types[(number - 1) % len(scenario.site_types)] if scenario.site_types else None
        links = scenario.site_links[(number - 1) % len(scenario.site_links)] if scenario.site_links else None
        views = [_as_labelled(sample, types, links) for sample in pool]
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
        whole = [_as_labelled(sample, None, links) for sample in pool if sample.key in taken]
        pool = [sample for sample in pool if sample.key not in taken]
    return whole if scenario.baseline == "pooled" else drawn


def _sizes(scenario: TextScenario, total: int) -> list[int]:
    if scenario.sizes:
        return list(islice(cycle(scenario.sizes), scenario.shares))
    ends = np.cumsum([0, *islice(cycle(scenario.proportions or [1.0]), scenario.shares)])
    return [int(size) for size in np.diff(np.round(ends / ends[-1] * total))]


def _as_labelled(sample: TextSample, types: Collection[str] | None, links: Collection[str] | None) -> TextSample:
    """The text as a site that labels only these types of entity and of link would have it. None stands for all."""
    if types is not None:
        wanted = set(map(folded, types))
        sample = replace(
            sample,
            entities=tuple(entity for entity in sample.entities if folded(entity.type) in wanted),
            annotated=frozenset(name for name in sample.annotated if folded(name) in wanted),
            matches=tuple(match for match in sample.matches if folded(match.type) in wanted),
        )
    linked = [name for name in sample.linked if links is None or folded(name) in map(folded, links)]
    return with_links(sample, sample.links, linked) if sample.linked else sample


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
    """Each sample once, as shares that draw from a common pool may bring the same one."""
    return list(dict.fromkeys(chain.from_iterable(groups)))
