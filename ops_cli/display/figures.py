"""Scores and weights as short text."""

from collections.abc import Mapping

from shared.names import some
from shared.wire.v1 import model_pb2
from shared.wire.v1 import ops_pb2 as pb

_ACCURACIES = {"accuracy": "accuracy", "old_accuracy": "old", "new_accuracy": "new"}
_WEIGHTS_SHOWN = 8


def scores(metrics: Mapping[str, float]) -> str:
    """The headline metrics, in columns that line up from round to round."""
    names = _ACCURACIES if "accuracy" in metrics else {name: name.replace("_", " ") for name in sorted(metrics)}
    return "  ".join(f"{name} {f'{metrics[key]:.1%}' if key in metrics else '-':>6}" for key, name in names.items())


def round_line(completed: pb.Round, job: pb.Job) -> str:
    weights = [f"{part.name} {part.weight:.3f}" for part in completed.edges]
    absent = [f"{a.name} ({a.kind})" for a in completed.absent if a.phase == model_pb2.PHASE_TRAINING]
    planned = job.rounds_planned
    number = f"{completed.number:{len(str(planned))}}" + ("" if job.standing else f"/{planned}")
    line = f"round {number}  {scores(completed.metrics) or 'not scored'}  weights: {some(weights, _WEIGHTS_SHOWN)}"
    return f"{line}  without: {some(absent, _WEIGHTS_SHOWN)}" if absent else line
