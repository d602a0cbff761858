import pytest
import torch

from edge_service.hardware import Neighbours, choose_device
from shared.errors import BadInput


def test_edges_on_one_host_share_its_cores_until_they_end(tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 12)
    edges = [Neighbours(tmp_path) for _ in range(3)]
    assert edges[0].fair_threads() == 4
    edges.pop()._lock.close()
    assert edges[0].fair_threads() == 6


@pytest.mark.parametrize(("gpus", "expected"), [(0, "cpu"), (2, "cuda:0")])
def test_cuda_is_chosen_when_present(monkeypatch, gpus, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert str(choose_device("auto")) == expected
    with pytest.raises(BadInput, match="no device 'cuda:7'"):
        choose_device("cuda:7")
