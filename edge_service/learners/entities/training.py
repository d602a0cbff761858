"""What the `entities` learner trains on: a site's corpus, and guesses at the types that it does not annotate."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from edge_service.encoders.text import Window
from edge_service.inputs.base import Entity, TextSample
from edge_service.learners.entities.crf import Allowed, TagPath, Tags
from edge_service.learners.entities.network import Network, Report, extract
from edge_service.learners.seam import State

log = logging.getLogger(__name__)

_CONFIDENT = 0.9

Guesses = dict[str, list[tuple[int, int, str]]]
"""Pseudo-labels: for each text's key, the entities of which the model was sure."""


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """One window of a labelled text."""

    window: Window
    path: TagPath
    """One of the paths that `allowed` leaves open."""
    allowed: Allowed


def with_task(state: State, task: Sequence[TextSample], size: int) -> list[TextSample]:
    """The corpus for a round: the task, then the texts kept so far, up to `size`.

    A text that comes again brings its corrections.
    """
    if len(task) > size:
        log.warning("training on %d of this site's %d texts: raise learner.corpus_size for more", size, len(task))
    corpus: dict[str, TextSample] = {}
    for sample in (*task, *_from_state(state)):
        corpus.setdefault(sample.key, sample)
    return list(corpus.values())[:size]


def as_state(corpus: Sequence[TextSample]) -> State:
    return State(notes={"corpus": [sample.stored() for sample in corpus]})


def _from_state(state: State) -> list[TextSample]:
    return list(map(TextSample.from_stored, state.notes.get("corpus", [])))


def guess(texts: Sequence[TextSample], earlier: Guesses, network: Network, report: Report) -> Guesses:
    """Label the texts with the received model, to keep alive the types that this site does not annotate.

    A text is labelled once, when it first comes: doing so in every round feeds the model its own mistakes. An untrained
    model is sure of nothing, so a job that starts from no model makes no guesses.
    """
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


def training_examples(sample: TextSample, network: Network, *, partial: bool) -> list[TrainingExample]:
    """One example for each window. Without `partial`, every O is taken at its word, as in FedAvg and FedAmend."""
    tags, tokenised = network.tags, network.encoder.tokenise(sample.text)
    path = tags.path(sample.entities, tokenised.spans)
    allowed = tags.allowed(path, sample.annotated if partial else tags.types)
    examples = []
    for window in tokenised.windows:
        # No legal path begins inside an entity, so the rest of one that the window cuts is left out.
        beginnings = np.flatnonzero(~tags.inside[path[window.start : window.stop]])
        if len(beginnings):
            window = replace(window, firsts=window.firsts[beginnings[0] :], start=window.start + int(beginnings[0]))
            positions = slice(window.start, window.stop)
            examples.append(TrainingExample(window, path[positions], allowed[positions]))
    return examples


def batches(examples: Sequence[TrainingExample], size: int, random: np.random.Generator) -> list[list[TrainingExample]]:
    """One epoch, in random order. A batch's windows are of about one length, so that little of it is padding."""
    lengths = np.array([len(example.window.tokens) for example in examples]) * random.uniform(0.8, 1.25, len(examples))
    ordered = [examples[index] for index in np.argsort(lengths)]
    return [ordered[start : start + size] for start in random.permutation(range(0, len(ordered), size))]
