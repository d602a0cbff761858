import numpy as np
import pytest
import torch

from edge_service.encoders.conv4 import Conv4, Network
from edge_service.hardware import Host
from edge_service.learners.classes import Embedder, Example
from edge_service.learners.prototypes.recipes import Anchored, anchored_distances, herd, nearest_to_mean
from edge_service.learners.seam import Turn
from protofed.job.encoders import Conv4Settings
from protofed.job.learners import PrototypeSettings
from protofed.model.prototypes import Prototype

CPU = Host(torch.device("cpu"))


def recipe():
    torch.manual_seed(0)
    settings = PrototypeSettings.check({"encoder": {"image_size": 16, "channels": 1, "width": 8}})
    embedder = Embedder(settings.encoder, CPU)
    return Anchored(settings, embedder), embedder


def examples(labels):
    pixels = np.random.default_rng(0).integers(256, size=(len(labels), 1, 16, 16), dtype=np.uint8)
    return [Example(str(number), label, pixels[number]) for number, label in enumerate(labels)]


def augmented(image, *changes):
    torch.manual_seed(0)
    return Conv4(Conv4Settings(), CPU).augment(image.expand(200, -1, -1, -1), changes)


def test_herding_balances_its_choice_about_the_mean():
    embeddings = np.array([[1.0], [2.0], [-3.0], [10.0], [-10.0]])
    assert list(nearest_to_mean(embeddings, 2)) == [0, 1]
    assert list(herd(embeddings, 2)) == [0, 2]
    assert sorted(herd(embeddings, 9)) == [0, 1, 2, 3, 4]


def test_a_sample_is_measured_against_the_anchor_and_the_other_samples():
    embeddings, anchors = torch.tensor([[1.0], [11.0]]), torch.tensor([[0.0], [5.0]])
    distances = anchored_distances(embeddings, torch.tensor([0, 0]), anchors)
    np.testing.assert_allclose(distances, [[0, 4**2], [(11 - 1 / 11) ** 2, 6**2]], atol=1e-4)


def test_a_class_that_only_others_have_pushes_this_edges_samples_away():
    def loss(knows_of_it):
        subject, embedder = recipe()
        own = examples("aaabbb")
        federation = {"c": Prototype(embedder.embed(own).mean(axis=0), 10)} if knows_of_it else {}
        return subject.episode_loss(own, federation, np.random.default_rng(0))().item()

    assert loss(True) > loss(False) + 0.1


@pytest.mark.parametrize("labels", ["aaaa", "ab"])
def test_one_class_or_lone_samples_teach_nothing(labels):
    assert recipe()[0].episode_loss(examples(labels), {}, np.random.default_rng(0))() is None


@pytest.mark.parametrize(
    ("number", "last", "factor"), [(1, 100, 1), (76, 100, 1), (91, 100, 0.4), (100, 100, 0.04), (1, 1, 1), (9, None, 1)]
)
def test_the_rate_falls_over_the_last_quarter_of_a_job_that_ends(number, last, factor):
    assert recipe()[0].rate_factor(Turn(number, None, None, last_round=last)) == pytest.approx(factor)


def test_an_image_changes_only_as_allowed():
    image = torch.zeros(3, 16, 16, dtype=torch.uint8)
    image[1, 8, 4] = 255

    def places(*changes):
        return {tuple(place) for place in augmented(image, *changes).nonzero()[:, 1:].tolist()}

    assert places() == {(1, 8, 4)}
    assert places("mirror") == {(1, 8, 4), (1, 8, 11)}
    assert places("shift") == {(1, row, column) for row in range(6, 11) for column in range(2, 7)}


def test_mixed_precision_touches_training_alone():
    def embed(mixed, training):
        torch.manual_seed(0)
        network = Network(Conv4Settings(width=8), mixed).train(training)
        return network(torch.randint(256, (8, 3, 32, 32)))

    assert torch.equal(embed(True, False), embed(False, False))
    assert 0 < (embed(True, True) - embed(False, True)).abs().max() < 0.05
    assert embed(True, True).dtype == torch.float32


@pytest.mark.parametrize("shape", [(16, 32), (32, 16)])
def test_an_oblong_image_keeps_its_shape(shape):
    assert augmented(torch.zeros(1, *shape), "shift", "mirror").shape[2:] == shape
