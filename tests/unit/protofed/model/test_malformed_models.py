import json
import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from safetensors.numpy import load_file

from protofed import limits
from protofed.job.spec import JobSpec
from protofed.model.exported import ExportedModel, model_card
from protofed.model.prototypes import Prototype
from protofed.model.tensor_file import FileDigest, TensorFile
from protofed.model.tensors import whole
from protofed.model.version import Version
from protofed.wire.codec import decode_version, encode_version
from tests.harness.bounds import MIB, attempt, refusal
from tests.harness.mutations import damaged, spoilt_json

HEADER = {
    "__metadata__": {"format": "pt"},
    "a": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]},
    "empty": {"dtype": "I8", "shape": [0, 3], "data_offsets": [16, 16]},
}
TEXT = json.dumps(HEADER)


def tensors(header):
    return len(header).to_bytes(8, "little") + header + bytes(16)


TENSORS = tensors(TEXT.encode())
JOB = JobSpec.check({"name": "j", "rounds": 1, "scenario": {}})
CLASSIFIER = {"crack": Prototype(np.array([0.5, 1], np.float32), 5, 2.0)}


@given(spoilt_json(HEADER).map(tensors) | damaged(TENSORS))
@example(tensors(TEXT.replace("[0, 3]", f"[0, {2**64}]").encode()))
@example(tensors(TEXT.replace("[0, 3]", f"[0, {2**40}, {2**40}]").encode()))
@example(tensors(TEXT.replace("empty", "\\ud800").encode()))
@example(tensors(TEXT.replace('"pt"', "1").encode()))
@example(tensors(TEXT.replace("F32", "x" * 5000).encode()))
@example(tensors(TEXT.encode("utf-16")))
def test_spoilt_tensors_are_refused_or_read_as_the_library_reads_them(saved, content):
    file = attempt(TensorFile, saved("tensors", content), naming="tensor")
    if isinstance(file, TensorFile):
        theirs = {name: (array.shape, array.tobytes()) for name, array in load_file(file.path).items()}
        assert {name: (spec.shape, whole(file, name).tobytes()) for name, spec in file.manifest.items()} == theirs


def test_a_header_past_the_limit_is_refused_unread(saved):
    path = saved("tensors", tensors(b" " * (limits.TENSOR_HEADER_BYTES + 1)))
    assert "4 MiB" in refusal(TensorFile, path, mib=1)


def test_a_header_full_of_faults_is_refused_at_the_first(saved):
    header = json.dumps({str(number): {} for number in range(50_000)})
    assert "malformed" in refusal(TensorFile, saved("tensors", tensors(header.encode())))


def export(saved, content=TENSORS, classifier=CLASSIFIER):
    path = saved("model.safetensors", content)
    model = ExportedModel(path.parent, JOB, Version(1, FileDigest.of(path), classifier), {"accuracy": 0.5})
    saved("model.json", json.dumps({"format": 2} | model._description()))
    return model


DESCRIPTION = {
    "format": 2,
    "version": 1,
    "model_sha256": "HASH",
    "frozen_sha256": "",
    "metrics": {"accuracy": 0.5},
    "job": {"name": "j", "rounds": 1, "scenario": {}},
    "classifier": {"crack": {"samples": 5, "radius": 2.0, "vector": [0.5, 1]}},
}


def described(**changes):
    return json.dumps(DESCRIPTION | changes).encode()


@given(spoilt_json(DESCRIPTION))
@example(described())
@example(described(version="one"))
@example(described(version=2**64))
@example(described(metrics={"accuracy": None}))
@example(described(job={}))
@example(described(classifier={"crack": {"samples": 5, "vector": [10**400]}}))
@example(b"[" * 2000)
def test_a_spoilt_description_is_refused_or_fit_to_import(saved, content):
    model = export(saved)
    saved("model.json", content.replace(b"HASH", model.version.model_sha256.encode()))
    found = attempt(ExportedModel.read, model.folder, naming=str(model.folder))
    if isinstance(found, ExportedModel):
        assert decode_version(encode_version(found.version)).model_sha256 == model.version.model_sha256
        assert "crack" in model_card(found.job, found.version, found.metrics)


@pytest.mark.parametrize(
    "parts",
    [
        {"content": b"not tensors"},
        {"classifier": {"crack": replace(CLASSIFIER["crack"], vector=np.array([np.nan], np.float32))}},
        {"classifier": {"crack": replace(CLASSIFIER["crack"], vector=np.ones((2, 2), np.float32))}},
        {"classifier": {"crack": replace(CLASSIFIER["crack"], samples="many")}},
        {"classifier": {"\x1b[2J": CLASSIFIER["crack"]}},
    ],
    ids=["tensors", "nan", "matrix", "samples", "name"],
)
def test_a_matching_hash_does_not_vouch_for_the_content(saved, parts):
    assert "damaged" in refusal(ExportedModel.read, export(saved, **parts).folder)


@pytest.mark.timeout(10)
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_part_that_is_no_file_is_refused(tmp_path, name, make):
    (tmp_path / "model.json").write_bytes(described())
    (tmp_path / name).unlink(missing_ok=True)
    make(tmp_path / name)
    assert name in refusal(ExportedModel.read, tmp_path)


def test_a_huge_description_is_refused_unread(tmp_path):
    (tmp_path / "model.json").touch()
    (tmp_path / "model.safetensors").touch()
    os.truncate(tmp_path / "model.json", 200 * MIB)
    assert "damaged" in refusal(ExportedModel.read, tmp_path)
