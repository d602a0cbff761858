"""Predicts with an exported model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from edge_service.hardware import Host, choose_device
from edge_service.learners.seam import Model, build_learner
from shared.errors import BadInput
from shared.model.exported import ExportedModel


def load_model(exported: ExportedModel) -> Model:
    return Model(exported.version.number, load_file(exported.tensors_path), exported.version.classifier or {})


def predict(
    exported: ExportedModel, inputs: Sequence[str], device: str = "auto", models: Path | None = None
) -> list[dict[str, Any]]:
    """One result for each input, in order."""
    version, host = exported.version, Host(choose_device(device), models)
    learner = build_learner(exported.job, host, version.frozen_sha256, version.encoder_commit)
    try:
        version.check_frozen(learner.frozen_sha256)
    except BadInput as error:
        raise BadInput(f"this machine cannot use the model in {exported.folder}: {error}") from None
    results = learner.predict(load_model(exported), inputs)
    return [{**result, "version": version.number, "job": exported.job.name} for result in results]
