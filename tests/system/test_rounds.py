"""The cloud's side of a round, over real gRPC."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from cloud_service.aggregators.margin import margin_weights
from protofed.model.scores import Tally
from protofed.rounds import Phase
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.cloud import LiveCloud
from tests.harness.command import wait_for
from tests.harness.plugins import install_plugins
from tests.harness.scripted import ScriptedEdge, begin, filled, finish_round, prototypes, revoke


def model(seed):
    random = np.random.default_rng(seed)
    # Larger than one gRPC message may be.
    return {"w": random.normal(size=(1200, 1000)).astype(np.float32), "batches": np.array(seed)}


def test_the_published_tensors_are_the_margin_weighted_mean_of_the_uploads(cloud, tmp_path):
    edges = begin(cloud, ["steady", "drifting", "swapped"], model(0), rounds=1)
    uploads = {edge.name: model(seed) for seed, edge in enumerate(edges, 1)}
    old = prototypes(a=[0, 0], b=[4, 0])
    news = [old, prototypes(a=[0, 3], b=[4, 3]), prototypes(a=[4, 0], b=[0, 0])]
    for edge, new in zip(edges, news, strict=True):
        edge.upload(uploads[edge.name], samples=10, old_prototypes=old, new_prototypes=new)
    finish_round(cloud, edges)

    credibilities = 1 / (1 + np.exp(-np.array([2, 0.5, -2])))
    expected = dict(zip(uploads, credibilities / credibilities.sum(), strict=True))
    shown = cloud.json("round", "show", "job", 1)["edges"]
    assert {edge["name"]: edge["weight"] for edge in shown} == pytest.approx(expected)
    assert expected["steady"] > 7 * expected["swapped"]

    def sets(key):
        return [{name: np.array(vector) for name, vector in edge[key].items()} for edge in shown]

    recomputed = margin_weights(sets("old_prototypes"), sets("new_prototypes"))
    assert [weight.value for weight in recomputed] == pytest.approx([edge["weight"] for edge in shown])

    cloud.command("model", "export", "job", "--out", tmp_path / "model")
    published = load_file(tmp_path / "model/model.safetensors")
    np.testing.assert_allclose(published["w"], sum(expected[name] * uploads[name]["w"] for name in uploads), atol=1e-6)
    assert published["batches"] == 3


@pytest.mark.parametrize(("aggregator", "expected"), [("samples", 7), ("mean", 6)])
def test_the_job_chooses_the_aggregator(cloud, aggregator, expected):
    edges = begin(cloud, "ab", aggregator=aggregator)
    edges[0].upload(filled(4), samples=10)
    edges[1].upload(filled(8), samples=30)
    assert finish_round(cloud, edges)["w"].tolist() == [expected] * 4


def test_sealing_merges_every_edges_classes_and_scores_pool_counts(cloud, tmp_path):
    a, b = edges = begin(cloud, "ab", rounds=1)
    for edge in edges:
        edge.upload(filled(1))
    a.next(Phase.SEALING).link.report_prototypes(a.step, prototypes(10, crack=[0], dent=[1]))
    assert "no sealed version" in cloud.command("model", "export", "job", "--out", tmp_path / "m", status=2).stderr
    b.next(Phase.SEALING).link.report_prototypes(b.step, prototypes(30, crack=[4], 划伤=[2]))

    classifier = a.next(Phase.SCORING).assignment.version.classifier
    assert {name: p.vector.tolist() for name, p in classifier.items()} == {"crack": [3], "dent": [1], "划伤": [2]}
    a.link.report_scores(a.step, [Tally("accuracy", 1, 1, "crack")])
    b.next(Phase.SCORING).link.report_scores(b.step, [Tally("accuracy", 0, 3, "dent")])
    summary = cloud.json("job", "watch", "job")
    assert (summary["state"], summary["unscored_classes"]) == ("finished", ["划伤"])
    assert (summary["metrics"]["accuracy"], summary["metrics"]["balanced_accuracy"]) == (0.25, 0.5)
    assert summary["metrics_by_label"] == {"crack": {"accuracy": 1}, "dent": {"accuracy": 0}}


def test_a_revoked_edges_share_passes_to_a_standby_with_its_task_cursor(cloud):
    a, b = edges = begin(cloud, "ab", aggregator="mean")
    for edge in edges:
        edge.upload(filled(1))
    finish_round(cloud, edges)
    b.next().upload(filled(100))
    revoke(cloud, b)
    standby = ScriptedEdge(cloud, "c").next(Phase.TRAINING)
    assert (standby.assignment.share, standby.assignment.tasks_done) == (2, 1)
    assert standby.assignment.last_included_round == 0
    standby.upload(filled(5))
    a.next().upload(filled(3))
    assert finish_round(cloud, [a, standby])["w"].tolist() == [4] * 4


PLUGIN = """
from cloud_service.aggregators.seam import ALL_CHECKS, Aggregate, Weight
from protofed.job.settings import Settings
from protofed.model.tensors import Computed

class RunningTotal:
    checks = ALL_CHECKS

    class Settings(Settings):
        factor: float = 1

    def __init__(self, settings):
        self.factor = settings.factor

    def aggregate(self, state, base, updates):
        total = Computed(base.manifest, lambda part: updates[0].tensors.read(part) + (state.read(part) if state else 0))
        return Aggregate(Computed(base.manifest, lambda part: total.read(part) * self.factor), [Weight(1)], total)
"""


def test_a_users_aggregator_plugs_in_and_its_state_outlives_the_cloud(tmp_path):
    packages = install_plugins(tmp_path / "packages", PLUGIN, aggregator="total = RunningTotal")
    with LiveCloud(tmp_path / "cloud", PYTHONPATH=packages) as cloud:
        (edge,) = begin(cloud, "a", aggregator={"name": "total", "factor": 10})
        edge.upload(filled(1))
        assert finish_round(cloud, [edge])["w"][0] == 10
        cloud.restart()
        edge.next().upload(filled(2))
        assert finish_round(cloud, [edge])["w"][0] == 30
        wait_for(lambda: cloud.job().state == pb.JOB_STATE_FINISHED)


@pytest.mark.parametrize(
    ("body", "cause"), [("open('trust.csv')", "FileNotFoundError"), ("[Weight(float('nan'))]", "1 finite weights")]
)
def test_a_faulty_aggregator_fails_its_job_with_the_cause(tmp_path, body, cause):
    source = (
        f"from cloud_service.aggregators.averaging import *\nclass Faulty(MeanAggregator):\n  weigh = lambda *_: {body}"
    )
    packages = install_plugins(tmp_path / "packages", source, aggregator="faulty = Faulty")
    with LiveCloud(tmp_path / "cloud", PYTHONPATH=packages) as cloud:
        begin(cloud, "a", aggregator="faulty")[0].upload(filled(1))
        assert cause in cloud.command("job", "watch", "job", status=1).stderr
