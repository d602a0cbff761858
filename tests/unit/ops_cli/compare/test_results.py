"""Scores, their spread, the tables and the estimate, from results whose right values are known."""

import csv

import pytest

from ops_cli.compare.experiment import Experiment, plan_arms
from ops_cli.compare.results import Comparison, final_metrics
from ops_cli.compare.runs import Run
from ops_cli.compare.schedule import Pace
from protofed.errors import BadInput
from tests.harness.command import ROOT


def history(*rounds):
    return [
        {
            "round": number,
            "bytes_sent": 1_000_000,
            "metrics": {"accuracy": sum(by_class.values()) / len(by_class)} if by_class else {},
            "metrics_by_label": {label: {"accuracy": score} for label, score in by_class.items()},
        }
        for number, by_class in enumerate(rounds, 1)
    ]


def planned(folder, **keys):
    experiment = Experiment.check({"name": "x", "job": str(ROOT / "examples/digits.yaml"), **keys})
    arms = plan_arms(experiment, [], None, None)
    return experiment, [Run.of(arm, seed, "", folder) for seed in experiment.seeds for arm in arms]


def compared(folder, *histories):
    experiment, runs = planned(folder, arms={"_a_": {}}, baselines=[], seeds=[0, 1])
    comparison = Comparison(experiment, runs, folder)
    for run, rounds in zip(runs, histories, strict=False):
        comparison.add(run, dict.fromkeys(("model_sha256", "seconds", "job", "code", "hardware")) | {"rounds": rounds})
    return comparison.write()


def test_forgetting_is_the_fall_from_each_old_classs_best_to_the_mean_of_the_last_rounds():
    rounds = history(
        {"a": 0.9, "never": 0},
        {},
        {"a": 0.7, "b": 0.6},
        *({"a": a, "b": 0.7, "c": 0.3, "never": 0} for a in (0.5, 0.3)),
    )
    expected = {"accuracy": 1.4 / 4, "forgetting": (0.5 - 0.1) / 2, "bytes_sent": 5e6}
    assert final_metrics(rounds, 2, "accuracy") == pytest.approx(expected)
    assert "forgetting" not in final_metrics(rounds, 5, "accuracy")


def test_the_spread_is_the_sample_standard_deviation_over_seeds(tmp_path):
    document = compared(tmp_path, history({"a": 0.6}), history({"a": 0.8}))
    (arm,) = document["arms"]
    figure = arm["metrics"]["accuracy"]
    assert (figure["mean"], figure["std"], figure["values"]) == (0.7, pytest.approx(0.02**0.5), [0.6, 0.8])
    assert (arm["curve"], document["complete"]) == ([{"round": 1, "metrics": {"accuracy": 0.7}}], True)
    assert r"| \_a\_ | 2 | 70.0 ± 14.1 | 1.0 ± 0.0 |" in (tmp_path / "comparison.md").read_text("utf-8")


def test_an_unfinished_comparison_says_so_and_one_seed_has_no_spread(tmp_path):
    assert compared(tmp_path, history({"a": 0.6}))["arms"][0]["metrics"]["accuracy"]["std"] is None
    assert "Some runs are missing" in (tmp_path / "comparison.md").read_text("utf-8")


def test_class_names_stay_text_in_the_csv(tmp_path):
    compared(tmp_path, history(dict.fromkeys(["<script>", "=1+1", 'a,"b"', "裂纹"], 0.5)))
    assert (tmp_path / "comparison.csv").read_bytes().startswith(b"\xef\xbb\xbf")  # or Excel misreads Chinese
    with (tmp_path / "comparison.csv").open(encoding="utf-8-sig", newline="") as file:
        labels = [row["label"] for row in csv.DictReader(file) if row["label"]]
    assert labels == ["<script>", "'=1+1", 'a,"b"', "裂纹"]


def test_the_estimate_adds_the_rounds_left_and_a_start_for_each_run_that_has_not_begun(tmp_path):
    _, (federated, alone, *_) = planned(tmp_path, arms={"a": {}}, seeds=0)
    pace = Pace()
    for seconds in (9, 3, 3):
        assert not pace.known
        pace.note(federated, seconds, since_start=20)
    assert pace.known
    assert pace.seconds_left([federated, alone], at_once=1) == 7 * 3 + (20 + 9 * 1)
    assert pace.seconds_left([federated, alone], at_once=2) == 20 + 9 * 1


def test_rounds_that_an_earlier_command_did_say_nothing_of_the_start(tmp_path):
    _, (run, *_) = planned(tmp_path, arms={"a": {}}, seeds=0)
    pace = Pace()
    for _ in range(5):
        pace.note(run, 3, since_start=None)
    assert not pace.known


def test_neither_a_users_file_nor_an_earlier_table_gives_way(tmp_path):
    (tmp_path / "comparison.md").write_text("my notes")
    with pytest.raises(BadInput, match="is not from a comparison"):
        compared(tmp_path)
    (tmp_path / "comparison.md").unlink()
    compared(tmp_path, history({"a": 0.6}))
    compared(tmp_path)
    assert "60.0" in (tmp_path / "comparison.md").read_text("utf-8")


@pytest.mark.parametrize("content", ['{"format": 1}', '{"form'])
def test_a_damaged_result_says_how_to_repeat_its_run(tmp_path, content):
    _, (run, *_) = planned(tmp_path, arms={"a": {}})
    run.path.mkdir(parents=True)
    (run.path / "result.json").write_text(content)
    with pytest.raises(BadInput, match="damaged; to repeat that run, delete"):
        run.result()
