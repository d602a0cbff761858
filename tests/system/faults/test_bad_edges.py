"""What a faulty edge sends is refused and put on record, and the job goes on."""

from contextlib import suppress

import numpy as np
import pytest

from protofed.errors import BadInput, WrongState
from protofed.model.scores import Tally
from protofed.rounds import Phase
from protofed.wire.v1 import ops_pb2 as pb
from tests.harness.command import wait_for
from tests.harness.scripted import (
    NO_TOTALS,
    STATISTICS,
    ScriptedEdge,
    begin,
    filled,
    finish_round,
    prototypes,
    roll,
    totals,
)


def model(value, **changes):
    tensors = {"w": np.full((2, 3), value, np.float32), "running_var": np.ones(3, np.float32)} | changes
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def spoilt(value):
    tensors = model(1)
    tensors["w"][1, 2] = value
    return tensors


def refusal(cloud, number=1):
    (absence,) = cloud.rounds()[number - 1].absent
    assert absence.kind == "refused"
    return absence


FAULTS = {
    "nan": (spoilt(np.nan), {}, "tensor 'w' holds NaN or infinity"),
    "infinity": (spoilt(-np.inf), {}, "tensor 'w' holds NaN or infinity"),
    "wrong shape": (model(1, w=np.ones((3, 2), np.float32)), {}, "tensor 'w' is"),
    "broadcastable shape": (model(1, w=np.ones((1, 3), np.float32)), {}, "tensor 'w' is"),
    "wrong dtype": (model(1, w=np.ones((2, 3), np.int32)), {}, "tensor 'w' is int32"),
    "missing tensor": (model(1, w=None), {}, "tensor 'w' is missing"),
    "extra tensor": (model(1, bias=np.ones(1, np.float32)), {}, "tensor 'bias' is not part of the model"),
    "negative variance": (model(1, running_var=np.float32([1, -1e-6, 1])), {}, "'running_var' holds a negative"),
    "other frozen weights": (model(1), {"frozen_sha256": "f" * 64}, "its frozen weights"),
    "nan prototype": (model(1), {"new_prototypes": prototypes(dent=[np.nan, 0])}, "'dent' holds NaN"),
    "ragged prototypes": (model(1), {"old_prototypes": prototypes(crack=[0, 0], dent=[1])}, "'dent' has width 1"),
    "empty prototype": (model(1), {"new_prototypes": prototypes(0, dent=[1, 0])}, "'dent' is empty"),
    "two widths": (model(1), {"old_prototypes": prototypes(a=[0]), "new_prototypes": prototypes(a=[0, 0])}, "widths"),
}


