"""Keeps alive the types that the received model knows and that a site does not annotate.

A text is guessed at once, when it first comes. Guessing again in every round feeds the model its own mistakes.
"""

from collections.abc import Collection, Sequence
from dataclasses import astuple, replace

from edge_service.data.annotations.texts import Entity
from edge_service.data.samples import TextSample
from edge_service.learners.entities.extraction import Report, extract
from edge_service.learners.entities.network import Network
from edge_service.learners.entities.tags import Tags

_CONFIDENT = 0.9

Guesses = dict[str, list[tuple[int, int, str]]]
"""For each text's key, the entities of which the model was sure."""


def guess(texts: Sequence[TextSample], earlier: Guesses, network: Network, report: Report) -> Guesses:
    """An untrained model is sure of nothing, so a job that starts from no model makes no guesses."""
    partial = [text for text in texts if not network.tags.of_types(text.annotated).all()]
    new = [text for text in partial if text.key not in earlier]
    extractions = extract([text.text for text in new], network, report, remember=True)
    known = earlier | {
        text.key: [astuple(entity) for entity, confidence in found.entities.items() if confidence >= _CONFIDENT]
        for text, found in zip(new, extractions, strict=True)
    }
    return {text.key: known[text.key] for text in partial}


def with_guesses(text: TextSample, guesses: Guesses, tags: Tags) -> TextSample:
    """The site's own labels, and the guesses of other types that do not touch them."""
    own = [entity for entity in text.entities if _among(entity, text.annotated, tags)]
    guessed = (Entity(*entity) for entity in guesses.get(text.key, []))
    added = [e for e in guessed if not _among(e, text.annotated, tags) and not any(map(e.overlaps, own))]
    return replace(text, entities=tuple(sorted([*own, *added])))


def _among(entity: Entity, types: Collection[str], tags: Tags) -> bool:
    begin = tags.begin(entity.type)
    return begin is not None and begin in map(tags.begin, types)
