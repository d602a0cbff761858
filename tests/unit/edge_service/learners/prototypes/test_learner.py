from dataclasses import replace

import numpy as np
import pytest
import torch

from edge_service.encoders.conv4 import Network, generalised_mean
from edge_service.hardware import Host
from edge_service.inputs.base import Sample
from edge_service.learners.classes import Example, from_state
from edge_service.learners.prototypes.learner import PrototypeLearner
from edge_service.learners.prototypes.recipes import Episode, draw_episode, select_memory
from edge_service.learners.seam import Model, Start, State, Turn
from protofed.errors import ProtofedError
from protofed.job.encoders import Conv4Settings
from protofed.job.learners import PrototypeSettings
from protofed.job.policies import ClassNames, ClassRules
from protofed.model.scores import pool
from tests.harness.pictures import picture

RECIPES = pytest.mark.parametrize("recipe", ["anchored", "paper"])


def learner(**settings):
    torch.manual_seed(0)
    small = {"episodes": 3, "encoder": {"image_size": 16, "channels": 1, "width": 8}}
    return PrototypeLearner(PrototypeSettings.check(small | settings), Host(torch.device("cpu")))


def task(seed=0, **counts):
    random = np.random.default_rng(seed)
    return [Sample.of(picture(label, random), label) for label, count in counts.items() for _ in range(count)]


def turn(number=1):
    return Turn(number, np.random.default_rng(0), lambda _: None)


def train(subject, base, state, samples, number):
    torch.manual_seed(number)  # as the worker does
    return subject.train(base, state, samples, turn(number))


def two_rounds(**settings):
    subject = learner(**settings)
    first = train(subject, Model(0, subject.initialise(None), {}), State(), task(rows=14, columns=14), 1)
    return subject, first, train(subject, Model(1, first.tensors, {}), first.state, task(1, dots=12), 2)


def distance(a, b):
    return sum(float(((a[name] - b[name]) ** 2).sum()) for name in a if name.endswith(("weight", "bias")))


@pytest.mark.parametrize("size", [16, 17, 31, 84])
def test_conv4_gives_unit_embeddings_of_one_width_for_any_image_size(size):
    embeddings = Network(Conv4Settings())(torch.randint(256, (2, 3, size, size), dtype=torch.uint8))
    assert embeddings.shape == (2, 64)
    assert embeddings.norm(dim=1).tolist() == pytest.approx([1, 1])


def test_batch_norm_statistics_are_not_offered_for_compression():
    _, trained, _ = two_rounds()
    exact = {name.rpartition(".")[2] for name in trained.tensors.keys() - trained.parameters}
    assert exact == {"running_mean", "running_var", "num_batches_tracked"}


def test_gem_is_the_root_of_the_mean_power():
    assert generalised_mean(torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), 3).item() == pytest.approx(25 ** (1 / 3))


def test_memory_keeps_the_samples_nearest_to_their_class_mean():
    examples = [Example(str(number), label, None) for number, label in enumerate("aaaab")]
    memory = select_memory(examples, np.array([[0.0], [4.0], [5.0], [9.0], [50.0]]), per_class=2)
    assert [example.key for example in memory] == ["1", "2", "4"]


def test_an_episodes_loss_is_the_queries_cross_entropy_over_scaled_squared_distances():
    episode = Episode([np.array([0, 1]), np.array([2])], [np.array([3]), np.array([], int)])
    loss = episode.loss(torch.tensor([[0.0], [2.0], [4.0], [2.0]]), scale=0.5)
    assert loss.item() == pytest.approx(-np.log(np.exp(-0.5) / (np.exp(-0.5) + np.exp(-2))))


def test_an_episode_draws_no_sample_twice_and_a_lone_sample_is_support_only():
    episode = draw_episode([np.arange(50), np.array([50])], None, 20, np.random.default_rng(0))
    assert len(set(episode.rows)) == len(episode.rows) == 11
    assert 50 in np.concatenate(episode.support)


@RECIPES
def test_old_classes_are_remembered_and_replayed(recipe):
    _, first, second = two_rounds(recipe=recipe)
    assert (first.old_prototypes, first.samples, second.samples) == ({}, 28, 32)
    assert sorted(example.label for example in from_state(second.state)) == sorted(["rows", "columns", "dots"] * 10)
    assert {name: p.samples for name, p in second.old_prototypes.items()} == {"rows": 10, "columns": 10, "dots": 12}


def test_without_replay_the_memory_gives_prototypes_and_is_not_trained_on():
    _, _, second = two_rounds(replay=False)
    assert (second.samples, sorted(second.new_prototypes)) == (12, ["columns", "dots", "rows"])


def test_a_small_class_trains_but_sends_no_prototype():
    subject = learner()
    trained = subject.train(Model(0, subject.initialise(None), {}), State(), task(rows=6, dots=4), turn())
    assert (trained.samples, list(trained.new_prototypes)) == (10, ["rows"])
    assert list(subject.prototypes(Model(1, trained.tensors, {}), trained.state, turn())) == ["rows"]


@RECIPES
def test_the_proximal_term_holds_the_weights_near_the_base(recipe):
    runs = [two_rounds(recipe=recipe, episodes=10, proximal=strength) for strength in (0, 100)]
    moved = [distance(first.tensors, second.tensors) for _, first, second in runs]
    assert moved[1] < moved[0] / 2


@RECIPES
def test_a_new_instance_repeats_a_round_exactly(recipe):
    _, first, second = two_rounds(recipe=recipe)
    again = train(learner(recipe=recipe), Model(1, first.tensors, {}), first.state, task(1, dots=12), 2)
    assert all((again.tensors[name] == array).all() for name, array in second.tensors.items())


def test_scores_tell_old_classes_from_new_and_the_served_classifier_from_the_local_one():
    subject, _, second = two_rounds(episodes=25)
    only_dots = Model(2, second.tensors, {"dots": second.new_prototypes["dots"]})
    metrics = pool(subject.score(only_dots, second.state, task(2, rows=6, dots=2), turn()))
    assert [metrics[f"{group}accuracy"] for group in ("", "old_", "new_", "local_")] == [0.25, 0, 1, 1]


def test_a_model_without_prototypes_is_not_ready():
    with pytest.raises(ProtofedError, match="not ready"):
        learner().predict(Model(1, {}, {}), ["image.png"])


def test_a_class_that_is_renamed_keeps_its_anchor():
    subject, first, _ = two_rounds()
    base = Model(1, first.tensors, first.new_prototypes)

    def loss(**same):
        torch.manual_seed(0)
        renaming = replace(turn(2), names=ClassNames(ClassRules(same=same)))
        return subject.train(base, first.state, task(1, rows=12), renaming).metrics["loss"]

    assert loss(rows="stripes") == pytest.approx(loss())


def test_a_job_may_start_from_a_model_of_another_precision():
    encoder = {"image_size": 16, "channels": 1, "width": 8}
    start = Start(learner().initialise(None), {"encoder": encoder})
    assert learner(encoder=encoder | {"mixed_precision": True}).initialise(start) is start.tensors
