import itertools

import numpy as np
import pytest
import torch

from edge_service.inputs.base import Entity, TextSample
from edge_service.inputs.matching import Matcher
from edge_service.inputs.term_lists import Term
from edge_service.learners.entities import training
from edge_service.learners.entities.crf import Chain, Tags
from edge_service.learners.entities.matches import Shares, with_matches
from tests.harness.texts import WORDS
from tests.unit.edge_service.learners.entities.test_learner import found, samples, train

TAGS = Tags(["Part"])
O, B, I = range(3)  # noqa: E741


def raw(count, seed=0, words=WORDS):
    matcher = Matcher([Term(word, name) for name in words for word in words[name]])
    return matcher.raw([text.text for text in samples(count, seed)], [])


@pytest.mark.parametrize(
    ("matched", "expected"),
    [
        ([O, B, I, O, O], [{O, B, I}, {B, I}, {I}, {O, B}, {O, B, I}]),
        ([B, B, O], [{B}, {B}, {O, B}]),
    ],
)
def test_an_entity_may_begin_before_its_match_but_ends_with_it_and_joins_no_other(matched, expected):
    empty = np.zeros(len(matched), np.int64)
    path, allowed = with_matches(empty, TAGS.allowed(empty, ()), np.array(matched), TAGS)
    assert (path.tolist(), [set(np.flatnonzero(row)) for row in allowed]) == (matched, expected)


def test_marginals_are_the_sums_over_all_legal_paths():
    torch.manual_seed(0)
    chain, emissions = Chain(TAGS), [torch.randn(length, 3, requires_grad=True) for length in (3, 1)]
    expected = []
    for scores in emissions:
        paths = [
            p for p in itertools.product(range(3), repeat=len(scores)) if (O, I) not in itertools.pairwise((O, *p))
        ]
        chances = [
            chain.crf(scores[None], torch.tensor([path]), torch.ones(1, len(path), dtype=bool)).exp() for path in paths
        ]
        expected.append(sum(chance * torch.eye(3)[list(path)] for chance, path in zip(chances, paths, strict=True)))
    torch.testing.assert_close(chain.marginals(emissions), torch.cat(expected))


def test_an_unlisted_entity_costs_a_little_and_much_more_past_the_share():
    def cost_of_more(share):
        marginals = torch.tensor([[1 - share, share, 0.0]], requires_grad=True)
        Shares(np.array([20.0]), np.array([100.0])).loss(marginals, torch.ones(1, 1)).backward()
        return marginals.grad[0, B].item()

    assert 0 < cost_of_more(0.01) == pytest.approx(cost_of_more(0.09), rel=1e-3)
    assert cost_of_more(0.3) > 3 * cost_of_more(0.09)


@pytest.fixture(scope="module")
def learner(make_learner):
    return make_learner(epochs=8, trained_layers="all", learning_rate=0.003, head_learning_rate=0.01)


def test_a_whole_list_teaches_its_terms_and_no_other_words(learner):
    tensors = train(learner, learner.initialise(None), raw(60)).tensors
    fresh = samples(20, seed=1)
    answers = found(learner, tensors, *(text.text for text in fresh))
    assert sum([Entity(*e) for e in own] == list(t.entities) for own, t in zip(answers, fresh, strict=True)) >= 18


def test_annotations_win_over_more_orders_whose_list_is_wrong(learner):
    wrong = WORDS | {"Part": ["pump", "水泵"], "State": [*WORDS["State"], "air filter"]}
    trained = train(learner, learner.initialise(None), [*raw(100, 1, wrong), *samples(30)])
    assert found(learner, trained.tensors, "replace air filter leaks")[0][1] == (8, 18, "Part")
    assert (trained.samples, trained.count_as) == (len(raw(100, 1)) + 30, 40)


def test_raw_orders_without_a_list_are_kept_and_teach_nothing(learner):
    base, orders = learner.initialise(None), [TextSample("the pump", (), frozenset())]
    trained = train(learner, base, orders)
    assert all((trained.tensors[name] == base[name]).all() for name in base)
    assert (trained.samples, training.with_task(trained.state, (), 9)) == (0, orders)


def test_raw_orders_never_push_annotated_texts_out_of_the_corpus():
    orders = raw(5, seed=1)
    assert training.with_task(training.as_state(samples(2)), orders, size=3) == [*samples(2), orders[0]]
