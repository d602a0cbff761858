"""Finds the plants whose labels contradict the others', from the counts that the edges report.

A plant's class is suspect if much of it is taken for one other class, and far more than at the other plants. So a
class that is hard everywhere is not.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from protofed.alerts import Alert, AlertKind
from protofed.model.scores import AGREEMENT, TRANSFER, Tally
from protofed.names import natural_order, some

_LARGE_SHARE = 0.3
_MOST_OF_IT = 0.7
_SEVERAL_PARTS = 3
_CHANCE = 0.01  # small, as every class of every plant is tried in every round
_MOST_SUSPECTS = 50


@dataclass(frozen=True)
class _Class:
    """One plant's samples of one class."""

    by_others: Tally
    by_all: Tally | None
    """As the whole model names them, which this plant has taught too."""

    @property
    def parts(self) -> int:
        return self.by_others.parts or self.by_others.total

    def taken_for(self, other: str) -> float:
        """The share that both views take for the other class.

        The others' view alone would accuse a plant whose camera differs, or one that a wrong plant has judged.
        """
        return min(_share(tally, other) for tally in (self.by_others, self.by_all) if tally)

    def weighed(self, other: str) -> float:
        """The same, but less if it rests on few parts."""
        return self.taken_for(other) * self.parts / (self.parts + 1)


class _Suspect(NamedTuple):
    plant: str
    label: str
    other: str
    """The class that the plant's samples look like."""


_Classes = Mapping[str, Mapping[str, _Class]]
"""By label, and then by plant."""


def _share(tally: Tally, other: str) -> float:
    return tally.mistaken_for.get(other, 0) / tally.total


def wrong_labels(reports: Iterable[tuple[str, Iterable[Tally]]]) -> list[Alert]:
    """The alerts, given each plant's name and tallies. A plant is blamed only if most of the others contradict it."""
    classes: dict[str, dict[str, _Class]] = {}
    for plant, tallies in reports:
        counted = {(tally.metric, tally.label): tally for tally in tallies if tally.label and tally.total}
        for (metric, label), tally in counted.items():
            if metric in (TRANSFER, AGREEMENT):
                classes.setdefault(label, {})[plant] = _Class(tally, counted.get(("accuracy", label)))

    disputes: dict[frozenset[str], list[_Suspect]] = {}
    for suspect in islice(_suspects(classes), _MOST_SUSPECTS):
        disputes.setdefault(frozenset((suspect.label, suspect.other)), []).append(suspect)
    return sorted(alert for suspects in disputes.values() for alert in _alerts(suspects, classes))


def _alerts(suspects: list[_Suspect], classes: _Classes) -> Iterator[Alert]:
    """Those about one pair of classes."""
    plainest = max(suspects, key=lambda suspect: classes[suspect.label][suspect.plant].weighed(suspect.other))
    _, label, other = plainest
    plants = sorted(classes[label], key=natural_order)
    confusion = {plant: classes[label][plant].weighed(other) for plant in plants}
    if _swapped(classes[label][plainest.plant], classes.get(other, {}).get(plainest.plant)):
        for plant in confusion.keys() & classes[other].keys():
            confusion[plant] += classes[other][plant].weighed(label)
    worst = {plant for plant in plants if confusion[plant] > _MOST_OF_IT * max(confusion.values())}
    blamed = [suspect for suspect in suspects if suspect.plant in worst and 2 * len(worst) < len(plants)]
    for suspect in blamed:
        message = f"{_finding(suspect, classes)}, unlike at the other plants: check those labels"
        yield Alert(AlertKind.WRONG_LABELS, message, suspect.plant)
    if not blamed:
        message = f"{some(plants)} disagree about {label} and {other} ({_finding(plainest, classes)})"
        yield Alert(AlertKind.WRONG_LABELS, f"{message}: compare their labels")


def _finding(suspect: _Suspect, classes: _Classes) -> str:
    plant, label, other = suspect
    tally = classes[label][plant].by_others
    return f"{tally.mistaken_for[other]} of the {tally.total} samples that {plant} labels {label} look like {other}"


def _suspects(classes: _Classes) -> Iterator[_Suspect]:
    for label, plants in sorted(classes.items()):
        for plant, held in plants.items() if len(plants) > 1 else ():
            for other in held.by_others.mistaken_for:
                peers = (peer for name, peer in plants.items() if name != plant)
                if _stands_out(held, peers, other) or _swapped(held, classes.get(other, {}).get(plant)):
                    yield _Suspect(plant, label, other)


def _stands_out(held: _Class, others: Iterable[_Class], other: str) -> bool:
    """Whether clearly more of the class is taken for the other than at the peers, and too much more for chance."""
    share = held.taken_for(other)
    if share < _LARGE_SHARE or round(share * held.parts) < _SEVERAL_PARTS:
        return False
    peers = list(others)
    peer_parts = sum(peer.parts for peer in peers)
    peer_share = sum(peer.taken_for(other) * peer.parts for peer in peers) / peer_parts
    if share - peer_share < _LARGE_SHARE:
        return False
    # A likelihood-ratio test of two proportions, which counts parts and not their shots.
    common = (share * held.parts + peer_share * peer_parts) / (held.parts + peer_parts)
    evidence = held.parts * _divergence(share, common) + peer_parts * _divergence(peer_share, common)
    return math.erfc(math.sqrt(evidence)) < _CHANCE


def _divergence(share: float, expected: float) -> float:
    return sum(p * math.log(p / q) for p, q in ((share, expected), (1 - share, 1 - expected)) if p > 0 and q > 0)


def _swapped(one: _Class, other: _Class | None) -> bool:
    """Whether each is mostly taken for the other. No hard pair is, and of two plants that swap neither stands out."""
    if other is None or max(one.taken_for(other.by_others.label), other.taken_for(one.by_others.label)) < _LARGE_SHARE:
        return False
    return all(
        _share(a.by_others, b.by_others.label) >= _MOST_OF_IT and a.parts > _SEVERAL_PARTS
        for a, b in ((one, other), (other, one))
    )
