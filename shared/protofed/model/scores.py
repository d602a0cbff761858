"""Scores as counts. Edges count, and the cloud pools the counts without knowing what they stand for."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from protofed.names import folded

TRANSFER = "transfer_accuracy"
"""A plant's own samples, named by what the other plants alone have taught. Only classes that they have are counted."""
AGREEMENT = "agreement"
"""The same under a trained network, which has seen the samples: it shows wrong labels, and predicts no new plant."""
WITH_MEMORY = "with_memory"
"""The gate's count of a class's held-out and remembered samples together. Every class has some of those."""
_RECALLS = ("accuracy", "recall", "link_recall", WITH_MEMORY)  # by class, entity type, link type, and class again
BINS_PER_DOUBLING = 16
BINS = range(-6 * BINS_PER_DOUBLING, 10 * BINS_PER_DOUBLING + 1)
"""Bin b has the scores above 2^((b - 1) / 16), up to 2^(b / 16). The first and the last have all beyond them too."""


@dataclass(frozen=True)
class Tally:
    """`hits / total` is the metric, for the class `label` if there is one."""

    metric: str
    hits: int
    total: int
    label: str = ""
    mistaken_for: Mapping[str, int] = field(default_factory=dict, hash=False)
    """On a class's `accuracy`: how many of its misses were taken for each other class. It may leave some out."""
    parts: int = 0
    """How many independent parts or runs the samples are of. 0 if each is its own."""
    histogram: Mapping[int, int] = field(default_factory=dict, hash=False)
    """On a class's `false_rejects` or `escapes`: how many of its samples have a `score` in each of the `BINS`."""


@dataclass(frozen=True)
class Scores:
    """One edge's counts for a version and, if it was asked for them, for the promoted one on the same samples."""

    tallies: Sequence[Tally]
    promoted: Sequence[Tally] = ()
    gate: Sequence[Tally] = ()
    """What to compare with `promoted` in place of `tallies`, from a learner that has counts of its own for that."""
    likely: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """In a private job: the `likely_recalls` under the two versions, which the cloud cannot work out."""


@dataclass(frozen=True)
class Fall:
    """The change in one class's recall between two versions: how many of `total` samples each names rightly."""

    before: int
    after: int
    total: int
    parts: int = 0

    @property
    def lost(self) -> int:
        return self.before - self.after

    def exceeds(self, tolerance: float) -> bool:
        """Whether more than this fraction is lost, by more than a standard error if the parts have been counted.

        One part is no evidence, however often it was shot.
        """
        if not self.parts or self.lost <= 0:
            return self.lost > max(tolerance * self.total, 1)
        noise = math.sqrt(self.lost * (self.total - self.lost) / self.parts)
        return self.lost > max(tolerance * self.total + noise, self.total / self.parts)

    def __str__(self) -> str:
        return f"from {self.before} to {self.after} of {self.total}"


def verdict_tallies(label: str, scores: Iterable[float], *, is_good: bool) -> list[Tally]:
    """A class's `escapes`, or for good parts its `false_rejects` and `false_alarms`. A score above 1 fails.

    A single sample gives none, since its counts would be its answer.
    """
    values = list(map(float, scores))
    if (total := len(values)) < 2:
        return []
    fails, bins = sum(value > 1 for value in values), histogram(values)
    if is_good:
        return [Tally("false_alarms", fails, total, label), Tally("false_rejects", fails, total, label, histogram=bins)]
    return [Tally("escapes", total - fails, total, label, histogram=bins)]


def histogram(scores: Iterable[float]) -> dict[int, int]:
    """The count in each of the `BINS` that has any. The bins above 0 have exactly the scores that fail."""
    places = (BINS_PER_DOUBLING * math.log2(score) if score > 0 else -math.inf for score in scores)
    return dict(Counter(sorted(math.ceil(min(max(place, BINS[0]), BINS[-1])) for place in places)))


