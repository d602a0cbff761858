"""Holds a site's annotations against the shared model: counts for the cloud, and the texts themselves for the site."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from edge_service.disputes import Dispute
from edge_service.inputs.base import Entity, TextSample
from edge_service.learners.entities.crf import Tags
from edge_service.learners.entities.network import Extraction
from protofed.model.scores import AGREEMENT, Tally

MOST_TEXTS = 500
_MOST_DISPUTES = 50
_CONTEXT = 60  # characters on either side
# No higher, as a model that one site in three has taught otherwise gives the others' type about two thirds.
_LIKELY = 0.5


def review(
    samples: Sequence[TextSample], extractions: Sequence[Extraction], tags: Tags
) -> tuple[list[Tally], list[Dispute]]:
    """How often the model gives an annotation's words its type or another, and where it is surest of another."""
    answers: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    disputes = []
    for sample, extraction in zip(samples, extractions, strict=True):
        for entity, annotated, found, confidence in _readings(sample, extraction, tags):
            if annotated:
                answers[annotated][found] += 1
            if found and found != annotated:
                text = sample.text[max(entity.start - _CONTEXT, 0) : entity.end + _CONTEXT]
                disputes.append(Dispute(text, sample.text[entity.start : entity.end], annotated, found, confidence))
    tallies = []
    for name, counts in sorted(answers.items()):
        others = {found: count for found, count in counts.items() if found and found != name}
        tallies.append(Tally(AGREEMENT, counts[name], counts.total(), name, others))
    return tallies, sorted(disputes, key=lambda dispute: -dispute.confidence)[:_MOST_DISPUTES]


def _readings(
    sample: TextSample, extraction: Extraction, tags: Tags
) -> Iterator[tuple[Entity, str | None, str | None, float]]:
    """Each annotation, and each entity that lacks one: its span, the site's type, the model's, and how sure that is."""
    reviewed = tags.of_types(sample.annotated)
    likely = {(e.start, e.end): (e, sure) for e, sure in extraction.entities.items() if sure > _LIKELY}
    covered = {position for entity in sample.entities for position in range(entity.start, entity.end)}
    for entity in sample.entities:
        if (begin := tags.begin(entity.type)) and reviewed[begin]:
            found, confidence = likely.get((entity.start, entity.end), (None, 0.0))
            yield entity, tags.type_of(begin), found.type if found else None, confidence
    for entity, confidence in likely.values():
        if reviewed[tags.begin(entity.type)] and covered.isdisjoint(range(entity.start, entity.end)):
            yield entity, None, entity.type, confidence
