"""Counts correct answers over all, old and new classes."""

from collections import Counter
from collections.abc import Collection, Sequence

from shared.model.scores import Tally


def accuracy_tallies(
    labels: Sequence[str], answers: Sequence[str | None], new_classes: Collection[str], prefix: str = ""
) -> list[Tally]:
    hits = Counter(label for label, answer in zip(labels, answers, strict=True) if label == answer)
    return [
        Tally(f"{prefix}{group}accuracy", hits[label], total, label)
        for label, total in sorted(Counter(labels).items())
        for group in ("", "new_" if label in new_classes else "old_")
    ]
