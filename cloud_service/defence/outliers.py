"""Which of a step's answers are out of line with the others: pure functions. docs/faults.md gives the reasons."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high, median_low

from cloud_service.defence.checks import BASE, EMBEDDINGS, STATISTICS, WEIGHTS
from shared import limits

Usual = Mapping[str, float]
"""For each group, the largest median norm of any round so far; and as `samples`, the smallest median count."""

_SAMPLES = "samples"
_MAJORITY_FROM = 3
_MOST_ALLOWANCE = 5  # a count is only the edge's own word
# Of the base version's norm. A job that starts from a trained model may never see how far a new class moves it.
_LEAST_USUAL = {WEIGHTS: 0.1, STATISTICS: 0.5}
_CHANGES = {WEIGHTS: "its weights move by", STATISTICS: "its batch-norm statistics move by"}


@dataclass(frozen=True)
class Measures:
    edge_id: int
    norms: Mapping[str, float]
    samples: int = 0
    effort: float = 1.0
    width: int | None = None
    classes: Collection[str] = ()


def usual_after(before: Usual, answers: Sequence[Measures]) -> Usual:
    """It only grows: edges that have learnt their classes hardly move, and one with a new class must still be heard."""
    usual = dict(before)
    for group in (WEIGHTS, STATISTICS, EMBEDDINGS):
        if norms := _norms(answers, group):
            usual[group] = max(before.get(group, 0.0), median_high(norms) if len(norms) > 2 else min(norms))
    if counts := [answer.samples for answer in answers if answer.samples]:
        usual[_SAMPLES] = min(before.get(_SAMPLES, math.inf), median_low(counts))
    return usual


def _norms(answers: Sequence[Measures], group: str) -> list[float]:
    """As they would be at full effort. An edge that took no step says nothing of what is usual."""
    return [a.norms[group] / (a.effort if group in _CHANGES else 1) for a in answers if a.norms.get(group)]


def too_large(answers: Sequence[Measures], before: Usual, ratio: float) -> dict[int, str]:
    """The causes, by edge. Fewer than three answers have no majority, so they are judged only by earlier rounds."""
    usual = usual_after(before, answers)
    causes: dict[int, str] = {}
    for group in (WEIGHTS, STATISTICS, EMBEDDINGS):
        count = len(_norms(answers, group))
        if group not in before and count < _MAJORITY_FROM:
            continue
        typical = usual[group] if count > 1 else before[group]
        if group in BASE:
            typical = max([typical, *(_LEAST_USUAL[group] * a.norms.get(BASE[group], 0.0) for a in answers)])
        for answer in answers:
            # More samples mean more steps, and so a longer way.
            more = answer.samples / usual.get(_SAMPLES, 1) if group == WEIGHTS else 1
            allowance = min(math.sqrt(max(more, 1)), _MOST_ALLOWANCE)
            if (norm := answer.norms.get(group, 0.0)) > ratio * allowance * typical:
                what = _CHANGES.get(group, "its embeddings have a length of")
                cause = f"{what} {norm:.3g}, which is {norm / typical:.3g} times the usual {typical:.3g}"
                causes.setdefault(answer.edge_id, f"{cause} (bounds.norm_ratio is {ratio:g})")
    return causes


def odd_widths(answers: Sequence[Measures]) -> dict[int, str]:
    """Until there is a classifier, only the other edges can show what width is right."""
    widths = Counter(answer.width for answer in answers if answer.width)
    common = widths.most_common(1)[0][0] if widths else None
    odd = [answer for answer in answers if answer.width not in (None, common)]
    return {answer.edge_id: f"its prototypes are {answer.width} wide, and the others' {common}" for answer in odd}


def too_many_classes(answers: Sequence[Measures], known: Collection[str]) -> dict[int, str]:
    """If the model cannot hold all the classes, the edge that brings the most new ones."""
    width = max((answer.width or 1 for answer in answers), default=1)
    most = min(limits.CLASSES, limits.PROTOTYPE_VALUES // width)
    if (total := len({*known, *(name for answer in answers for name in answer.classes)})) <= most:
        return {}
    worst = max(answers, key=lambda answer: len(set(answer.classes).difference(known)))
    return {worst.edge_id: f"with its classes the model would have {total}, past the limit of {most} at this width"}
