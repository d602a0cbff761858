"""Classifies files, for `predict` and for an edge's own applications."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_service.data.recordings.windows import read_windows
from edge_service.data.samples import Source
from edge_service.learners.classes.embedder import Embedder
from edge_service.learners.classes.examples import Example
from edge_service.learners.classes.nearest import Nearest
from edge_service.learners.seam import Model
from shared.errors import BadInput, WrongState


def require_ready(model: Model) -> None:
    if not model.classifier:
        raise WrongState("the model is not ready: no class has had enough samples for a prototype")


def classify(inputs: Sequence[str], embedder: Embedder, nearest: Nearest) -> list[dict[str, Any]]:
    """One file at a time, so that no answer depends on what else was asked."""
    results = []
    for name in inputs:
        try:
            results.append({"input": name, **_verdict(Path(name), embedder, nearest)})
        except BadInput as error:
            results.append({"input": name, "label": None, "confidence": 0.0, "unknown": True, "error": str(error)})
    return results


def _verdict(path: Path, embedder: Embedder, nearest: Nearest) -> dict[str, Any]:
    windows = read_windows(path, embedder.windows) if embedder.windows else []
    sources: Sequence[Source] = [window.values for window in windows] if windows else [path]
    distances = nearest.distances(embedder.embed([Example("", "", embedder.encoder.prepare(s)) for s in sources]))
    verdict = nearest.verdict(distances)
    for window, row in zip(windows, distances, strict=False):
        own = nearest.verdict(row[None])
        place = {"first_row": window.first_row, "last_row": window.last_row}
        verdict.setdefault("windows", []).append(place | {key: own[key] for key in ("label", "confidence", "unknown")})
    return verdict
