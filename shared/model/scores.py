"""Scores as counts. Edges count, and the cloud pools the counts without knowing what they stand for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field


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
