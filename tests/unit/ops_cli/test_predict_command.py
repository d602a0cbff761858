import json
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pytest
from typer.testing import CliRunner

from edge_service.serving.predictor import Predictor
from ops_cli.main import app
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from protofed.model.exported import ExportedModel

ORDERS = "id,text\n1,水泵漏水\n"


def job(**learner):
    return JobSpec.check({"name": "job", "rounds": 1, "scenario": {"source": "inbox"}, "learner": learner})


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Stands in for an exported model and for its learner, and records what they are asked."""
    model = SimpleNamespace(job=job(name="entities", types=["part"]), calls=[])
    model.version = SimpleNamespace(classifier={})

    def load(exported, device, models):
        def predict(sealed, inputs):
            model.calls.append((inputs, device, models))
            if exported.job.learner.name == "entities":
                return [{"input": text, "entities": []} for text in inputs]
            return [{"input": name, "label": "crack", "confidence": 0.5, "unknown": False} for name in inputs]

        return Predictor("job", SimpleNamespace(predict=predict), SimpleNamespace(number=2, normal=""))

    monkeypatch.setattr(ExportedModel, "read", lambda folder: model)
    monkeypatch.setattr(Predictor, "load", load)
    monkeypatch.chdir(tmp_path)
    Path("orders.csv").write_bytes(ORDERS.encode())
    Path("model").mkdir()
    Path("model/model.json").touch()
    return model


def predict(arguments):
    result = CliRunner().invoke(app, f"predict --model model {arguments}", catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_texts_and_files_go_to_the_model_together(model):
    Path("here").mkdir()
    printed = predict("'pump leaks' orders.csv --column text --json --models here --device cpu")
    assert [result["input"] for result in json.loads(printed)] == ["pump leaks", "水泵漏水"]
    assert model.calls == [(["pump leaks", "水泵漏水"], "cpu", Path("here"))]


def test_out_replaces_a_file_with_what_would_be_printed(model):
    Path("found.csv").write_text("old")
    assert predict("orders.csv --column text --out found.csv") == ""
    assert Path("found.csv").read_text("utf-8") == predict("orders.csv --column text --format csv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--out model/../orders.csv", "one of the inputs"),
        ("--out link.csv", "one of the inputs"),
        ("--out model/model.json", "one of the inputs"),
        ("--out missing/found.csv", "not a folder"),
        ("--out model --format csv", "not a plain file"),
        ("missing.txt", "no file"),
    ],
)
def test_a_mistake_is_found_before_the_model_runs(model, arguments, cause):
    Path("link.csv").symlink_to("orders.csv")
    with pytest.raises(BadInput, match=cause):
        predict(f"orders.csv --column text {arguments}")
    assert (model.calls, Path("orders.csv").read_text("utf-8")) == ([], ORDERS)


@pytest.mark.parametrize("option", ["--column a", "--sheet a", "--literal", "--format csv", "--terms a"])
def test_an_image_model_refuses_the_options_for_texts(model, option):
    model.job = job()
    assert predict("a.png").split()[6:] == ["a.png", "crack", "50.0%", "no", "-", "2"]
    with pytest.raises(BadInput, match=f"{option.split()[0]} is for texts"):
        predict(f"a.png {option}")


def test_a_workbook_keeps_the_users_cells_as_text(model):
    Path("orders.csv").write_text("id,text\n007,=1+1\n#N/A,a\x07b\n")
    predict("orders.csv --column text --out found.xlsx")
    rows = openpyxl.load_workbook("found.xlsx").active["A2:B3"]
    assert [(cell.value, cell.data_type) for row in rows for cell in row] == [
        (text, "s") for text in ("007", "=1+1", "#N/A", "a\\x07b")
    ]


def test_a_folder_gives_a_model_for_recordings_only_its_recordings(model):
    model.job = job(encoder={"name": "conv1d", "columns": ["flow"]})
    Path("photo.png").touch()
    assert [result["input"] for result in json.loads(predict(". --json"))] == ["orders.csv"]


def test_texts_are_read_in_the_jobs_encoding(model):
    model.job = JobSpec.check(model.job.model_dump(mode="json") | {"files": {"encoding": "cp850"}})
    Path("notes.txt").write_text("Lüfter\n", "cp850")
    assert json.loads(predict("notes.txt --json"))[0]["input"] == "Lüfter"
