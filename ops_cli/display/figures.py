"""Scores and weights as short text."""

from collections.abc import Mapping

from shared.wire.v1 import ops_pb2 as pb

_ACCURACIES = {"accuracy": "accuracy", "old_accuracy": "old", "new_accuracy": "new"}
_WEIGHTS_SHOWN = 8


def scores(metrics: Mapping[str, float]) -> str:
    """The headline metrics, in columns that line up from round to round."""
    names = _ACCURACIES if "accuracy" in metrics else {name: name for name in sorted(metrics)}
    return "  ".join(f"{name} {f'{metrics[key]:.1%}' if key in metrics else '-':>6}" for key, name in names.items())


def round_line(completed: pb.Round, planned: int) -> str:
    weights = [f"{part.name} {part.weight:.3f}" for part in completed.edges]
    more = f" and {len(weights) - _WEIGHTS_SHOWN} more" if len(weights) > _WEIGHTS_SHOWN else ""
    return (
        f"round {completed.number:{len(str(planned))}}/{planned}  {scores(completed.metrics) or 'not scored'}"
        f"  weights: {', '.join(weights[:_WEIGHTS_SHOWN])}{more}"
    )
