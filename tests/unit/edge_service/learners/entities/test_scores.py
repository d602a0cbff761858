import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval
from seqeval.metrics.sequence_labeling import get_entities

from edge_service.inputs.base import Entity, TextSample
from edge_service.learners.entities.crf import Tags
from edge_service.learners.entities.learner import entity_tallies
from edge_service.learners.entities.network import Extraction
from protofed.model.scores import pool, pool_by_label

NAMES = ["O", "B-A", "I-A", "B-B", "I-B"]
TAGS = Tags(["A", "B"])


def entities(names):
    return tuple(Entity(first, last + 1, name) for name, first, last in get_entities(names))


def tallies(truths, answers, annotated="AB"):
    samples = [TextSample("x" * len(names), entities(names), frozenset(annotated)) for names in truths]
    extractions = [
        Extraction(
            [(n, n + 1) for n in range(len(names))],
            np.array(list(map(NAMES.index, names))),
            dict.fromkeys(entities(names), 1),
        )
        for names in answers
    ]
    return entity_tallies(samples, extractions, TAGS)


def as_bio(names):
    return [
        f"B{now[1:]}" if now[0] == "I" and before[2:] != now[2:] else now
        for before, now in zip(["O", *names], names, strict=False)
    ]


sentences = st.lists(st.tuples(*[st.sampled_from(NAMES)] * 2), min_size=1, max_size=8)


@given(st.lists(sentences, min_size=1, max_size=5))
def test_scores_pooled_over_edges_are_seqevals(texts):
    truths, answers = ([as_bio([pair[side] for pair in text]) for text in texts] for side in (0, 1))
    counts = [*tallies(truths[:2], answers[:2]), *tallies(truths[2:], answers[2:])]
    assert pool(counts)["token_accuracy"] == pytest.approx(seqeval.accuracy_score(truths, answers))
    if any(map(get_entities, truths + answers)):
        report = seqeval.classification_report(truths, answers, output_dict=True, zero_division=0)
        for label, ours in {"micro avg": pool(counts), **pool_by_label(counts)}.items():
            theirs = [report[label][name] for name in ("precision", "recall", "f1-score")]
            assert [ours[name] for name in ("precision", "recall", "f1")] == pytest.approx(theirs)


def test_a_plant_is_scored_only_on_the_types_that_it_annotates():
    truths, answers = [["B-A", "O"]], [["B-A", "B-B"]]
    assert set(pool(tallies(truths, answers, annotated="A")).values()) == {1}
    assert pool(tallies(truths, answers))["precision"] == 0.5
