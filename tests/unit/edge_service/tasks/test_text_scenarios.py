import json
from collections import Counter

import pytest

from edge_service.inputs.annotations.base import declared_types
from edge_service.inputs.annotations.reading import part_of, read_annotations
from edge_service.inputs.texts import WORK_ORDERS
from edge_service.tasks.scenario import open_stream
from protofed.errors import BadInput
from protofed.job.spec import JobSpec, read_job
from tests.harness.command import ROOT
from tests.harness.texts import LINKED_TEXT, WORDS, linked_record, write_orders


def streams(folder, seed=0, links=(), **scenario):
    learner = {"name": "entities", "types": list(WORDS), "links": links}
    job = JobSpec.check(
        {"name": "j", "seed": seed, "rounds": 1, "scenario": {"source": "texts"} | scenario, "learner": learner}
    )
    return [open_stream(job, folder, share)[0] for share in range(1, job.scenario.shares + 1)]


def texts(samples):
    return {sample.text for sample in samples}


def types(samples):
    return {entity.type for sample in samples for entity in sample.entities}


@pytest.fixture
def data(tmp_path):
    write_orders(tmp_path / "Train.jsonl", 200)
    write_orders(tmp_path / "dev/week-1.jsonl", 20, seed=1)
    write_orders(tmp_path / "orders_test.jsonl", 30)  # the first 30 training texts again
    return tmp_path


@pytest.mark.parametrize("score_on", ["test", "validation"])
def test_shares_are_disjoint_and_hold_no_held_out_text(data, score_on):
    shares = streams(data, score_on=score_on)
    test, dev = (texts(read_annotations([data / name]).texts) for name in ("orders_test.jsonl", "dev"))
    trained = [sample.text for share in shares for sample in share.task(0)]
    assert len(trained) == len(set(trained) - test - dev) > 150
    assert texts(s for share in shares for s in share.held_out(1, [])) == (test if score_on == "test" else dev - test)


def test_low_keeps_the_papers_ratio_and_every_type_everywhere(data):
    tasks = [share.task(0) for share in streams(data, proportions=[40, 35, 21])]
    total = sum(map(len, tasks))
    assert [len(task) for task in tasks] == pytest.approx([total * part / 96 for part in (40, 35, 21)], abs=1)
    assert all(types(task) == set(WORDS) for task in tasks)


def test_high_leaves_the_other_types_in_the_text_unlabelled_and_scores_on_all(data):
    shares = streams(data, sizes=[10, 20, 30], site_types=[["part"], ["Part", "State"]])
    assert [(len(s.task(0)), types(s.task(0)), s.task(0)[0].annotated) for s in shares] == [
        (size, names, names) for size, names in ((10, {"Part"}), (20, {"Part", "State"}), (30, {"Part"}))
    ]
    assert all(types(s.held_out(1, [])) == s.held_out(1, [])[0].annotated == set(WORDS) for s in shares)
    (pooled,) = streams(data, shares=1, sizes=[60])
    assert texts(pooled.task(0)) == texts(sample for share in shares for sample in share.task(0))
    assert texts(pooled.task(0)) != texts(streams(data, seed=1, shares=1, sizes=[60])[0].task(0))


def test_absent_gives_a_site_only_texts_without_the_other_types(data):
    only_parts = texts(read_annotations([write_orders(data / "more.jsonl", 20, seed=2, types=["Part"])]).texts)
    (share,) = streams(data, shares=1, sizes=[5], site_types=[["Part"]], missing_types="absent")
    assert texts(share.task(0)) < only_parts
    with pytest.raises(
        BadInput, match=r"only \d+ training texts with no other types than its own are left for share 1"
    ):
        streams(data, shares=1, sizes=[50], site_types=[["Part"]], missing_types="absent")


def test_max_length_limits_training_and_scoring(data):
    (share,) = streams(data, shares=1, max_length=25)
    assert max(map(len, texts([*share.task(0), *share.held_out(1, [])]))) == 25


def test_a_real_site_annotates_what_it_declares_or_else_what_its_files_hold(tmp_path):
    write_orders(tmp_path / "a/orders.jsonl", 20, types=["Part"])
    write_orders(tmp_path / "b/orders.jsonl", 20, types=["State"])  # the same texts
    (tmp_path / "b/Types.txt").write_text("State\nAction\n")
    a, b = streams(tmp_path, source="text-sites", shares=2)
    assert [{s.annotated for s in (*site.task(0), *site.held_out(1, []))} for site in (a, b)] == [
        {frozenset(["Part"])},
        {frozenset(["State", "Action"])},
    ]
    assert len(a.task(0)) == len(b.task(0)) == 16
    assert all(own.task(0) == b.task(0) for own in streams(tmp_path / "b", source="own-texts"))


