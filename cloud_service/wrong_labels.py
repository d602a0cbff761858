"""Finds the plants whose labels contradict the others', from the counts that the edges report.

A plant's class is suspect if much of it is taken for one other class, and far more than at the other plants. So a
class that is hard everywhere is not.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from protofed.alerts import Alert, AlertKind
from protofed.model.scores import AGREEMENT, TRANSFER, Tally
from protofed.names import natural_order, some

_LARGE_SHARE = 0.3
_MOST_OF_IT = 0.7
_SEVERAL_PARTS = 3
_CHANCE = 0.002  # small, as every class of every plant is tried in every round
_MOST_ALERTS = 20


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

        The others' view alone would accuse a plant whose camera differs, and one that is judged by a wrong plant.
        """
        return min(_share(tally, other) for tally in (self.by_others, self.by_all) if tally)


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

    alerts: dict[object, Alert] = {}
    for plant, label, other in _suspects(classes):
        plants = classes[label]
        own, share = plants[plant].by_others, plants[plant].taken_for(other)
        found = f"{own.mistaken_for[other]} of {own.total} samples that {plant} labels {label} look like {other}"
        if 2 * sum(held.taken_for(other) > share / 2 for held in plants.values()) < len(plants):
            message = f"{found}, unlike the other plants' {label}: check those labels at {plant}"
            alerts[plant, label, other] = Alert(AlertKind.WRONG_LABELS, message, plant)
        else:
            names = some(sorted(plants, key=natural_order))
            message = f"{names} disagree about {label} and {other} ({found}): compare their labels"
            alerts.setdefault(frozenset((label, other)), Alert(AlertKind.WRONG_LABELS, message))
        if len(alerts) == _MOST_ALERTS:
            break
    blamed = {frozenset(key[1:]) for key in alerts if isinstance(key, tuple)}
    return sorted(alert for key, alert in alerts.items() if key not in blamed)


def _suspects(classes: Mapping[str, Mapping[str, _Class]]) -> Iterator[tuple[str, str, str]]:
    """Each plant and class that is suspect, with the class that it looks like."""
    for label, plants in sorted(classes.items()):
        for plant, held in plants.items() if len(plants) > 1 else ():
            for other in held.by_others.mistaken_for:
                share = held.taken_for(other)
                if share < _LARGE_SHARE or round(share * held.parts) < _SEVERAL_PARTS:
                    continue
                peers = [peer for name, peer in plants.items() if name != plant]
                if _stands_out(held, peers, other) or _swapped(held, classes.get(other, {}).get(plant)):
                    yield plant, label, other


def _stands_out(held: _Class, peers: list[_Class], other: str) -> bool:
    """Whether clearly more of the class is taken for the other than at the peers, and too much more for chance."""
    share, peer_parts = held.taken_for(other), sum(peer.parts for peer in peers)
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
    return other is not None and all(
        _share(a.by_others, b.by_others.label) >= _MOST_OF_IT and a.parts > _SEVERAL_PARTS
        for a, b in ((one, other), (other, one))
    )
