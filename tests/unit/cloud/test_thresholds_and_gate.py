import numpy as np
import pytest

from cloud_service.versions.promotion import objection
from cloud_service.versions.thresholds import radii
from shared.model.prototypes import Spread
from shared.model.scores import Scores, Tally


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_each_class_gets_the_false_alarm_rate_whatever_its_spread(rate):
    random = np.random.default_rng(0)
    shapes = {"tight": (0, 0.1), "loose": (2, 0.5)}
    spreads = {
        name: Spread.pooled([Spread.of(random.lognormal(*s, 3000)) for _ in range(3)]) for name, s in shapes.items()
    }
    for name, radius in radii(shapes, spreads, rate).items():
        assert (random.lognormal(*shapes[name], 100_000) > radius).mean() == pytest.approx(rate, rel=0.2)


def test_few_samples_give_a_wider_radius_and_none_give_the_usual_one():
    found = radii("abc", {"a": Spread(5, 0, 0.04), "b": Spread(500, 0, 0.04)}, 0.05)
    assert found["a"] > found["c"] > found["b"] > 1
    assert radii("a", {}, 0.05) == radii("a", {"a": Spread(9, 0, 1)}, 0) == {"a": 0}


def recall(before, after, total=20):
    return Scores([Tally("accuracy", after, total, "crack")], [Tally("accuracy", before, total, "crack")])


def test_the_gate_looks_at_each_plant_alone_and_names_the_worst_fall_first():
    scores = {"berlin": recall(20, 17), "suzhou": recall(20, 5), "toledo": recall(0, 200, 200)}
    assert objection(scores, 0.1) == (
        "recall falls: 'crack' at suzhou from 20 to 5 of 20, 'crack' at berlin from 20 to 17 of 20"
    )


@pytest.mark.parametrize("scores", [recall(20, 18), recall(4, 3, 4), Scores([Tally("accuracy", 0, 9, "new")])])
def test_the_gate_passes_a_fall_within_the_tolerance_a_single_miss_and_a_first_version(scores):
    assert objection({"berlin": scores}, 0.1) == ""
