"""Scores as counts. Edges count, and the cloud pools the counts without knowing what they stand for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

WITH_MEMORY = "with_memory"
"""The gate's count of a class's held-out and remembered samples together. Every class has some of those."""
_RECALLS = ("accuracy", "recall", WITH_MEMORY)  # by class, by entity type, and by class again


@dataclass(frozen=True)
class Tally:
    """`hits / total` is the metric, for the class `label` if there is one."""

    metric: str
    hits: int
    total: int
    label: str = ""
    mistaken_for: Mapping[str, int] = field(default_factory=dict, hash=False)
    """On a class's `accuracy`: how many of its misses were taken for each other class. It may leave some out."""


@dataclass(frozen=True)
class Scores:
    """One edge's counts for a version and, if it was asked for them, for the promoted one on the same samples."""

    tallies: Sequence[Tally]
    promoted: Sequence[Tally] = ()
    gate: Sequence[Tally] = ()
    """What to compare with `promoted` in place of `tallies`, from a learner that has counts of its own for that."""


@dataclass(frozen=True)
class Fall:
    """The change in one class's recall between two versions: how many of `total` samples each names rightly."""

    before: int
    after: int
    total: int

    @property
    def lost(self) -> int:
        return self.before - self.after

    def exceeds(self, tolerance: float) -> bool:
        """Whether more than this fraction is lost. One sample is no evidence, however few a class has."""
        return self.lost > max(tolerance * self.total, 1)

    def __str__(self) -> str:
        return f"from {self.before} to {self.after} of {self.total}"


def compare_recalls(before: Iterable[Tally], after: Iterable[Tally]) -> dict[str, list[Fall]]:
    """For each class, the change in each count of its recall: that of its held-out samples first."""
    now = {(tally.label, tally.metric): tally.hits for tally in after}
    falls: dict[str, list[Fall]] = {}
    for old in sorted(before, key=lambda tally: tally.total):
        if old.label and old.total and old.metric in _RECALLS:
            falls.setdefault(old.label, []).append(Fall(old.hits, now.get((old.label, old.metric), 0), old.total))
    return falls


def pool(tallies: Iterable[Tally]) -> dict[str, float]:
    """Each metric over all edges and labels. One with a total of 0, such as the precision of no answers, is 0."""
    hits: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for tally in tallies:
        hits[tally.metric] += tally.hits
        totals[tally.metric] += tally.total
    return {metric: hits[metric] / max(total, 1) for metric, total in sorted(totals.items())}


def pool_by_label(tallies: Iterable[Tally]) -> dict[str, dict[str, float]]:
    groups: dict[str, list[Tally]] = {}
    for tally in tallies:
        if tally.label:
            groups.setdefault(tally.label, []).append(tally)
    return {label: pool(group) for label, group in sorted(groups.items())}
