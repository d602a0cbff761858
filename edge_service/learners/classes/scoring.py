"""Counts correct answers over all, old and new classes, and what the wrong ones were."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from edge_service.data.samples import Sample
from edge_service.learners.classes.embedder import Embedder
from edge_service.learners.classes.examples import Example, renamed, union
from edge_service.learners.classes.nearest import Nearest
from edge_service.learners.seam import State, Turn
from shared import limits
from shared.job.class_names import ClassNames
from shared.model.scores import WITH_MEMORY, Tally

_MISTAKE_BYTES = 128 * 1024  # of names, as the report must fit in one message


def score(
    classifiers: Mapping[str, Nearest], embedder: Embedder, state: State, held_out: Sequence[Sample], turn: Turn
) -> list[Tally]:
    """Each classifier's metrics begin with its key. Answers are renamed too, since a version may predate a mapping."""
    labels: list[str] = []
    answers: dict[str, list[str | None]] = {prefix: [] for prefix in classifiers}
    for batch in embedder.batches(held_out, turn.report):
        if examples := renamed(batch, turn.names):
            labels += [example.label for example in examples]
            embeddings = embedder.embed(examples)
            for prefix, classifier in classifiers.items():
                answers[prefix] += [name and turn.names(name) for name in classifier.names(embeddings)]
    new_classes = list(filter(None, map(turn.names, state.notes.get("task_classes", []))))
    return [tally for prefix in answers for tally in accuracy_tallies(labels, answers[prefix], new_classes, prefix)]


def recalls(nearest: Nearest, unseen: Sequence[Example], memory: Sequence[Example], names: ClassNames) -> list[Tally]:
    """The gate's counts, of examples whose inputs are embeddings. A class too small to hold any out has its memory.

    They go by this site's own class names, which stay the same when the job's rules change.
    """
    tallies = []
    for metric, examples in (("accuracy", unseen), (WITH_MEMORY, union(unseen, memory))):
        if counted := [example for example in examples if names(example.label)]:
            answers = zip(counted, nearest.names(np.stack([example.input for example in counted])), strict=True)
            hits = Counter(e.label for e, answer in answers if answer and names(answer) == names(e.label))
            totals = Counter(example.label for example in counted)
            tallies += [Tally(metric, hits[label], total, label) for label, total in sorted(totals.items())]
    return tallies


def accuracy_tallies(
    labels: Sequence[str], answers: Sequence[str | None], new_classes: Collection[str], prefix: str = ""
) -> list[Tally]:
    hits = Counter(label for label, answer in zip(labels, answers, strict=True) if label == answer)
    mistakes = {} if prefix else _commonest_mistakes(labels, answers)  # only the served classifier's
    tallies = []
    for label, total in sorted(Counter(labels).items()):
        tallies += [
            Tally(f"{prefix}accuracy", hits[label], total, label, mistakes.get(label, {})),
            Tally(f"{prefix}{'new' if label in new_classes else 'old'}_accuracy", hits[label], total, label),
        ]
    return tallies


def _commonest_mistakes(labels: Sequence[str], answers: Sequence[str | None]) -> dict[str, dict[str, int]]:
    """For each true class, how often it was taken for each other one."""
    pairs = Counter(
        (label, answer) for label, answer in zip(labels, answers, strict=True) if answer and answer != label
    )
    mistakes: dict[str, dict[str, int]] = {}
    room = _MISTAKE_BYTES
    for (label, answer), count in pairs.most_common(limits.MISTAKES):
        if (room := room - len(answer.encode())) >= 0:
            mistakes.setdefault(label, {})[answer] = count
    return mistakes
