"""The counts that an edge would send for known answers."""

from collections import Counter

from edge_service.learners import scoring
from protofed.model.scores import Tally


def accuracy_tallies(labels, answers, new_classes):
    tallies = []
    for label in sorted(set(labels)):
        given = Counter(answer for own, answer in zip(labels, answers, strict=True) if own == label)
        mistakes = {answer: count for answer, count in given.items() if answer not in (None, label)}
        tallies += scoring.accuracy(Tally("accuracy", given[label], given.total(), label, mistakes), new_classes)
    return scoring.within_limits(tallies)
