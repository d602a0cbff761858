"""A version's metrics as people read them: which lead, what they are called, and the headline's interval."""

from collections.abc import Mapping

from protofed.model.scores import TRANSFER

HEADLINE = "balanced_accuracy"
BOUNDS = {"low": f"{HEADLINE}_low", "high": f"{HEADLINE}_high"}
MEANINGS = {
    HEADLINE: "the share of a class that is named rightly, averaged over the classes, with its 95% interval",
    TRANSFER: "the same for a plant that has taught nothing, as a new one",
    "escapes": "the share of faulty parts that pass",
    "false_rejects": "the share of good parts that fail",
    "false_alarms": "the share of known inputs that are flagged unknown",
}


def leading(metrics: Mapping[str, float]) -> list[str]:
    """The names of the metrics to lead with. None for texts, or for a round that was stored without them."""
    repeated = "false_alarms" if "false_rejects" in metrics else ""  # with a normal class, the two are one
    return [name for name in MEANINGS if name in metrics and name != repeated]


def in_reading_order(metrics: Mapping[str, float]) -> list[str]:
    """The names of all that are scores of their own, the leading ones first."""
    return [*leading(metrics), *sorted(metrics.keys() - {*MEANINGS, *BOUNDS.values()})]


def title(name: str) -> str:
    return name.replace("_", " ")


def figure(metrics: Mapping[str, float], name: str) -> str:
    """Such as "71.2%", and of the headline "71.2% (62.0 to 79.1)"."""
    if name == HEADLINE and metrics.keys() >= set(BOUNDS.values()):
        low, high = (100 * metrics[bound] for bound in BOUNDS.values())
        return f"{metrics[name]:.1%} ({low:.1f} to {high:.1f})"
    return f"{metrics[name]:.1%}"
