"""A job's vocabulary, from its state folder to its callers."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from edge_service.inputs.term_lists import Term
from edge_service.learners.entities.learner import EntityLearner
from edge_service.serving.model_cache import ModelCache
from edge_service.serving.predictor import EdgePredictor
from edge_service.state import EdgeStore, backup_files, forget_job
from edge_service.terms.vocabulary import keep_vocabulary
from ops_cli.main import app
from protofed import storage
from protofed.errors import BadInput

ASKED = ["hydralic pumps", "牙箱"]
NAMED = ["hydraulic pump", "减速箱"]


@pytest.fixture
def job_folder(entities, model_cache, state, monkeypatch, tmp_path):
    """That of a served job in which each text is one entity, and which has a vocabulary."""

    def predict(self, model, texts):
        return [{"entities": [{"type": "Part", "text": text, "end": len(text)}]} for text in texts]

    for name in ("predict", "predict_batch"):
        monkeypatch.setattr(EntityLearner, name, predict, raising=False)
    monkeypatch.chdir(tmp_path)
    entities.onto(model_cache)
    folder = storage.make_folder(EdgeStore(state).job_folder("id-orders"))
    keep_vocabulary(folder, ["hydraulic pump leaks"], [Term("牙箱", "Part", "减速箱")])
    return folder


def terms(results):
    return [result.entities[0].term for result in results]


def printed(arguments):
    output = CliRunner().invoke(app, ["predict", *ASKED, *arguments.split(), "--json"], catch_exceptions=False).stdout
    return [result["entities"][0]["term"] for result in json.loads(output)]


def test_an_answer_follows_the_plants_files_and_not_what_callers_have_asked(job_folder, edge):
    assert terms(edge.extract(ASKED)) == printed("--state edge") == NAMED
    keep_vocabulary(job_folder, [], [])
    edge.extract([f"hydraulic pump {number}" for number in range(20)])
    assert terms(edge.extract([*ASKED, "hydraulic pump"]))[:2] == ["hydralic pump", "牙箱"]


def test_it_outlasts_a_restart_and_its_scenario_and_is_erased_with_the_job(job_folder, state, host):
    def kept():
        return [name for name, _ in backup_files(state) if "vocabulary" in name]

    assert kept() == ["jobs/id-orders/vocabulary.json"]
    EdgeStore(state).delete_job("id-orders")
    assert kept() == ["served/id-orders/vocabulary.json"]
    assert terms(EdgePredictor(ModelCache(state, host), state).extract(ASKED)[2]) == NAMED
    forget_job(state, "orders")
    assert not list(state.rglob("vocabulary*"))


def test_the_file_is_rewritten_only_if_it_is_out_of_date_or_damaged(job_folder, edge, caplog):
    path, same = job_folder / "vocabulary.json", (["hydraulic pump leaks"], [Term("牙箱", "Part", "减速箱")])
    before = path.stat().st_ino
    keep_vocabulary(job_folder, *same)
    assert path.stat().st_ino == before
    path.write_text(path.read_text().replace('"words"', '"worms"'))
    assert terms(edge.extract(ASKED)) == ["hydralic pump", "牙箱"]
    assert "is damaged" in caplog.text
    keep_vocabulary(job_folder, *same)
    assert terms(edge.extract(ASKED)) == NAMED


def test_only_an_export_from_the_edge_carries_it(job_folder, entities, host):
    CliRunner().invoke(app, "model export orders --state edge --out model", catch_exceptions=False)
    assert printed(f"--model model --models {host.models}") == NAMED
    assert "term lists" in Path("model/model.md").read_text()
    entities.export(Path("model"))
    assert printed(f"--model model --models {host.models}") == ["hydralic pump", "牙箱"]


def test_an_edge_on_this_machine_names_terms_as_its_exported_model_does(job_folder, edge):
    assert printed("gasket gaskte --state edge") == [*NAMED, "gasket", "gasket"]
    Path("names.csv").write_text("term,preferred\nfan,Blower\n")
    assert printed("fan --state edge --terms names.csv") == [*NAMED, "Blower"]


def test_the_orders_in_a_folder_of_lists_are_no_terms(job_folder, entities, host):
    Path("inbox").mkdir()
    Path("inbox/orders.txt").write_text("the gaskte does not hold\nreplace the gasket of the pump\n")
    Path("inbox/parts.txt").write_text("Gasket\n")
    model = f"--model {entities.export(Path('model'))} --models {host.models}"
    assert printed(f"gaskte {model} --terms inbox")[-1] == "Gasket"


def test_a_command_takes_terms_from_its_own_texts_and_lists(job_folder, edge, entities, host):
    Path("names.csv").write_text("term,preferred\n牙箱,齿轮箱\n")
    Path("parts.txt").write_text("Hydraulic pump\n")
    model = f"--model {entities.export(Path('model'))} --models {host.models}"
    assert printed(f"hydraulic {model}") == ["hydraulic pump", "牙箱", "hydraulic"]
    for asked in (model, "--state edge"):
        assert printed(f"{asked} --terms names.csv --terms parts.txt") == ["Hydraulic pump", "齿轮箱"]
    with pytest.raises(BadInput, match="one of the inputs"):
        printed(f"{model} --terms names.csv --out names.csv")
