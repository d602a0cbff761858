"""The `entities` learner. docs/methods.md gives its three methods."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from edge_service.disputes import Dispute
from edge_service.encoders.pinning import current_pin
from edge_service.hardware import Host
from edge_service.inputs.base import TextSample
from edge_service.learners import weights
from edge_service.learners.entities import review, training
from edge_service.learners.entities.counting import LINK, comparable, comparable_links, match_tallies
from edge_service.learners.entities.crf import OUTSIDE, Tags
from edge_service.learners.entities.matches import raw_weight
from edge_service.learners.entities.network import Extraction, Head, Network, carry_over, extract
from edge_service.learners.entities.training import TrainingExample, batches, guess, training_examples, with_guesses
from edge_service.learners.seam import Model, Start, State, Trained, Turn, require_same
from edge_service.learners.weights import Proximal
from protofed.errors import BadInput, suggestion
from protofed.job.learners import EntitySettings
from protofed.model.prototypes import PrototypeSet
from protofed.model.scores import Tally
from protofed.model.tensors import Array
from protofed.names import folded, some

log = logging.getLogger(__name__)

_MAX_GRADIENT_NORM = 5.0
_TEXTS_AT_ONCE = 256
_BATCH_TEXTS, _BATCH_CHARACTERS = 32, 2000  # of requests that are answered together


class EntityLearner:
    Settings = EntitySettings

    def __init__(self, settings: EntitySettings, host: Host) -> None:
        self._settings = settings
        self._network = Network(settings, host.models).to(host.device)
        self._weights = weights.Loaded(self._network)
        self._tags = self._network.tags
        encoder = self._network.encoder
        if current_pin().first_format:
            self.frozen_sha256 = weights.fingerprint(self._network, encoder.tokenise.vocabulary_sha256)
        else:
            self.frozen_sha256 = encoder.fingerprint()

    def initialise(self, start: Start | None) -> Mapping[str, Array]:
        head = weights.export_weights(Head(self._network.encoder.width, self._settings, self._tags))
        fresh = {f"head.{name}": array for name, array in head.items()}
        if start is None:
            return weights.export_weights(self._network) | fresh
        earlier = EntitySettings.check(start.settings)
        require_same(self._settings, earlier, "trained_layers", "lstm_width")
        if lost := [name for name in earlier.types if not self._tags.begin(name)]:
            raise BadInput(f"the model to start from has the types {', '.join(lost)}: add them to learner.types")
        if lost := [name for name in earlier.links if folded(name) not in map(folded, self._settings.links)]:
            raise BadInput(f"the model to start from has the links {', '.join(lost)}: add them to learner.links")
        return carry_over(fresh, self._settings, start.tensors, earlier)

    def train(self, base: Model, state: State, task: Sequence[TextSample], turn: Turn) -> Trained:
        settings, network = self._settings, self._network
        self._weights.load_for_training(base.tensors)
        corpus = training.with_task(state, task, settings.corpus_size)
        listed = {match.type for text in corpus for match in text.matches}
        texts = [text for text in corpus if text.annotated or listed]  # raw orders teach nothing without a list
        labelled = sorted(listed.union(*(text.annotated for text in texts)))
        if texts:
            self._check_types(labelled, {name for text in texts for name in text.linked}, first_round=not state.notes)
        partial, raw = settings.method == "partial-labels", raw_weight(texts)
        guesses = guess(texts if partial else [], state.notes.get("guesses", {}), network, lambda _: turn.report(0.0))
        text_weights = [1.0 if text.annotated else raw for text in texts]
        examples = [
            example
            for text, weight in zip(texts, text_weights, strict=True)
            for example in training_examples(
                with_guesses(text, guesses, self._tags), network, partial=partial, listed=listed, weight=weight
            )
        ]
        unlabelled = ~self._tags.of_types(labelled if partial else self._tags.types)
        losses = self._fit(examples, torch.from_numpy(unlabelled), turn)
        return Trained(
            tensors=weights.export_weights(network),
            state=State(notes={**training.as_state(corpus).notes, "guesses": guesses}),
            samples=len(texts),
            count_as=round(sum(text_weights)) if raw < 1 else 0,
            metrics={"loss": float(torch.stack(losses).mean())} if losses else {},
            parameters=list(weights.trainable(network)),
        )

    def prototypes(self, pending: Model, state: State, turn: Turn) -> PrototypeSet:
        return {}

    def score(self, sealed: Model, state: State, held_out: Sequence[TextSample], turn: Turn) -> list[Tally]:
        self._weights.load(sealed.tensors)
        extractions = extract([sample.text for sample in held_out], self._network, turn.report, remember=True)
        links = (
            comparable_links(sample, found.links, self._tags.types, self._settings.links)
            for sample, found in zip(held_out, extractions, strict=True)
        )
        return entity_tallies(held_out, extractions, self._tags) + match_tallies(links, LINK)

    def review(self, sealed: Model, state: State, turn: Turn) -> tuple[list[Tally], list[Dispute]]:
        """Check the newest texts of the corpus. That is one pass, and so a fraction of what training on them costs."""
        self._weights.load(sealed.tensors)
        samples = [sample for sample in training.with_task(state, (), review.MOST_TEXTS) if sample.annotated]
        extractions = extract([sample.text for sample in samples], self._network, turn.report, remember=True)
        return review.review(samples, extractions, self._tags)

    def predict(self, sealed: Model, inputs: Sequence[str]) -> list[dict[str, Any]]:
        self._weights.load(sealed.tensors)
        results, knows_links = [], self._network.head.links is not None and self._network.head.links.taught
        for start in range(0, len(inputs), _TEXTS_AT_ONCE):
            texts = inputs[start : start + _TEXTS_AT_ONCE]
            for text, found in zip(texts, extract(texts, self._network, lambda _: None, remember=False), strict=True):
                entities = [
                    {"type": e.type, "text": text[e.start : e.end], **asdict(e), "confidence": confidence}
                    for e, confidence in found.entities.items()
                ]
                places = {entity: place for place, entity in enumerate(found.entities)}
                links = [
                    {"type": link.type, "head": places[link.head], "tail": places[link.tail], "confidence": confidence}
                    for link, confidence in found.links.items()
                ]
                results.append({"input": text, "entities": entities} | ({"links": links} if knows_links else {}))
        return results

    def batch_share(self, given: str) -> float:
        return max(len(given) / _BATCH_CHARACTERS, 1 / _BATCH_TEXTS)

    predict_batch = predict

    def _check_types(self, annotated: list[str], linked: set[str], *, first_round: bool) -> None:
        unlisted = [name for name in annotated if not self._tags.begin(name)]
        if unlisted == annotated:
            found = f"it annotates {', '.join(annotated)}" if annotated else "its texts have none of them"
            raise BadInput(f"this site annotates none of learner.types ({', '.join(self._tags.types)}): {found}")
        for name in unlisted if first_round else ():
            hint = suggestion(name, self._tags.types)
            log.warning("learner.types leaves out %r, so those labels are not used; %s", name, hint)
        listed = set(map(folded, self._settings.links))
        if first_round and (left_out := sorted(name for name in linked if folded(name) not in listed)):
            log.warning("learner.links leaves out %s, so those links are not learnt", some(left_out))

    def _fit(self, examples: Sequence[TrainingExample], unlabelled: torch.Tensor, turn: Turn) -> list[torch.Tensor]:
        """Run the round's epochs, and return their losses. Adam starts afresh: its moments are twice the update."""
        settings, network, losses = self._settings, self._network, []
        halvings = sum(turn.round > after for after in settings.halve_rate_after)
        rates = ((network.encoder, settings.learning_rate), (network.head, settings.head_learning_rate))
        groups = [{"params": list(weights.trainable(part).values()), "lr": rate / 2**halvings} for part, rate in rates]
        optimiser = torch.optim.Adam(groups, fused=True)  # otherwise updating so many weights is much of a step
        proximal = Proximal(network, settings.proximal_strength)
        steps = [batch for _ in range(settings.epochs) for batch in batches(examples, settings.batch_size, turn.random)]
        del steps[turn.affordable(len(steps)) :]
        network.train()
        shares = training.listed_shares(examples)
        of_links = list(network.head.links.parameters()) if network.head.links else []
        of_entities = [weight for name, weight in network.named_parameters() if not name.startswith("head.links.")]
        for number, batch in enumerate(steps):
            turn.report(number / len(steps))
            loss = training.batch_loss(batch, network, shares)
            loss.backward()  # type: ignore[no-untyped-call]
            network.head.drop_gradient(unlabelled)
            for clipped_together in filter(None, (of_entities, of_links)):
                torch.nn.utils.clip_grad_norm_(clipped_together, _MAX_GRADIENT_NORM)
            proximal.add_gradient()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.detach())
        return losses


def entity_tallies(samples: Sequence[TextSample], extractions: Sequence[Extraction], tags: Tags) -> list[Tally]:
    """Count exact matches of entities, by type, and correct tags."""
    pairs = []
    right_tags = positions = 0
    for sample, extraction in zip(samples, extractions, strict=True):
        truth, answers = comparable(sample, extraction.entities, tags.types)
        pairs.append((truth, answers))
        answer_path = np.where(tags.of_types(sample.annotated)[extraction.path], extraction.path, OUTSIDE)
        right_tags += int((tags.path(sorted(truth), extraction.spans) == answer_path).sum())
        positions += len(extraction.spans)
    return [Tally("token_accuracy", right_tags, positions)] * bool(positions) + match_tallies(pairs)
