"""Which waiting samples may be taught. Two uploads that differ by one sample would reveal it."""

from collections import Counter
from collections.abc import Mapping

from shared.job.class_names import ClassNames

Change = tuple[str | None, str]
"""The class that samples leave, if they are corrections, and the class that they join."""


def releasable(waiting: Mapping[Change, int], minimum: int, names: ClassNames) -> set[Change]:
    """The most changes that alter every class which they touch by `minimum` samples or more."""
    changes = {(was, label) for was, label in waiting if was or not label or names(label)}
    while True:
        touched = touches({change: waiting[change] for change in changes})
        kept = {change for change in changes if all(touched[name] >= minimum for name in change if name is not None)}
        if kept == changes:
            return kept
        changes = kept


def touches(waiting: Mapping[Change, int]) -> Counter[str]:
    touched = Counter[str]()
    for change, count in waiting.items():
        touched.update({name: count for name in change if name is not None})
    return touched
