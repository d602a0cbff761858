from pathlib import Path

import numpy as np
import pytest
import torch

from edge_service.encoders.windows import Network, WindowStatistics, window_statistics
from edge_service.hardware import Host
from edge_service.inputs.base import Sample
from edge_service.learners.prototypes.learner import PrototypeLearner
from edge_service.learners.seam import Model, State, Turn
from edge_service.learners.weights import export_weights, load_weights
from protofed.errors import BadInput
from protofed.job.encoders import Conv1dSettings, WindowSettings
from protofed.job.learners import PrototypeSettings
from protofed.model.scores import pool
from tests.harness.recordings import COLUMNS, KINDS, signal

HOST = Host(torch.device("cpu"))


def test_the_statistics_are_mean_log_spread_log_spread_of_differences_and_drift():
    values = np.array([[1.0, 4, 3, 8]])
    drift = np.polyfit(range(4), values[0], 1)[0] * 3
    assert window_statistics(values) == pytest.approx([4, np.log(6.5) / 2, np.log(np.std([3, -1, 5])), drift], rel=1e-5)


def test_a_stuck_sensor_gives_finite_statistics_and_no_drift():
    features = window_statistics(np.repeat([[0.0], [0.1], [6e5]], 7, axis=1))
    assert np.isfinite(features).all()
    assert not features[-3:].any()


@pytest.mark.parametrize("source", [Path("photo.png"), np.zeros((3, 5)), np.full((3, 4), np.nan)])
def test_what_is_not_a_window_is_refused(source):
    with pytest.raises(BadInput, match="not a window of 3 columns and 4 rows"):
        WindowStatistics(WindowSettings(columns=COLUMNS, window=4), HOST).prepare(source)


def samples(seed, window, count):
    random = np.random.default_rng(seed)
    return [Sample.of(signal(kind, random, window), kind) for kind in KINDS for _ in range(count)]


@pytest.mark.parametrize("window", [4, 25])
def test_conv1d_learns_in_a_few_steps_and_another_edge_can_use_it(window):
    torch.manual_seed(0)
    encoder = {"name": "conv1d", "columns": COLUMNS, "window": window, "width": 16}
    settings = PrototypeSettings.check({"encoder": encoder, "episodes": 30, "episode_size": 48, "learning_rate": 0.005})
    teacher, other = PrototypeLearner(settings, HOST), PrototypeLearner(settings, HOST)
    turn = Turn(1, np.random.default_rng(0), lambda _: None)
    trained = teacher.train(Model(0, teacher.initialise(None), {}), State(), samples(0, window, 30), turn)
    sealed = Model(1, trained.tensors, teacher.prototypes(Model(1, trained.tensors, {}), trained.state, turn))
    assert pool(other.score(sealed, State(), samples(1, window, 25), turn))["accuracy"] >= 0.9


def test_the_input_scale_is_right_after_one_step_even_when_averaged_with_an_edge_that_took_none():
    settings = Conv1dSettings(columns=(*COLUMNS, "stuck"), window=8, width=8)
    batch = torch.from_numpy(np.stack([np.vstack([s.source, np.zeros(8)]) for s in samples(0, 8, 10)])).float()
    trained, idle = Network(settings), Network(settings)
    trained(batch)
    load_weights(
        idle, {name: (array + export_weights(idle)[name]) / 2 for name, array in export_weights(trained).items()}
    )
    scaled = idle.eval().standardise(batch).sinh()
    assert scaled.mean(dim=(0, 2)).tolist() == pytest.approx([0] * 4, abs=1e-3)
    assert scaled.std(dim=(0, 2)).tolist() == pytest.approx([1, 1, 1, 0], abs=0.01)
    assert idle(batch + 1e20).norm(dim=1).tolist() == pytest.approx([1] * 40)
