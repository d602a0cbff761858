"""What a window of a labelled text teaches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_service.data.samples import TextSample
from edge_service.encoders.text.tokens import Window
from edge_service.learners.entities.network import Network
from edge_service.learners.entities.tags import Allowed, Path


@dataclass(frozen=True, eq=False)
class Lesson:
    window: Window
    path: Path
    """One of the paths that `allowed` leaves open."""
    allowed: Allowed


def lessons_of(sample: TextSample, network: Network, *, partial: bool) -> list[Lesson]:
    """Without `partial`, every O is taken at its word, as FedAvg and FedAmend take it."""
    tags, tokenised = network.tags, network.encoder.tokenise(sample.text)
    path = tags.path(sample.entities, tokenised.spans)
    allowed = tags.allowed(path, sample.annotated if partial else tags.types)
    lessons = []
    for window in tokenised.windows:
        # No legal path begins inside an entity, so the rest of one that the window cuts is left out.
        beginnings = np.flatnonzero(~tags.inside[path[window.start : window.stop]])
        if len(beginnings):
            window = replace(window, firsts=window.firsts[beginnings[0] :], start=window.start + int(beginnings[0]))
            lessons.append(Lesson(window, path[window.start : window.stop], allowed[window.start : window.stop]))
    return lessons


def batches(lessons: Sequence[Lesson], size: int, random: np.random.Generator) -> list[list[Lesson]]:
    """One epoch, in random order. A batch's windows are of about one length, so that little of it is padding."""
    lengths = np.array([len(lesson.window.tokens) for lesson in lessons]) * random.uniform(0.8, 1.25, len(lessons))
    ordered = [lessons[index] for index in np.argsort(lengths)]
    return [ordered[start : start + size] for start in random.permutation(range(0, len(ordered), size))]
