import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from edge_service.learners.weights import export_weights, fingerprint, load_weights
from protofed.errors import BadInput
from protofed.model.tensor_file import write_tensors
from protofed.model.tensors import in_memory


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied = nn.Linear(3, 3), nn.Linear(3, 3)
        self.tied.weight = self.first.weight
        self.transposed = nn.Parameter(torch.randn(2, 5).T)
        self.sliced = nn.Parameter(torch.randn(6, 6)[1::2, 2:])
        self.lstm = nn.LSTM(3, 2, bidirectional=True)
        sizes = [weight.numel() for weight in self.lstm.parameters()]
        for weight, view in zip(self.lstm.parameters(), torch.randn(sum(sizes)).split(sizes), strict=True):
            weight.data = view.view_as(weight)  # as cuDNN lays them out


def test_tied_transposed_sliced_and_flattened_tensors_save_and_load_exactly(tmp_path):
    saved, loaded = Awkward(), Awkward()
    write_tensors(tmp_path / "file", in_memory(export_weights(saved)))
    load_weights(loaded, load_file(tmp_path / "file"))
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), atol=0, rtol=0)
    assert loaded.tied.weight is loaded.first.weight


def test_a_version_of_another_network_is_refused():
    with pytest.raises(BadInput, match="at tensor 'weight'"):
        load_weights(nn.Linear(2, 3), export_weights(nn.Linear(1, 3)))


def test_the_fingerprint_follows_the_frozen_weights_alone():
    network = nn.Linear(2, 2)
    assert fingerprint(network) == ""
    network.weight.requires_grad_(False)
    before = fingerprint(network)
    network.bias.data += 1
    assert fingerprint(network) == before
    network.weight.data[0, 0] += 1e-6
    assert fingerprint(network) != before
