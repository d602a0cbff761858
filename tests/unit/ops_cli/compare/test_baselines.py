"""A baseline is dealt just what the federation's edges are, and is scored on the same samples."""

import pytest

from edge_service.tasks.scenario import open_stream
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from tests.harness.pictures import write_classes
from tests.harness.texts import WORDS, write_orders

DIGITS = {"source": "digits", "classes_per_task": 2}


def stream(scenario, share=1, folder=None, **job):
    return open_stream(JobSpec.check({"name": "j", "rounds": 5, "scenario": scenario, **job}), folder, share)[0]


def keys(*groups):
    return sorted(sample.key for group in groups for sample in group)


@pytest.mark.parametrize("kind", ["recurring", "strict", "scattered"])
def test_alone_has_one_shares_tasks_and_pooled_all_and_both_meet_every_held_out_sample(kind):
    scenario = DIGITS | {"stream": kind}
    shares = [stream(scenario, share) for share in (1, 2, 3)]
    alone, pooled = (stream(scenario | {"baseline": baseline}) for baseline in (2, "Pooled"))
    for index in range(5):
        assert keys(alone.task(index)) == keys(shares[1].task(index))
        assert keys(pooled.task(index)) == keys(*(share.task(index) for share in shares))
        held_out = keys(*(share.held_out(index + 1, ()) for share in shares))
        assert keys(alone.held_out(index + 1, ())) == keys(pooled.held_out(index + 1, ())) == held_out


def test_a_sample_that_two_shares_draw_from_a_common_pool_is_pooled_once():
    task = keys(stream(DIGITS | {"stream": "strict", "pool": "common", "baseline": "pooled"}).task(0))
    assert 60 < len(task) == len(set(task)) < 180


def test_pooled_texts_are_the_sites_own_with_all_their_labels(tmp_path):
    write_orders(tmp_path / "train.jsonl", 100)
    first, second, *_ = WORDS
    scenario = {"source": "texts", "shares": 2, "sizes": [10, 15], "site_types": [[first], [second]]}
    given = {"folder": tmp_path, "learner": {"name": "entities", "types": list(WORDS)}}
    dealt = [sample for share in (1, 2) for sample in stream(scenario, share, **given).task(0)]
    pooled = stream(scenario | {"baseline": "pooled"}, **given).task(0)
    assert [sample.text for sample in pooled] == [sample.text for sample in dealt]
    assert {sample.annotated for sample in pooled} == {frozenset(WORDS)}
    assert {sample.annotated for sample in stream(scenario | {"baseline": 2}, **given).task(0)} == {frozenset([second])}


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        (DIGITS | {"baseline": 4}, "not one of the 3 shares"),
        (DIGITS | {"baseline": True}, "a share's number, or pooled"),
        ({"source": "own-folder", "baseline": "pooled"}, "keeps apart"),
    ],
)
def test_a_baseline_without_its_data_is_refused(scenario, cause):
    with pytest.raises(BadInput, match=cause):
        stream(scenario)


def test_a_real_site_alone_is_scored_on_a_class_that_only_a_third_site_has_been_dealt(tmp_path):
    for seed, (site, taught, tested) in enumerate(
        [("a", "rows", "rows"), ("b", "rows", "dots"), ("c", "dots", "rows")]
    ):
        write_classes(tmp_path / site / "train", [taught], seed=seed)
        write_classes(tmp_path / site / "test", [tested], count=2, seed=10 + seed)
    held_out = stream({"source": "sites", "baseline": 1}, folder=tmp_path).held_out(1, ["rows"])
    assert sorted(sample.label for sample in held_out) == ["dots"] * 2 + ["rows"] * 4
