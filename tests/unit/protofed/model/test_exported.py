import json

import pytest

from protofed.errors import BadInput, Damaged
from protofed.job.spec import JobSpec
from protofed.model.exported import ExportedModel, model_card
from protofed.model.tensor_file import write_tensors
from protofed.model.tensors import in_memory
from protofed.model.version import Version
from tests.harness.scripted import filled, prototypes


@pytest.fixture
def model(tmp_path):
    digest = write_tensors(tmp_path / "tensors", in_memory(filled(1)))
    job = JobSpec.check({"name": "j", "rounds": 1, "scenario": {}})
    exported = ExportedModel(tmp_path / "model", job, Version(1, digest, prototypes(划伤=[0.1, 0.2])), {"accuracy": 1})
    exported.write([(tmp_path / "tensors").read_bytes()])
    return exported


def test_an_export_reads_back_with_its_hash(model):
    found = ExportedModel.read(model.folder)
    assert (found.job, found.version.model_sha256) == (model.job, model.version.model_sha256)


def test_the_hash_covers_the_classifier(model):
    other = Version(1, model.version.tensors, prototypes(划伤=[0.1, 0.3]))
    assert other.model_sha256 != model.version.model_sha256


def test_a_damaged_download_leaves_the_earlier_export(model):
    with pytest.raises(Damaged):
        model.write([b"not the tensors"])
    assert ExportedModel.read(model.folder).version.model_sha256 == model.version.model_sha256


def test_changed_tensors_are_noticed(model):
    write_tensors(model.tensors_path, in_memory(filled(2)))
    with pytest.raises(BadInput, match="damaged"):
        ExportedModel.read(model.folder)


def test_a_newer_format_is_refused(model):
    path = model.folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 999}))
    with pytest.raises(BadInput, match="newer protofed"):
        ExportedModel.read(model.folder)


def test_another_programs_model_is_not_overwritten(model):
    (model.folder / "model.json").unlink()
    with pytest.raises(BadInput, match="another program's model"):
        model.write([])


def test_the_card_names_the_classes_as_text_and_the_scores(model):
    version = Version(1, model.version.tensors, prototypes(**{"a|<b>": [0.1, 0.2]}))
    card = model_card(model.job, version, {"accuracy": 0.5})
    assert r"| a\|\<b\> |" in card
    assert "| accuracy | 50.0% |" in card
    assert "flags no input as unknown" in card
    assert "| 划伤 |" in (model.folder / "model.md").read_text()
