"""The bounded corpus that a site keeps from round to round."""

import logging
from collections.abc import Sequence
from dataclasses import astuple

from edge_service.data.annotations.texts import Entity
from edge_service.data.samples import TextSample
from edge_service.learners.seam import State

log = logging.getLogger(__name__)


def with_task(state: State, task: Sequence[TextSample], size: int) -> list[TextSample]:
    """The task, then what is remembered, up to `size` texts. A text that comes again brings its corrections."""
    if len(task) > size:
        log.warning("training on %d of this site's %d texts: raise learner.corpus_size for more", size, len(task))
    corpus: dict[str, TextSample] = {}
    for sample in (*task, *_from_state(state)):
        corpus.setdefault(sample.key, sample)
    return list(corpus.values())[:size]


def as_state(corpus: Sequence[TextSample]) -> State:
    return State(notes={"corpus": [[s.text, list(map(astuple, s.entities)), sorted(s.annotated)] for s in corpus]})


def _from_state(state: State) -> list[TextSample]:
    return [
        TextSample(text, tuple(Entity(*entity) for entity in entities), frozenset(annotated))
        for text, entities, annotated in state.notes.get("corpus", [])
    ]