@pytest.mark.parametrize(("tensors", "fields", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_update_is_refused_by_name_and_the_round_closes_without_it(cloud, tensors, fields, cause):
    good, bad = edges = begin(cloud, ["good", "bad"], model(0))
    with pytest.raises(BadInput, match=f"round 1: the update from bad is refused: .*{cause}") as told:
        bad.upload(tensors, **fields)
    with pytest.raises(WrongState):
        bad.upload(model(1))
    good.upload(model(2))

    assert (finish_round(cloud, edges)["w"] == 2).all()
    assert roll(cloud.rounds()[0]) == ({"good"}, {"bad": "refused"})
    assert refusal(cloud).reason == str(told.value)
    assert [edge.next(Phase.TRAINING).assignment.tasks_done for edge in edges] == [1, 0]


def test_an_update_from_a_stale_version_is_refused_and_its_edge_is_heard_in_the_next_round(cloud):
    good, bad = edges = begin(cloud, ["good", "bad"], rounds=3, aggregator="mean")
    for edge in edges:
        edge.upload(filled(1))
    finish_round(cloud, edges)
    with pytest.raises(BadInput, match="from bad is refused: it was trained from version 0, not version 1"):
        bad.next().upload(filled(2), base_version=0)
    cloud.restart()
    assert "version 0" in next(share.problem for share in cloud.job().shares if share.edge == "bad")
    with pytest.raises(WrongState):
        bad.upload(filled(2))
    good.next().upload(filled(2))
    finish_round(cloud, edges)

    good.next().upload(filled(3))
    bad.next().upload(filled(4))
    assert finish_round(cloud, edges)["w"][0] == 3.5
    assert [roll(completed)[1] for completed in cloud.rounds()] == [{}, {"bad": "refused"}, {}]
    assert not any(share.problem for share in cloud.job().shares)


def test_a_job_whose_every_update_is_refused_fails_with_the_cause(cloud):
    (edge,) = begin(cloud, "a")
    with pytest.raises(BadInput):
        edge.upload(filled(np.nan))
    wait_for(lambda: cloud.job().state == pb.JOB_STATE_FAILED)
    assert "the update from a is refused: tensor 'w' holds NaN" in cloud.job().error


def test_another_edge_builds_version_0_when_the_first_ones_is_refused(cloud):
    a, b = (ScriptedEdge(cloud, name) for name in "ab")
    cloud.submit(2, quorum=1)
    with pytest.raises(BadInput, match="from a is refused"):
        a.next(Phase.INITIALISING).upload(filled(np.inf))
    b.next(Phase.INITIALISING).upload(filled(3))
    assert a.next(Phase.TRAINING).fetch()["w"][0] == 3


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (prototypes(a=[np.inf, 0]), "'a' holds NaN or infinity"),
        (prototypes(a=[0, 1, 0]), "its prototypes are 3 wide, and the others' 2"),
        (prototypes(a=[1e3, 0]), "its embeddings have a length of 1e+03"),
    ],
    ids=["infinity", "odd width", "far away"],
)
def test_a_faulty_report_stays_out_of_the_classifier(cloud, report, cause):
    bad, *good = edges = begin(cloud, "abc")
    for edge in edges:
        edge.upload(filled(1))
    with suppress(BadInput):  # some faults show only beside the others' reports
        bad.next(Phase.SEALING).link.report_prototypes(bad.step, report)
    for edge in good:
        edge.next(Phase.SEALING).link.report_prototypes(edge.step, prototypes(a=[1, 0]))
    for edge in edges:
        assert edge.next(Phase.SCORING).assignment.version.classifier["a"].vector.tolist() == [1, 0]
        edge.link.report_scores(edge.step, [Tally("accuracy", 1, 1)])
    wait_for(cloud.rounds)
    assert "the prototypes from a are refused" in refusal(cloud).reason
    assert cause in refusal(cloud).reason


def test_impossible_scores_stay_out_of_the_metrics(cloud):
    good, bad = edges = begin(cloud, ["good", "bad"])
    for edge in edges:
        edge.upload(filled(1))
    for edge in edges:
        edge.next(Phase.SEALING).link.report_prototypes(edge.step, prototypes(a=[1]))
    with pytest.raises(BadInput, match="the scores from bad are refused: accuracy counts 9 hits out of 2"):
        bad.next(Phase.SCORING).link.report_scores(bad.step, [Tally("accuracy", 9, 2)])
    good.next(Phase.SCORING).link.report_scores(good.step, [Tally("accuracy", 1, 2)])
    assert wait_for(cloud.rounds)[0].metrics == {"accuracy": 0.5}


SCATTER_FAULTS = {
    "nan": (totals([[np.nan, 0], [0, 1]]), {}, "tensor 'scatter' holds NaN"),
    "other width": (totals(np.eye(3)), {}, "tensor 'scatter' is"),
    "negative variance": (totals([[-1, 0], [0, 1]]), {}, "tensor 'scatter' holds a negative variance"),
    "indefinite": (totals([[1, 5], [5, 1]]), {}, "tensor 'scatter' is not positive semi-definite"),
    "overflowing": (totals(1e300 * np.eye(2)), {}, "tensor 'scatter' holds a value past"),
    "negative count": (totals(np.eye(2), -5), {}, "tensor 'samples' counts -5"),
    "too few samples": (totals(np.eye(2), 4), prototypes(5, a=[0, 0]), "counts 4, and its prototypes count 5"),
    "wider prototypes": (totals(np.eye(2)), prototypes(a=[0, 0, 0]), "its prototypes are 3 wide"),
}


