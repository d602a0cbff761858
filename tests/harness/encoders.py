"""Learners on tiny pretrained models of either kind, and what they compute."""

import hashlib
import json

import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file

from edge_service.hardware import Host
from edge_service.learners import weights
from edge_service.learners.seam import build_learner
from protofed.job.spec import JobSpec
from tests.harness.pictures import picture
from tests.harness.plants import write_vision_model
from tests.harness.texts import write_encoder

NAME = "acme/tiny-vision"


def write_model(models, kind, seed=0):
    """Returns the folder in which a job finds NAME."""
    if kind == "text":
        return write_encoder(models / "tiny-vision", seed=seed)
    return write_vision_model(models, "dinov2", seed) / "tiny-vision"


def job_of(kind, **settings):
    if kind == "text":
        learner = {"name": "entities", "types": ["Part"], "encoder": NAME, "trained_layers": 1, "lstm_width": 4}
        learner, scenario = learner | settings, {"source": "texts"}
    else:
        encoder = {"name": "pretrained", "model": NAME, "image_size": 24} | settings
        learner, scenario = {"name": "statistics", "encoder": encoder}, {}
    return JobSpec.check({"name": "j", "rounds": 1, "scenario": scenario, "learner": learner})


def build(kind, models=None, *built_on, **settings):
    return build_learner(job_of(kind, **settings), Host(torch.device("cpu"), models), *built_on)


@torch.no_grad()
def output(learner):
    if hasattr(learner, "prepare"):
        return learner.prepare(picture("rows", np.random.default_rng(0)))
    encoder = learner._network.encoder.eval()
    return encoder(encoder.tokenise("The café pump leaks").windows, remember=False).numpy()


def first_format_fingerprint(folder, kind):
    """What models of `job_of(kind)` were stored with before the fingerprint covered settings."""
    if kind == "image":
        scale = np.float32([0.5, 0.25]).tobytes()
        own = hashlib.sha256(scale + hashlib.sha256((folder / "model.safetensors").read_bytes()).digest()).hexdigest()
        adapter = torch.nn.Module()
        width = json.loads((folder / "config.json").read_text())["hidden_size"]
        adapter.change = torch.nn.Parameter(torch.zeros(width, width), requires_grad=False)
        return weights.fingerprint(adapter, own)
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    model.pooler = None
    model.encoder.layer[-1].requires_grad_(True)
    vocabulary = json.dumps(sorted(transformers.AutoTokenizer.from_pretrained(folder).get_vocab().items()))
    network = torch.nn.ModuleDict({"encoder": torch.nn.ModuleDict({"model": model})})
    return weights.fingerprint(network, hashlib.sha256(vocabulary.encode()).hexdigest())


def rewrite_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
