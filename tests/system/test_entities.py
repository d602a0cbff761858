"""Entity extraction through the same cloud, edges and CLI."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
import yaml
from typer.testing import CliRunner

from edge_service.agent.agent import Agent
from edge_service.hardware import Host
from edge_service.state import EdgeStore
from ops_cli.main import app
from protofed.errors import BadInput
from tests.harness.command import protofed, protofed_json, sets
from tests.harness.plants import Plant
from tests.harness.texts import write_encoder, write_orders

LEARNER = {
    "name": "entities",
    "encoder": "tiny",
    "trained_layers": 1,
    "lstm_width": 16,
    "epochs": 3,
    "head_learning_rate": 0.01,
}


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Two sites that label different types, and the model that they made together."""
    folder = tmp_path_factory.mktemp("plant")
    write_encoder(folder / "models/tiny")
    write_orders(folder / "sites/berlin/orders.jsonl", 60, types=["Part"])
    write_orders(folder / "sites/suzhou/orders.jsonl", 60, seed=1, types=["Action", "State"])
    job = {
        "name": "orders",
        "rounds": 10,
        "scenario": {"source": "text-sites"},
        "learner": LEARNER | {"types": ["Part", "Action"]},
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    protofed("run", "job.yaml", "--data", "sites", "--models", "models", "--out", "first", cwd=folder)
    return folder


def predict(model, models, *arguments):
    """The command, in this process: one of its own would spend ten seconds on imports."""
    words = ["predict", "--model", model, "--models", models, *arguments]
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def entities(plant, model, text):
    (result,) = json.loads(predict(plant / model, plant / "models", text, "--json"))
    return [(entity["type"], entity["text"], entity["start"], entity["end"]) for entity in result["entities"]]


def test_sites_that_label_different_types_make_one_model_of_them_all(plant):
    summary = json.loads((plant / "first/summary.json").read_text())
    assert sorted(summary["metrics"]) == ["f1", "precision", "recall", "token_accuracy"]
    assert {name: values["f1"] > 0.9 for name, values in summary["metrics_by_label"].items()} == {
        "Action": True,
        "Part": True,
    }
    assert entities(plant, "first/model", "更换 the air filter leaks") == [
        ("Action", "更换", 0, 2),
        ("Part", "air filter", 7, 17),
    ]


def test_a_tables_entities_keep_its_columns_and_can_be_trained_on(plant, tmp_path):
    (tmp_path / "orders.csv").write_bytes("工单;描述\r\n007;replace the 水泵\r\n008;\r\n".encode("gb18030"))
    model, models, table = plant / "first/model", plant / "models", (tmp_path / "orders.csv", "--column", "描述")
    protofed("predict", "--model", model, "--models", models, *table, "--out", "found.csv", cwd=tmp_path)
    predict(model, models, *table, "--out", tmp_path / "found.jsonl")
    rows = csv.DictReader((tmp_path / "found.csv").read_text("utf-8-sig").splitlines())
    assert [(row["工单"], row["entity_text"]) for row in rows] == [("007", "replace"), ("007", "水泵"), ("008", "")]
    assert protofed_json("data", "check", tmp_path / "found.jsonl")["labels"] == {"Action": 1, "Part": 1}


def test_a_run_adds_a_type_that_alone_is_labelled_and_keeps_the_old_ones(plant):
    write_orders(plant / "states/only/orders.jsonl", 60, seed=2, types=["State"])
    more = sets("learner.types=[State, Part, Action]", "rounds=3")
    options = ("--data", "states", "--models", "models", "--start-from", "first/model", "--out", "second")
    assert "Action, Part (no site annotates it" in protofed("run", "job.yaml", *more, *options, cwd=plant).stdout
    assert [name for name, *_ in entities(plant, "second/model", "更换 the air filter leaks")] == [
        "Action",
        "Part",
        "State",
    ]


def test_a_site_that_swaps_two_types_is_named_and_alone_sees_the_texts(plant):
    assert json.loads((plant / "first/summary.json").read_text())["alerts"] == []
    for seed, name in enumerate(("berlin", "lyon", "suzhou")):
        orders = write_orders(plant / f"three/{name}/orders.jsonl", 60, seed=seed)
    orders.write_text(orders.read_text().replace("Part", "?").replace("Action", "Part").replace("?", "Action"))
    summary = protofed_json("run", "job.yaml", "--data", "three", "--models", "models", "--out", "swapped", cwd=plant)
    assert [(alert["kind"], alert["edge"]) for alert in summary["alerts"]] == [("wrong_labels", "suzhou")] * 2
    assert "pump" not in json.dumps(summary)
    (job,) = protofed_json("edge", "status", "--state", plant / "swapped/state/suzhou")["jobs"]
    assert {(one["annotated"], one["found"]) for one in job["disputes"]} <= {("Part", "Action"), ("Action", "Part")}
    assert job["disputes"][0]["words"] in protofed("edge", "status", "--state", plant / "swapped/state/suzhou").stdout


def test_a_start_on_another_encoder_names_the_right_one(plant):
    write_encoder(plant / "models/other", seed=1)
    shutil.copytree(plant / "sites/berlin", plant / "one-site/berlin")
    options = ("--data", "one-site", "--models", "models", "--start-from", "first/model", "--out", "third")
    result = protofed("run", "job.yaml", *sets("learner.encoder=other"), *options, cwd=plant, status=1)
    assert "made with learner.encoder=tiny" in result.stderr


def test_a_model_refuses_other_frozen_weights(plant, tmp_path):
    write_encoder(tmp_path / "tiny", seed=1)
    with pytest.raises(BadInput, match="frozen weights or vocabulary"):
        predict(plant / "first/model", tmp_path, "pump")


def test_an_edge_whose_frozen_weights_differ_is_refused_by_name(cloud, plant, tmp_path):
    write_encoder(tmp_path / "models/tiny", seed=1)
    first, odd = (
        Agent(cloud.link(cloud.enrol(name)), EdgeStore(tmp_path), Host(torch.device("cpu"), models), plant, lambda: 1)
        for name, models in (("berlin", plant / "models"), ("suzhou", tmp_path / "models"))
    )
    cloud.submit(data="sites", scenario={"source": "text-sites", "shares": 2}, learner=LEARNER | {"types": ["Part"]})
    with ThreadPoolExecutor() as pool:
        pool.submit(odd.poll)
        first.poll()
    assert "the job failed: suzhou: its frozen weights" in cloud.command("job", "watch", "job", status=1).stderr


def test_plants_that_run_their_own_edges_learn_each_others_types(cloud, plant, tmp_path):
    with ExitStack() as stack:
        for site in (plant / "sites").iterdir():
            edge = Plant(cloud, site.name, plant / "models")
            shutil.copytree(site, edge.state / "data/orders")
            stack.callback(edge.start().stop)
        cloud.command("job", "submit", plant / "job.yaml", *sets("scenario.source=own-texts", "scenario.shares=2"))
        assert cloud.json("job", "watch", "orders")["metrics"]["f1"] > 0.9
    cloud.command("model", "export", "orders", "--out", tmp_path / "model")
    assert [name for name, *_ in entities(plant, tmp_path / "model", "更换 the air filter leaks")] == ["Action", "Part"]


def test_an_imported_model_exports_unchanged_and_jobs_can_start_from_it(cloud, plant, tmp_path):
    for _ in range(2):
        assert cloud.json("model", "import", plant / "first/model")["state"] == "finished"
    cloud.restart()
    cloud.command("model", "export", "orders", "--out", tmp_path / "back")
    hashes = [
        json.loads((folder / "model.json").read_text())["model_sha256"]
        for folder in (plant / "first/model", tmp_path / "back")
    ]
    assert hashes[0] == hashes[1]

    submit = ("job", "submit", plant / "job.yaml", "--set", "name=next")
    assert "did you mean 'orders'" in cloud.command(*submit, *sets("start_from=order"), status=2).stderr
    assert (
        "has the learner entities"
        in cloud.command("job", "submit", "digits", *sets("start_from=orders"), status=2).stderr
    )
    assert cloud.json(*submit, *sets("start_from=orders"))["created"]
    assert "already named" in cloud.command("model", "import", tmp_path / "back", "--name", "next", status=2).stderr
