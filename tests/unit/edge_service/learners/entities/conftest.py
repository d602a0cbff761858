import pytest
import torch

from edge_service.hardware import Host
from edge_service.learners.entities.learner import EntityLearner
from protofed.job.learners import EntitySettings
from tests.harness.texts import WORDS, write_encoder


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("models") / "tiny").parent


@pytest.fixture(scope="session")
def make_learner(models):
    def make(**settings):
        torch.manual_seed(0)
        small = {"types": list(WORDS), "encoder": "tiny", "trained_layers": 1, "lstm_width": 16, "window": 16}
        return EntityLearner(EntitySettings.check(small | settings), Host(torch.device("cpu"), models))

    return make
