import hashlib
import pickle

import numpy as np
import pytest

from edge_service.inputs.images import Images
from protofed.errors import BadInput
from protofed.job.scenarios import ImageScenario
from tests.harness.cloud import closed_port
from tests.harness.pictures import write_classes


def load(folder, **scenario):
    return Images().load(ImageScenario.check(scenario), folder)


def counts(samples):
    labels = [sample.label for sample in samples]
    return {label: labels.count(label) for label in labels}


@pytest.mark.parametrize(("name", "part"), [("test", "test"), ("Test_set", "test"), ("val", "validation")])
def test_split_folders_are_found_in_any_letter_case(tmp_path, name, part):
    write_classes(tmp_path / "TRAIN", count=3)
    write_classes(tmp_path / name, ["rows"], count=2, seed=1)
    (data,) = load(tmp_path)
    assert (len(data.train), counts(getattr(data, part))) == (9, {"rows": 2})


def test_litter_is_ignored_and_subfolders_and_upper_case_suffixes_are_read(tmp_path, caplog):
    write_classes(tmp_path, ["rows", "dots"], count=2)
    (tmp_path / "rows/2026-01").mkdir()
    (tmp_path / "rows/0.png").rename(tmp_path / "rows/2026-01/0.PNG")
    (tmp_path / "empty").mkdir()
    for litter in ("rows/Thumbs.db", ".DS_Store", "dots/._0.png", "dots/notes.txt"):
        (tmp_path / litter).write_text("x")
    assert counts(load(tmp_path)[0].train) == {"rows": 2, "dots": 2}
    assert [record.getMessage().rpartition(": ")[2] for record in caplog.records] == ["dots/notes.txt"]


def test_sites_that_spell_a_class_differently_have_one_class(tmp_path):
    write_classes(tmp_path / "berlin", ["rows", "dots"], count=1)
    (write_classes(tmp_path / "suzhou", ["rows"], count=1, seed=1) / "rows").rename(tmp_path / "suzhou/Rows ")
    assert [counts(site.train) for site in load(tmp_path, source="sites", shares=2)] == [
        {"dots": 1, "rows": 1},
        {"rows": 1},
    ]


@pytest.mark.parametrize(
    ("written", "given", "scenario", "message"),
    [
        ("a", "b", {}, "does not exist"),
        ("a", "a/rows", {}, "holds no class folders"),
        ("a/test", "a", {}, "holds test/ but no train/"),
        ("a/train", "a", {"source": "sites"}, "not a folder for each site"),
        ("a/berlin", "a", {"source": "sites"}, "holds 1 sites, but scenario.shares is 3"),
    ],
)
def test_a_wrong_folder_is_explained(tmp_path, written, given, scenario, message):
    write_classes(tmp_path / written, count=1)
    with pytest.raises(BadInput, match=message):
        load(tmp_path / given, **scenario)


def test_the_digits_are_bundled(tmp_path):
    (data,) = load(tmp_path / "nothing", source="digits")
    assert (len(data.train), sorted(counts(data.train))) == (1797, list("0123456789"))


@pytest.fixture
def cifar10(monkeypatch):
    from torchvision.datasets import CIFAR10

    monkeypatch.setattr(CIFAR10, "url", f"http://127.0.0.1:{closed_port()}/cifar-10-python.tar.gz")
    return CIFAR10


def test_cifar10_is_read_through_torchvision(tmp_path, monkeypatch, cifar10):
    def batch(name, content):
        (tmp_path / cifar10.base_folder).mkdir(exist_ok=True)
        (tmp_path / cifar10.base_folder / name).write_bytes(pickle.dumps(content))
        return [name, hashlib.md5(pickle.dumps(content)).hexdigest()]

    pixels = np.random.default_rng(0).integers(0, 256, (5, 3072), dtype=np.uint8)
    monkeypatch.setattr(cifar10, "train_list", [batch("first", {"data": pixels[:3], "labels": [0, 1, 1]})])
    monkeypatch.setattr(cifar10, "test_list", [batch("second", {"data": pixels[3:], "labels": [0, 1]})])
    monkeypatch.setitem(cifar10.meta, "md5", batch("batches.meta", {"label_names": ["cat", "dog"]})[1])
    (data,) = load(tmp_path, source="cifar10")
    assert (counts(data.train), counts(data.test)) == ({"cat": 1, "dog": 2}, {"cat": 1, "dog": 1})
    assert data.train[0].source.shape == (32, 32, 3)


def test_cifar10_without_a_network_says_what_to_put_where(tmp_path, cifar10):
    with pytest.raises(BadInput, match=r"put cifar-10-python\.tar\.gz there"):
        load(tmp_path, source="cifar10")