@pytest.mark.parametrize(("tensors", "means", "cause"), SCATTER_FAULTS.values(), ids=SCATTER_FAULTS)
def test_totals_that_no_samples_could_give_are_refused(cloud, tensors, means, cause):
    good, bad = edges = begin(cloud, ["good", "bad"], NO_TOTALS, learner=STATISTICS)
    with pytest.raises(BadInput, match=f"the update from bad is refused: .*{cause}"):
        bad.upload(tensors, new_prototypes=means)
    good.upload(totals([[1, 1], [1, 1]], 7), new_prototypes=prototypes(7, a=[0, 1]))  # singular, yet possible
    assert finish_round(cloud, edges)["samples"] == 7
    assert cause in refusal(cloud).reason


def test_an_update_far_longer_than_the_others_is_refused_and_its_edge_is_told(cloud):
    noisy, *_ = edges = begin(cloud, "abc", aggregator="mean")
    for edge, value in zip(edges, (100, 1, 2), strict=True):
        edge.upload(filled(value))
    (told,) = noisy.link.next_assignment([]).refusals
    assert finish_round(cloud, edges)["w"][0] == 1.5
    assert "the update from a is refused: its weights move by 200" in told
    assert refusal(cloud).reason == told


def test_of_two_edges_a_noisy_one_is_known_by_the_earlier_rounds(cloud):
    a, b = edges = begin(cloud, "ab", aggregator="mean")
    for edge in edges:
        edge.upload(filled(1))
    finish_round(cloud, edges)
    a.next().upload(filled(2))
    b.next().upload(filled(100))
    assert finish_round(cloud, edges)["w"][0] == 2
    assert "bounds.norm_ratio is 5" in refusal(cloud, 2).reason


def test_a_job_can_bound_the_norm_outright(cloud):
    a, b = edges = begin(cloud, "ab", filled(10), bounds={"norm": 3})
    with pytest.raises(BadInput, match=r"its weights move by 4 \(bounds.norm is 3\)"):
        a.upload(filled(12))
    b.upload(filled(11))
    assert finish_round(cloud, edges)["w"][0] == 11


def test_without_any_bound_the_median_keeps_a_minority_from_moving_the_model(cloud):
    edges = begin(cloud, "abc", filled(0, 3), aggregator="median", bounds={"norm_ratio": None})
    for edge, values in zip(edges, ([1, 5, 3], [2, 4, 3], [1e30, -1e30, 0]), strict=True):
        edge.upload(filled(values, 3))
    assert finish_round(cloud, edges)["w"].tolist() == [2, 4, 3]
    assert roll(cloud.rounds()[0]) == (set("abc"), {})


@pytest.mark.parametrize("aggregator", ["margin", "median"])
def test_scalar_integer_and_boolean_tensors_keep_their_shape_and_dtype(cloud, aggregator):
    def mixed(value):
        return {
            "scale": np.array(value, np.float32),
            "half": np.full((1, 1), value, np.float16),
            "batches": np.array(2**60 + 1),  # past what a float64 holds exactly
            "codes": np.array([[255], [0]], np.uint8),
            "mask": np.array([True, False]),
            "flag": np.array(True),
            "none": np.zeros((0, 3), np.float32),
        }

    edges = begin(cloud, "ab", mixed(0), aggregator=aggregator)
    for edge, value in zip(edges, (1, 3), strict=True):
        edge.upload(mixed(value))
    published = finish_round(cloud, edges)
    assert published.keys() == mixed(2).keys()
    for name, expected in mixed(2).items():
        np.testing.assert_array_equal(published[name], expected, strict=True)
