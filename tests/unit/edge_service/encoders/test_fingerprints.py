"""An encoder's fingerprint follows what changes its output, and nothing else."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

from edge_service.encoders import pretrained
from edge_service.encoders.text import Tokeniser
from edge_service.hardware import Host
from edge_service.learners.classes import Embedder, Example
from edge_service.learners.seam import build_learner
from protofed.job.encoders import EncoderChoice
from protofed.job.spec import JobSpec
from tests.harness.command import ROOT, environment
from tests.harness.encoders import build, edit, first_format_fingerprint, output, write_model

CPU = Host(torch.device("cpu"))
both_kinds = pytest.mark.parametrize("kind", ["image", "text"])

# What stored models hold, as drawn on a CPU with fused multiply-add and on one without.
RANDOM_NETWORKS = [
    (
        {"name": "conv4"},
        "5ba366c1672877d26b0c89508e7244c9611dee1a88f0decd427e2245d6ffddd1",
        "c075da725cf0d6fbb4fea9b8662a02a3b72cfcd3e9030b0cac639efacd2bc29e",
    ),
    (
        {"name": "conv1d", "columns": ["a", "b"]},
        "5d51aab8be4ce17e570e4ad1958c184c8927f25191f3e40873726b9c35b2a791",
        "018d00c70a9913d100c7ed67e684d6235257a5d5463020a0c2537c4a4a374ab5",
    ),
]


def job_on(encoder, learner="statistics"):
    learner = {"name": learner, "encoder": encoder}
    return {"name": "j", "rounds": 1, "scenario": {"source": "folder"}, "learner": learner}


@pytest.mark.parametrize(
    ("kind", "file", "change"),
    [
        *(
            (kind, "config.json", change)
            for kind in ("image", "text")
            for change in ({"num_attention_heads": 4}, {"hidden_act": "relu"}, {"layer_norm_eps": 0.1})
        ),
        ("image", "preprocessor_config.json", {"image_std": 0.5}),
        ("text", "tokenizer_config.json", {"do_lower_case": True}),
        ("text", "config.json", {"is_decoder": True}),
    ],
)
def test_a_setting_that_changes_the_output_changes_the_fingerprint(tmp_path, kind, file, change):
    folder = write_model(tmp_path, kind)
    before = build(kind, tmp_path)
    edit(folder / file, **change)
    assert not np.array_equal(output(build(kind, tmp_path)), output(before))
    assert build(kind, tmp_path).frozen_sha256 != before.frozen_sha256
    assert build(kind, tmp_path, before.frozen_sha256).frozen_sha256 != before.frozen_sha256


@both_kinds
def test_harmless_changes_keep_the_fingerprint(tmp_path, kind):
    folder = write_model(tmp_path, kind)
    before = build(kind, tmp_path).frozen_sha256
    transformers.AutoModel.from_pretrained(folder).save_pretrained(tmp_path / "shards", max_shard_size="4KB")
    (folder / "model.safetensors").unlink()
    for shard in (tmp_path / "shards").glob("model*"):
        shard.rename(folder / shard.name)
    saved = {"transformers_version": "4.6.0", "_name_or_path": "/work", "position_embedding_type": "absolute"}
    edit(folder / "config.json", **saved, hidden_dropout_prob=0.3, id2label={"0": "cat"}, use_cache=False)
    if kind == "image":
        edit(folder / "preprocessor_config.json", image_mean=[0.5] * 3, crop_size=7)
    else:
        edit(folder / "tokenizer_config.json", model_max_length=77)
    assert build(kind, tmp_path).frozen_sha256 == before


def test_the_fingerprint_is_of_the_files_alone_so_no_upgrade_may_change_these(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert", "hidden_act": "gelu", "use_cache": true}')
    save_file({"b": torch.arange(6.0).reshape(2, 3), "a": torch.ones(2).bfloat16()}, tmp_path / "model.safetensors")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "pump", "cafe", "水", "1", "##2"]
    tokenizer = transformers.BertTokenizer({piece: number for number, piece in enumerate(pieces)})
    behaviour = Tokeniser(tokenizer.backend_tokenizer, 16).behaviour
    assert pretrained.fingerprint("tiny", tmp_path, behaviour)[:16] == "1b112e00c2d6e4f1"


@both_kinds
def test_a_fingerprint_in_the_first_format_is_recognised_for_its_own_weights_alone(tmp_path, kind):
    stored = first_format_fingerprint(write_model(tmp_path, kind), kind)
    new, opened = build(kind, tmp_path), build(kind, tmp_path, stored)
    assert opened.frozen_sha256 == stored != new.frozen_sha256
    assert (output(opened) == output(new)).all()
    write_model(tmp_path, kind, seed=1)
    assert build(kind, tmp_path, stored).frozen_sha256 == build(kind, tmp_path).frozen_sha256 != stored


def test_a_frozen_random_network_is_the_same_on_a_cpu_without_avx2():
    script = """
import json, sys, torch
from edge_service.hardware import Host
from edge_service.learners.seam import build_learner
from protofed.job.spec import JobSpec
for job in json.loads(sys.argv[1]):
    print(build_learner(JobSpec.check(job), Host(torch.device("cpu"))).frozen_sha256)
"""
    jobs = [job_on(encoder) for encoder, _, _ in RANDOM_NETWORKS]
    command, plain = [sys.executable, "-c", script, json.dumps(jobs)], environment(ATEN_CPU_CAPABILITY="default")
    there = subprocess.check_output(command, env=plain, cwd=ROOT, text=True).split()
    here = [build_learner(JobSpec.check(job), CPU).frozen_sha256 for job in jobs]
    assert there == here == [fused for _, fused, _ in RANDOM_NETWORKS]


@pytest.mark.parametrize(("encoder", "fused", "unfused"), RANDOM_NETWORKS)
def test_a_model_from_either_kind_of_cpu_opens_on_its_own_weights(encoder, fused, unfused):
    for stored in (fused, unfused):
        assert build_learner(JobSpec.check(job_on(encoder)), CPU, stored).frozen_sha256 == stored


@pytest.mark.parametrize(
    "job", [job_on("conv4", "prototypes"), job_on({"name": "window-statistics", "columns": ["a"]})]
)
def test_an_encoder_with_nothing_frozen_has_no_fingerprint(job):
    assert build_learner(JobSpec.check(job), CPU).frozen_sha256 == ""


@pytest.mark.parametrize(("size", "batches"), [(32, [64, 6]), (256, [32, 32, 6]), (1024, [2] * 35)])
def test_batches_are_sized_by_pixels(size, batches):
    embedder, seen = Embedder(EncoderChoice.model_validate({"image_size": size}), CPU), []
    embedder.network.forward = lambda pixels: seen.append(len(pixels)) or torch.zeros(len(pixels), 1)
    assert len(embedder.embed([Example("", "", np.zeros((1, size, size), np.uint8))] * 70)) == 70
    assert seen == batches


def test_a_gpu_takes_larger_batches_of_small_inputs_alone():
    from edge_service.learners.classes import batch_size

    shapes = [(3, 32, 32), (2048,), (3, 256, 256), (3, 4096, 4096)]
    assert [batch_size(shape, torch.device("cuda")) for shape in shapes] == [512, 512, 32, 1]
