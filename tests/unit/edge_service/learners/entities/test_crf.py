"""The CRF against brute force over every path."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge_service.learners.entities.crf import Chain, Tags

NAMES = ["O", "B-A", "I-A", "B-B", "I-B"]
TAGS = Tags(["A", "B"])


def legal(path):
    names = ["O", *(NAMES[tag] for tag in path)]
    return all(now[0] != "I" or before[2:] == now[2:] for before, now in itertools.pairwise(names))


def random_case(seed, lengths, scale=2.0):
    torch.manual_seed(seed)
    chain = Chain(TAGS)
    for weight in chain.parameters():
        weight.data = torch.randn_like(weight) * scale
    return chain, [torch.randn(length, 5) * scale for length in lengths]


def probabilities(chain, emissions):
    start, steps, end = (getattr(chain.crf, f"{name}transitions").tolist() for name in ("start_", "", "end_"))
    rows = emissions.tolist()
    weights = {
        path: np.exp(
            start[path[0]]
            + sum(row[tag] for row, tag in zip(rows, path, strict=True))
            + sum(steps[a][b] for a, b in itertools.pairwise(path))
            + end[path[-1]]
        )
        for path in filter(legal, itertools.product(range(5), repeat=len(rows)))
    }
    total = sum(weights.values())
    return {path: weight / total for path, weight in weights.items()}


seeds = st.integers(0, 10**6)
short = st.lists(st.integers(1, 4), min_size=1, max_size=3)
labels = st.lists(st.sampled_from([0, 1, 2]), min_size=1, max_size=4).filter(legal)


@pytest.mark.parametrize("annotated", [["A"], ["A", "B"]], ids=["partial", "every type"])
@given(seed=seeds, paths=st.lists(labels, min_size=1, max_size=3))
def test_the_loss_is_minus_the_log_probability_of_all_paths_that_fit_the_labels(annotated, seed, paths):
    chain, emissions = random_case(seed, map(len, paths))
    expected = []
    for scores, own in zip(emissions, paths, strict=True):
        # As the site would have labelled it: what it does not annotate becomes O.
        fitting = [
            p
            for path, p in probabilities(chain, scores).items()
            if [tag if NAMES[tag][2:] in annotated else 0 for tag in path] == own
        ]
        expected.append(-np.log(sum(fitting)))
    paths = list(map(np.array, paths))
    loss = chain.losses(emissions, paths, [TAGS.allowed(path, annotated) for path in paths]).mean()
    assert loss.item() == pytest.approx(np.mean(expected), abs=1e-4)
    loss.backward()
    assert all(weight.grad is None or weight.grad.isfinite().all() for weight in chain.parameters())


@given(seeds, short)
def test_a_batch_decodes_to_each_texts_best_path_as_it_does_one_by_one(seed, lengths):
    chain, emissions = random_case(seed, lengths)
    best = [max((found := probabilities(chain, scores)), key=found.get) for scores in emissions]
    assert [tuple(path) for path in chain.decode(emissions)] == best
    assert [tuple(chain.decode([scores])[0]) for scores in emissions] == best


@given(seeds, st.sampled_from([1.0, 1e4, 1e12]))
def test_no_scores_or_weights_decode_to_an_illegal_sequence(seed, scale):
    chain, emissions = random_case(seed, [1, 7, 30], scale)
    assert all(map(legal, chain.decode(emissions)))
    assert all(weight.isfinite().all() for weight in chain.state_dict().values())


@given(seeds, st.integers(1, 4))
def test_confidences_are_the_probabilities_of_exactly_that_entity(seed, length):
    chain, (emissions,) = random_case(seed, [length])
    paths, posterior = probabilities(chain, emissions), chain.posterior(emissions)
    for first, stop in itertools.combinations(range(length + 1), 2):
        expected = sum(
            p for path, p in paths.items() if path[first] == 3 and (first, stop) in TAGS.runs(np.array(path))
        )
        assert posterior.of_entity(first, stop, 3) == pytest.approx(expected, abs=1e-6)