@pytest.mark.parametrize(
    "content",
    [
        "部件\nState",
        "\ufeff# ours\r\n\r\n部件 \r\nState\r\n",
        '"部件","State"',
        "部件，State;",
        "- 部件 # parts\n- State",
    ],
)
def test_a_declaration_may_be_typed_in_any_ordinary_way(tmp_path, content):
    (tmp_path / "types.txt").write_text(content)
    assert declared_types(tmp_path) == ["部件", "State"]


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("pressure_test/train.jsonl", "train"),
        ("train_brakes/test.conll", "test"),
        ("testset.conll", "test"),
        ("TestData/1.ann", "test"),
        ("工单验证集.jsonl", "validation"),
        ("dev.char.bmes", "validation"),
        ("latest/devices.jsonl", "train"),
    ],
)
def test_the_last_word_that_names_a_part_decides(tmp_path, name, part):
    assert part_of(tmp_path / name, tmp_path) == part


def test_a_name_that_holds_most_texts_out_is_pointed_out(tmp_path, caplog):
    write_orders(tmp_path / "orders.jsonl", 10)
    write_orders(tmp_path / "test rig.jsonl", 30, seed=1)
    streams(tmp_path, shares=1)
    assert f"these are test data: {tmp_path / 'test rig.jsonl'}" in caplog.text


def test_files_that_were_annotated_for_other_types_are_pointed_out_until_they_say_so(tmp_path, caplog):
    write_orders(tmp_path / "orders.jsonl", 40, types=["Part"])
    write_orders(tmp_path / "later/orders.jsonl", 40, seed=1, types=["State"])
    streams(tmp_path, shares=1)
    assert f"{tmp_path / 'orders.jsonl'} has no State in 40 texts" in caplog.text

    caplog.clear()
    (tmp_path / "later/types.txt").write_text("State")
    (site,) = streams(tmp_path, shares=1)
    assert caplog.text == ""
    assert all(sample.annotated == types([sample]) for sample in site.task(0))


def test_two_passes_over_the_same_texts_add_up(tmp_path):
    write_orders(tmp_path / "one/orders.jsonl", 20)
    write_orders(tmp_path / "two/orders.jsonl", 20, types=["Part", "Action"])
    write_orders(tmp_path / "two/states/orders.jsonl", 20, types=["State"])
    (tmp_path / "two/states/types.txt").write_text("State")
    one, two = (streams(tmp_path / name, shares=1)[0] for name in ("one", "two"))
    assert one.task(0) == two.task(0)


def test_the_later_labels_of_a_text_win_and_both_files_are_named(tmp_path, caplog):
    first = write_orders(tmp_path / "orders.jsonl", 10, types=["Part"])
    second = write_orders(tmp_path / "orders_v2.jsonl", 10, types=["Part", "Action"])
    (site,) = streams(tmp_path, shares=1)
    assert all(types([sample]) == {"Part", "Action"} for sample in site.task(0))
    assert f"labelled differently in {first} and in {second}: 10" in caplog.text


def test_a_site_whose_texts_are_all_held_out_elsewhere_says_so(tmp_path):
    write_orders(tmp_path / "a/train.jsonl", 20, seed=1)
    write_orders(tmp_path / "a/test.jsonl", 20)
    write_orders(tmp_path / "b/orders.jsonl", 20)
    with pytest.raises(BadInput, match="share 2 has nothing to train on"):
        streams(tmp_path, source="text-sites", shares=2)


def test_skips_and_overlaps_are_warned_of(data, caplog):
    (data / "odd.jsonl").write_text('{"text": "air pump", "label": [[0, 8, "Part"], [4, 8, "Part"]]}\n{"text"\n')
    streams(data, shares=1)
    assert "odd.jsonl, line 2" in caplog.text
    assert "dropped 1 spans that overlap" in caplog.text


def test_the_bundled_work_orders_have_the_examples_six_types():
    reading = read_annotations([WORK_ORDERS])
    assert list(reading.labels) == read_job(ROOT / "examples/work-orders.yaml").learner.settings["types"]
    assert (len(reading.labels), reading.skipped, reading.overlaps) == (6, [], 0)


def test_a_share_has_only_its_own_links_even_when_pooled(tmp_path):
    records = [linked_record((0, 1, "has"), (2, 1, "of"), text=f"{LINKED_TEXT} {n}") for n in range(30)]
    (tmp_path / "orders.jsonl").write_text("\n".join(map(json.dumps, records)))
    dealt = {"site_links": [["HAS", "of"], ["of"], []], "site_types": [["Part"], ["Part", "State"]]}

    def labels(samples):
        return Counter((len(s.entities), *sorted(s.linked), "|", *(x.type for x in s.links)) for s in samples)

    shares = streams(tmp_path, links=["has", "of"], **dealt)
    assert [labels(share.task(0)) for share in shares] == [
        {(2, "has", "of", "|", "has"): 8},
        {(3, "of", "|", "of"): 8},
        {(2, "|"): 8},
    ]
    assert labels(shares[2].held_out(1, [])) == {(3, "has", "of", "|", "has", "of"): 2}
    pooled = streams(tmp_path, links=["has", "of"], baseline="pooled", **dealt)[0]
    assert labels(pooled.task(0)) == {(3, "has", "of", "|", "has", "of"): 8, (3, "of", "|", "of"): 8, (3, "|"): 8}
    with pytest.raises(BadInput, match=r"site_links: 'HAS' is not in learner\.links"):
        streams(tmp_path, links=["of"], **dealt)
