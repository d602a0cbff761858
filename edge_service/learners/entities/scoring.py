"""Counts exact matches of entities, by type, and correct tags."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_service.data.samples import TextSample
from edge_service.learners.entities.extraction import Extraction
from edge_service.learners.entities.tags import OUTSIDE, Tags
from shared.model.scores import Tally


def entity_tallies(samples: Sequence[TextSample], extractions: Sequence[Extraction], tags: Tags) -> list[Tally]:
    """A text is scored only on the types that it was annotated for: its labels say nothing of the others."""
    labelled, found, right = Counter[str](), Counter[str](), Counter[str]()
    right_tags = positions = 0
    for sample, extraction in zip(samples, extractions, strict=True):
        scored = tags.of_types(sample.annotated)
        truth, answers = (
            {replace(e, type=tags.type_of(begin)) for e in entities if (begin := tags.begin(e.type)) and scored[begin]}
            for entities in (sample.entities, extraction.entities)
        )
        for counter, entities in ((labelled, truth), (found, answers), (right, truth & answers)):
            counter.update(entity.type for entity in entities)
        answer_path = np.where(scored[extraction.path], extraction.path, OUTSIDE)
        right_tags += int((tags.path(sorted(truth), extraction.spans) == answer_path).sum())
        positions += len(extraction.spans)
    tallies = [Tally("token_accuracy", right_tags, positions)] if positions else []
    for name in sorted(labelled + found):
        tallies += [
            Tally("precision", right[name], found[name], name),
            Tally("recall", right[name], labelled[name], name),
            Tally("f1", 2 * right[name], found[name] + labelled[name], name),
        ]
    return tallies