def compare_recalls(before: Iterable[Tally], after: Iterable[Tally]) -> dict[str, list[Fall]]:
    """For each class, the change in each count of its recall: that of its held-out samples first."""
    now = {(tally.label, tally.metric): tally.hits for tally in after}
    falls: dict[str, list[Fall]] = {}
    for old in sorted(before, key=lambda tally: tally.total):
        if old.label and old.total and old.metric in _RECALLS:
            fall = Fall(old.hits, now.get((old.label, old.metric), 0), old.total, old.parts)
            falls.setdefault(old.label, []).append(fall)
    return falls


def pool(tallies: Iterable[Tally]) -> dict[str, float]:
    """Each metric over all edges and labels. One with a total of 0, such as the precision of no answers, is 0."""
    hits: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for tally in tallies:
        hits[tally.metric] += tally.hits
        totals[tally.metric] += tally.total
    return {metric: hits[metric] / max(total, 1) for metric, total in sorted(totals.items())}


def summarise(tallies: Iterable[Tally]) -> dict[str, float]:
    """A version's metrics: those of `pool`, and those in which every class counts alike."""
    tallies = [tally for tally in tallies if tally.total or tally.metric != "accuracy"]
    metrics = pool(tallies)
    if recalls := _by_class(tallies, "accuracy"):
        metrics |= balanced_accuracy(recalls)
    if transferred := _by_class(tallies, TRANSFER):
        metrics[TRANSFER] = fmean(tally.hits / tally.total for tally in transferred)
    return dict(sorted(metrics.items()))


def balanced_accuracy(classes: Sequence[Tally]) -> dict[str, float]:
    """The mean of the classes' recalls, and its 95% interval.

    This is Price and Bonett's interval for a mean of proportions. It counts parts, and not their shots.
    """
    extra = 2 / len(classes)  # successes, and as many failures
    sizes = [(tally.parts or tally.total) + 2 * extra for tally in classes]
    shares = [(t.hits / t.total * (size - 2 * extra) + extra) / size for t, size in zip(classes, sizes, strict=True)]
    margin = 1.96 * math.sqrt(sum(p * (1 - p) / size for p, size in zip(shares, sizes, strict=True))) / len(classes)
    mean = fmean(tally.hits / tally.total for tally in classes)
    return {
        "balanced_accuracy": mean,
        "balanced_accuracy_low": max(min(fmean(shares) - margin, mean), 0),
        "balanced_accuracy_high": min(max(fmean(shares) + margin, mean), 1),
    }


def unscored_classes(tallies: Iterable[Tally], classes: Iterable[str]) -> list[str]:
    """Those of a version's `classes`, and of the edges' own, whose recall no edge has been able to count."""
    recalls = [tally for tally in tallies if tally.metric == "accuracy" and tally.label]
    scored = {folded(tally.label) for tally in recalls if tally.total}
    return sorted({name for name in (*classes, *(tally.label for tally in recalls)) if folded(name) not in scored})


def _by_class(tallies: Iterable[Tally], metric: str) -> list[Tally]:
    """Each class's counts of the metric, added up over the edges."""
    sums: dict[str, Tally] = {}
    for tally in tallies:
        if tally.metric == metric and tally.label and tally.total:
            before = sums.get(tally.label, Tally(metric, 0, 0))
            parts = before.parts + (tally.parts or tally.total)
            sums[tally.label] = Tally(metric, before.hits + tally.hits, before.total + tally.total, parts=parts)
    return [sums[label] for label in sorted(sums)]


def pool_by_label(tallies: Iterable[Tally]) -> dict[str, dict[str, float]]:
    groups: dict[str, list[Tally]] = {}
    for tally in tallies:
        if tally.label and (tally.total or tally.metric != "accuracy"):
            groups.setdefault(tally.label, []).append(tally)
    return {label: pool(group) for label, group in sorted(groups.items())}
