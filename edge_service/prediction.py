"""Predicts with an exported model."""

from collections.abc import Sequence
from typing import Any

from safetensors.numpy import load_file

from edge_service.hardware import Host, choose_device
from edge_service.learners.seam import Model, build_learner
from shared.model.exported import ExportedModel


def predict(exported: ExportedModel, inputs: Sequence[str], device: str = "auto") -> list[dict[str, Any]]:
    """One result for each input, in order."""
    learner = build_learner(exported.job, Host(choose_device(device)))
    version = exported.version
    return learner.predict(Model(version.number, load_file(exported.tensors_path), version.classifier or {}), inputs)
