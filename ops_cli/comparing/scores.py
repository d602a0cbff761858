"""What a run is judged by."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from ops_cli.display.documents import Document, by_label
from shared.wire.v1 import ops_pb2 as pb

Metrics = Mapping[str, float]


def history(rounds: Iterable[pb.Round]) -> list[Document]:
    """All that is needed of a run's rounds, whatever it is judged by later."""
    return [
        {
            "round": completed.number,
            "bytes_sent": sum(part.bytes_sent for part in completed.edges),
            "metrics": dict(sorted(completed.metrics.items())),
            "metrics_by_label": by_label(completed),
        }
        for completed in rounds
    ]


def means(sets: Sequence[Metrics]) -> dict[str, float]:
    """Each metric over the sets that have it."""
    names = sorted({name for metrics in sets for name in metrics})
    return {name: fmean(metrics[name] for metrics in sets if name in metrics) for name in names}


def final_by_label(rounds: Sequence[Document], last: int) -> dict[str, dict[str, float]]:
    tables = [completed["metrics_by_label"] for completed in rounds[-last:]]
    labels = sorted({label for table in tables for label in table})
    return {label: means([table[label] for table in tables if label in table]) for label in labels}


def forgetting(rounds: Sequence[Document], last: int, metric: str) -> float | None:
    """How far a class has ended below its best earlier score, on average. One never learnt is left out."""
    drops = []
    for label, final in final_by_label(rounds, last).items():
        earlier = [completed["metrics_by_label"].get(label, {}).get(metric) for completed in rounds[:-last]]
        if metric in final and (scores := [score for score in earlier if score]):
            drops.append(max(scores) - final[metric])
    return fmean(drops) if drops else None


def final(rounds: Sequence[Document], last: int, headline: str) -> dict[str, float]:
    metrics = means([completed["metrics"] for completed in rounds[-last:]])
    if "accuracy" in metrics and (forgotten := forgetting(rounds, last, headline)) is not None:
        metrics["forgetting"] = forgotten
    return metrics | {"bytes_sent": sum(completed["bytes_sent"] for completed in rounds)}
