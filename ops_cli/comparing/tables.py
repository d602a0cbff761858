"""A comparison as a table: for the terminal, as Markdown and as CSV."""

import csv
import io
import re

from ops_cli.display.cells import inert
from ops_cli.display.documents import Document

_HEADINGS = {"old_accuracy": "old", "new_accuracy": "new", "local_old_accuracy": "old", "local_new_accuracy": "new"}
_HEADINGS |= {"bytes_sent": "MB sent", "f1": "F1"}


def rows(comparison: Document) -> list[dict[str, str]]:
    return [
        {
            "arm": arm["name"] if arm["name"].endswith(arm["site"] or "") else f"{arm['name']} ({arm['site']})",
            "seeds": str(len(arm["runs"])),
            **{
                _HEADINGS.get(metric, metric.replace("_", " ")): _cell(metric, arm["metrics"].get(metric))
                for metric in comparison["columns"]
            },
        }
        for arm in comparison["arms"]
    ]


def caption(comparison: Document) -> str:
    last = comparison["last_rounds"]
    rounds = "the last round" if last == 1 else f"the last {last} rounds"
    unfinished = "" if comparison["complete"] else " Some runs are missing."
    return f"Scores are percent in {rounds}: the mean ± standard deviation over the seeds.{unfinished}"


def _cell(metric: str, figure: Document | None) -> str:
    if figure is None:
        return "-"
    unit = 1e-6 if metric == "bytes_sent" else 100
    return f"{figure['mean'] * unit:z.1f}" + ("" if figure["std"] is None else f" ± {figure['std'] * unit:.1f}")


def as_markdown(comparison: Document) -> str:
    lines = [f"# {_plain(comparison['name'])}", "", caption(comparison)]
    if table := rows(comparison):
        cells = [map(_plain, table[0]), ["---"] * len(table[0]), *(map(_plain, row.values()) for row in table)]
        lines += ["", *(f"| {' | '.join(row)} |" for row in cells)]
    return "".join(f"{line}\n" for line in lines)


def _plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", text)


def as_csv(comparison: Document) -> str:
    """A row for each arm and metric, over all classes and then for each. Scores are fractions."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["arm", "label", "metric", "mean", "std", "seeds"])
    for arm in comparison["arms"]:
        for label, metrics in [("", arm["metrics"]), *arm["metrics_by_label"].items()]:
            for metric, figure in metrics.items():
                names = map(inert, (arm["name"], label, metric))
                writer.writerow([*names, figure["mean"], figure["std"], len(figure["values"])])
    return text.getvalue()
