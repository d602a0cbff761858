"""Counts exact matches of entities, for a job's scores and for `evaluate`. It imports no torch."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from edge_service.inputs.base import Entity, TextSample
from protofed.model.scores import Tally
from protofed.names import folded


def comparable(sample: TextSample, found: Iterable[Entity], types: Collection[str]) -> tuple[set[Entity], set[Entity]]:
    """The labelled entities and the found ones, spelt as the job's `types`.

    A text is scored only on the types that it was annotated for: its labels say nothing of the others.
    """
    annotated = set(map(folded, sample.annotated))
    scored = {folded(name): name for name in types if folded(name) in annotated}
    truth, answers = (
        {replace(entity, type=name) for entity in entities if (name := scored.get(folded(entity.type)))}
        for entities in (sample.entities, found)
    )
    return truth, answers


def match_tallies(texts: Iterable[tuple[set[Entity], set[Entity]]]) -> list[Tally]:
    """Each type's precision, recall and F1, from what `comparable` gives for each text."""
    labelled, found, right = Counter[str](), Counter[str](), Counter[str]()
    for truth, answers in texts:
        for counter, entities in ((labelled, truth), (found, answers), (right, truth & answers)):
            counter.update(entity.type for entity in entities)
    tallies = []
    for name in sorted(labelled + found):
        tallies += [
            Tally("precision", right[name], found[name], name),
            Tally("recall", right[name], labelled[name], name),
            Tally("f1", 2 * right[name], found[name] + labelled[name], name),
        ]
    return tallies
