import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cloud_service.aggregators.margin import global_prototypes, margin_weights, margins


def points(**vectors):
    return {name: np.array(vector, float) for name, vector in vectors.items()}


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def test_a_margin_compares_the_same_class_with_the_mean_of_the_others():
    old = points(a=[0], b=[10], c=[20])
    new = points(a=[2], b=[10], c=[10])
    assert margins(new, old) == pytest.approx([(13 - 2) / (13 + 2), 1, (5 - 10) / (5 + 10)])


def test_classes_that_only_one_set_has_play_no_part():
    assert margins(points(a=[1], b=[6], x=[99]), points(a=[0], b=[6], y=[-5])) == pytest.approx([4 / 6, 1])


@pytest.mark.parametrize("old", [points(), points(a=[3]), points(a=[1], b=[1])], ids=["none", "one", "one point"])
def test_there_is_no_margin_without_two_distinct_common_classes(old):
    assert sum(margins(points(a=[1], b=[1]), old)) == 0


def test_a_global_prototype_is_the_plain_mean_over_the_edges_that_have_the_class():
    merged = global_prototypes([points(a=[0], b=[4]), points(a=[2]), points()])
    assert {name: list(vector) for name, vector in merged.items()} == {"a": [1], "b": [4]}


def test_weights_of_a_worked_case():
    olds = [points(a=[0], b=[8]), points(a=[2], b=[12])]  # so the global prototypes are 1 and 10
    news = [points(a=[0], b=[8]), points(a=[12], b=[2])]  # one edge stands still, and the other swaps its classes
    local = [sigmoid(2), sigmoid(-2)]
    global_ = [sigmoid(9 / 11 + 5 / 9), sigmoid(-9 / 13 - 7 / 9)]
    weights = margin_weights(olds, news)
    assert [weight.local_credibility for weight in weights] == pytest.approx(local)
    assert [weight.global_credibility for weight in weights] == pytest.approx(global_)
    assert weights[0].value == pytest.approx((local[0] + global_[0]) / (sum(local) + sum(global_)))


def test_weights_are_equal_when_no_edge_has_old_prototypes():
    weights = margin_weights([{}, {}], [points(a=[0], b=[1]), points(a=[5])])
    assert [(w.value, w.local_credibility, w.global_credibility) for w in weights] == [(0.5, 0.5, 0.5)] * 2


vectors = st.lists(st.integers(-50, 50), min_size=3, max_size=3).map(lambda values: np.array(values) / 8)
prototype_sets = st.dictionaries(st.sampled_from("abcdef"), vectors)
rounds = st.lists(st.tuples(prototype_sets, prototype_sets), min_size=1, max_size=6)


def weigh(edges):
    return [weight.value for weight in margin_weights(*zip(*edges, strict=True))]


@given(rounds)
def test_weights_are_positive_and_sum_to_one(edges):
    assert min(weigh(edges)) > 0
    assert sum(weigh(edges)) == pytest.approx(1)


@given(rounds, st.data())
def test_weights_do_not_depend_on_the_order_of_edges(edges, data):
    order = data.draw(st.permutations(range(len(edges))))
    assert weigh([edges[i] for i in order]) == pytest.approx([weigh(edges)[i] for i in order])


@given(rounds, st.permutations("abcdef"))
def test_weights_do_not_depend_on_the_order_or_the_names_of_classes(edges, names):
    rename = dict(zip("abcdef", names, strict=True))
    renamed = [[{rename[name]: part[name] for name in reversed(part)} for part in edge] for edge in edges]
    assert weigh(renamed) == pytest.approx(weigh(edges))
