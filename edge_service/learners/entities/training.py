"""What the `entities` learner trains on: a site's corpus, guesses at what it does not annotate, and the loss."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from operator import attrgetter

import numpy as np
import torch
from numpy.typing import NDArray

from edge_service.encoders.text import Window
from edge_service.inputs.base import Entity, TextSample
from edge_service.learners.entities.crf import OUTSIDE, Allowed, TagPath, Tags
from edge_service.learners.entities.links import LinkLabels, Pairs
from edge_service.learners.entities.matches import Shares, Unmatched, with_matches
from edge_service.learners.entities.network import Network, Report, extract, spans_of
from edge_service.learners.seam import State
from protofed.names import folded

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
    weight: float
    matched: NDArray[np.bool_]
    """For each position and type, whether a term list matches there."""
    unmatched: Unmatched
    links: LinkLabels | None


def with_task(state: State, task: Sequence[TextSample], size: int) -> list[TextSample]:
    """The corpus for a round: the task, then the texts kept so far, up to `size`.

    A text that comes again brings its corrections. A raw order never takes the place of an annotated text.
    """
    if len(task) > size:
        log.warning("training on %d of this site's %d texts: raise learner.corpus_size for more", size, len(task))
    corpus: dict[str, TextSample] = {}
    for sample in (*task, *_from_state(state)):
        corpus.setdefault(sample.key, sample)
    return sorted(corpus.values(), key=lambda sample: not sample.annotated)[:size]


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
    """The site's own labels, and the guesses of other types that touch neither them nor a match."""
    own = [entity for entity in text.entities if _among(entity, text.annotated, tags)]
    guessed = (Entity(*entity) for entity in guesses.get(text.key, []))
    taken = [*own, *text.matches]
    added = [e for e in guessed if not _among(e, text.annotated, tags) and not any(map(e.overlaps, taken))]
    return replace(text, entities=tuple(sorted([*own, *added])))


def _among(entity: Entity, types: Collection[str], tags: Tags) -> bool:
    begin = tags.begin(entity.type)
    return begin is not None and begin in map(tags.begin, types)


def training_examples(
    sample: TextSample, network: Network, *, partial: bool, listed: Collection[str] = (), weight: float = 1.0
) -> list[TrainingExample]:
    """One example for each window. Without `partial`, every O is taken at its word, as in FedAvg and FedAmend.

    `listed` are the types that the site's term lists match anywhere.
    """
    tags, tokenised = network.tags, network.encoder.tokenise(sample.text)
    path, matches = (tags.path(entities, tokenised.spans) for entities in (sample.entities, sample.matches))
    path, allowed = with_matches(path, tags.allowed(path, sample.annotated if partial else tags.types), matches, tags)
    matched = (matches[:, None] + 1) // 2 == np.arange(1, len(tags.types) + 1)
    # A guess is among the words that the share is of, or each round of guesses would raise the share further.
    annotated = tags.of_types(sample.annotated)
    is_open = (matches == OUTSIDE) & ((path == OUTSIDE) | ~annotated[path])
    unmatched = is_open[:, None] & (tags.of_types(listed if partial else ()) & ~annotated)[1::2]
    examples = []
    for window in tokenised.windows:
        # No legal path begins inside an entity, so the rest of one that the window cuts is left out.
        beginnings = np.flatnonzero(~tags.inside[path[window.start : window.stop]])
        if len(beginnings):
            window = replace(window, firsts=window.firsts[beginnings[0] :], start=window.start + int(beginnings[0]))
            own = slice(window.start, window.stop)
            links = _link_labels(sample, path[own], tokenised.spans[own], network)
            examples.append(
                TrainingExample(window, path[own], allowed[own], weight, matched[own], unmatched[own], links)
            )
    return examples


def _link_labels(
    sample: TextSample, path: TagPath, places: Sequence[tuple[int, int]], network: Network
) -> LinkLabels | None:
    """The links within one window, if any were looked for. Nobody has seen a guess or a match, so those have no say."""
    numbers = {folded(name): number for number, name in enumerate(network.link_types)}
    known = np.array([name in map(folded, sample.linked) for name in numbers], bool)
    if not known.any():
        return None
    annotated = network.tags.of_types(sample.annotated)
    spans = [span for span in spans_of(path, network.tags) if annotated[path[span.first]]]
    pairs = Pairs.of(spans)
    rows = {(head, tail): row for row, (head, tail) in enumerate(pairs.ends.tolist())}
    at = {place: n for n, span in enumerate(spans) for place in range(places[span.first][0], places[span.stop - 1][1])}
    linked = np.zeros((len(rows), len(known)), bool)
    for link in sample.links:
        ends = at.get(link.head.start), at.get(link.tail.start)
        if ends in rows and folded(link.type) in numbers:
            linked[rows[ends], numbers[folded(link.type)]] = True
    return LinkLabels(pairs, linked, known) if rows else None


def listed_shares(examples: Sequence[TrainingExample]) -> Shares:
    matched, unmatched = (
        np.sum([example.weight * positions(example).sum(0) for example in examples], 0)
        for positions in (attrgetter("matched"), attrgetter("unmatched"))
    )
    return Shares(np.atleast_1d(matched), np.atleast_1d(unmatched))


def batch_loss(batch: Sequence[TrainingExample], network: Network, shares: Shares) -> torch.Tensor:
    """The mean over the batch of three terms: for the tags, for the shares of listed types, and for the links."""
    head = network.head
    emissions, features = network([example.window for example in batch])
    losses = head.chain.losses(emissions, [example.path for example in batch], [example.allowed for example in batch])
    loss = (losses * losses.new_tensor([example.weight for example in batch])).mean()
    counted = np.concatenate([example.weight * example.unmatched for example in batch])
    if counted.any():
        loss = loss + shares.loss(head.chain.marginals(emissions), losses.new_tensor(counted)) / len(batch)
    linked = {example.links: rows for example, rows in zip(batch, features, strict=True) if example.links}
    if head.links and linked:
        loss = loss + head.links.loss(list(linked.values()), list(linked)) / len(batch)
    return loss


def batches(examples: Sequence[TrainingExample], size: int, random: np.random.Generator) -> list[list[TrainingExample]]:
    """One epoch, in random order. A batch's windows are of about one length, so that little of it is padding."""
    lengths = np.array([len(example.window.tokens) for example in examples]) * random.uniform(0.8, 1.25, len(examples))
    ordered = [examples[index] for index in np.argsort(lengths)]
    return [ordered[start : start + size] for start in random.permutation(range(0, len(ordered), size))]
