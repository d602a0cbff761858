from types import SimpleNamespace

import pytest

from ops_cli.compare.cluster import Cluster
from protofed.errors import BadInput

THREE_EDGES = SimpleNamespace(plan=SimpleNamespace(edge_names=["a", "b", "c"]))
NODES = [{}, {"CPU": 8}, {"CPU": 4}]


@pytest.mark.parametrize(
    ("nodes", "device", "threads", "needs", "places"),
    [
        (NODES, "auto", 1, {"CPU": 3, "GPU": 0}, 3),
        (NODES, "auto", 4, {"CPU": 8, "GPU": 0}, 1),
        ([*NODES, {"CPU": 16, "GPU": 2}], "auto", 1, {"CPU": 3, "GPU": 1}, 2),
        ([*NODES, {"CPU": 16, "GPU": 2}], "CPU", 1, {"CPU": 3, "GPU": 0}, 8),
    ],
)
def test_a_run_reserves_what_some_node_can_give(nodes, device, threads, needs, places):
    cluster = Cluster(nodes, device)
    assert (cluster.needs(THREE_EDGES, threads), cluster.places(THREE_EDGES, threads)) == (needs, places)


@pytest.mark.parametrize(("device", "cause"), [("cuda", "no node .* has a GPU"), ("cuda:1", "Ray chooses")])
def test_a_device_that_ray_cannot_give_is_refused(device, cause):
    with pytest.raises(BadInput, match=cause):
        Cluster(NODES, device)
