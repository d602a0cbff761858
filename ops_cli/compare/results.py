"""A comparison's results: the finished runs' scores, gathered by arm, as JSON and as tables.

Programs depend on the keys of comparison.json: add to them, and never change one.
"""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev

from ops_cli.compare.experiment import Arm, Experiment
from ops_cli.compare.runs import Run
from ops_cli.output import inert
from protofed import storage
from protofed.errors import BadInput
from protofed.model.headline import BOUNDS, HEADLINE, figure, leading, title
from protofed.names import printable, some
from protofed.wire.documents import Document

FORMAT = 1

_JSON, _MARKDOWN, _CSV = "comparison.json", "comparison.md", "comparison.csv"
_ENTITY_METRICS = ("f1", "precision", "recall", "link_f1")
_HEADINGS = {"old_accuracy": "old", "new_accuracy": "new", "local_old_accuracy": "old", "local_new_accuracy": "new"}
_HEADINGS |= {"bytes_sent": "MB sent", "f1": "F1", "link_f1": "link F1"}

Metrics = Mapping[str, float]


class Comparison:
    """The results of an experiment's runs, beginning with those that the folder holds already."""

    def __init__(self, experiment: Experiment, runs: Sequence[Run], folder: Path) -> None:
        self._experiment = experiment
        self._runs = runs
        self._folder = folder
        if (folder / _JSON).exists():
            storage.read_document(folder / _JSON, FORMAT, "comparison")
        elif foreign := [name for name in (_MARKDOWN, _CSV) if (folder / name).exists()]:
            raise BadInput(f"{folder / foreign[0]} exists and is not from a comparison: choose another --out")
        self.results = {run: result for run in runs if (result := run.result())}

    def add(self, run: Run, result: Document) -> str:
        """Write the comparison with this run in it, and return the run's headline score as text."""
        self.results[run] = result
        headline, metrics = self.write()["headline"], self._final(result)
        return f"{title(headline)} {figure(metrics, headline)}" if headline in metrics else "finished"

    def write(self) -> Document:
        """Write the JSON, Markdown and CSV files, and return what the first holds."""
        document = self._document()
        if self.results:  # or an earlier table would give way to an empty one
            storage.write_document(self._folder / _JSON, FORMAT, document)
            storage.write_bytes(self._folder / _MARKDOWN, as_markdown(document).encode())
            storage.write_bytes(self._folder / _CSV, as_csv(document).encode("utf-8-sig"))
        return {"format": FORMAT, **document}

    def _document(self) -> Document:
        finished: dict[str, list[Run]] = {}
        for run in filter(self.results.__contains__, self._runs):
            finished.setdefault(run.arm.name, []).append(run)
        order = dict.fromkeys(run.arm.name for run in self._runs)
        arms = [self._arm(finished[name][0].arm, finished[name]) for name in order if name in finished]
        columns = self._columns([arm["metrics"] for arm in arms])
        return {
            "name": self._experiment.name,
            "seeds": list(self._experiment.seeds),
            "last_rounds": self._experiment.last_rounds,
            "headline": columns[0] if columns else self._experiment.headline,
            "columns": columns,
            "complete": len(self.results) == len(self._runs),
            "arms": arms,
        }

    def _columns(self, arms: Sequence[Document]) -> list[str]:
        measured = {metric for metrics in arms for metric in metrics}
        local = "local_" if self._experiment.headline == "local_accuracy" else ""
        of_classes = (f"{local}accuracy", f"{local}old_accuracy", f"{local}new_accuracy", "accuracy", "forgetting")
        if self._experiment.headline == HEADLINE and all(HEADLINE in metrics for metrics in arms):
            first = leading(dict.fromkeys(measured, 0.0))
        else:  # also if an arm's runs were stored without the headline
            first = []
        known = [metric for metric in dict.fromkeys((*first, *of_classes, *_ENTITY_METRICS)) if metric in measured]
        return [*(known or sorted(measured - {"bytes_sent"})), *measured & {"bytes_sent"}]

    def _arm(self, arm: Arm, runs: Sequence[Run]) -> Document:
        histories = [self.results[run]["rounds"] for run in runs]
        tables_by_label = [final_by_label(rounds, self._experiment.last_rounds) for rounds in histories]
        unscored = {name for rounds in histories for name in rounds[-1].get("unscored_classes", ())}
        return {
            "name": arm.name,
            "kind": arm.kind,
            "site": arm.site,
            "is_base": arm.is_base,
            "settings": arm.settings,
            "metrics": _spreads([self._final(self.results[run]) for run in runs]),
            "metrics_by_label": {
                label: _spreads([table[label] for table in tables_by_label if label in table])
                for label in sorted({label for table in tables_by_label for label in table})
            },
            "unscored_classes": sorted(unscored),
            "curve": [
                {"round": same[0]["round"], "metrics": metrics}
                for same in zip(*histories, strict=True)
                if (metrics := mean_metrics([completed["metrics"] for completed in same]))
            ],
            "runs": [self._run(run, self.results[run]) for run in runs],
        }

    def _run(self, run: Run, result: Document) -> Document:
        return {
            "seed": run.plan.job.seed,
            "folder": run.path.relative_to(self._folder).as_posix(),
            "metrics": self._final(result),
            **{key: result[key] for key in ("model_sha256", "seconds", "job", "code", "hardware")},
            "earlier_code": result.get("earlier_code", []),
        }

    def _final(self, result: Document) -> dict[str, float]:
        return final_metrics(result["rounds"], self._experiment.last_rounds, self._experiment.headline)


# A run's scores, from its rounds. `last` is the number of rounds that its final scores are the mean of.


def mean_metrics(sets: Sequence[Metrics]) -> dict[str, float]:
    """Each metric over the sets that have it."""
    names = sorted({name for metrics in sets for name in metrics})
    return {name: fmean(metrics[name] for metrics in sets if name in metrics) for name in names}


def final_by_label(rounds: Sequence[Document], last: int) -> dict[str, dict[str, float]]:
    tables = [completed["metrics_by_label"] for completed in rounds[-last:]]
    labels = sorted({label for table in tables for label in table})
    return {label: mean_metrics([table[label] for table in tables if label in table]) for label in labels}


def forgetting(rounds: Sequence[Document], last: int, metric: str) -> float | None:
    """How far a class has ended below its best earlier score, on average. One never learnt is left out."""
    drops = []
    for label, final in final_by_label(rounds, last).items():
        earlier = [completed["metrics_by_label"].get(label, {}).get(metric) for completed in rounds[:-last]]
        if metric in final and (scores := [score for score in earlier if score]):
            drops.append(max(scores) - final[metric])
    return fmean(drops) if drops else None


def final_metrics(rounds: Sequence[Document], last: int, headline: str) -> dict[str, float]:
    metrics = mean_metrics([completed["metrics"] for completed in rounds[-last:]])
    recall = "accuracy" if headline == HEADLINE else headline
    if "accuracy" in metrics and (forgotten := forgetting(rounds, last, recall)) is not None:
        metrics["forgetting"] = forgotten
    return metrics | {"bytes_sent": sum(completed["bytes_sent"] for completed in rounds)}


def _spreads(sets: Sequence[Metrics]) -> Document:
    """Each metric's mean over the seeds, and its sample standard deviation."""
    values = {name: [metrics[name] for metrics in sets if name in metrics] for name in mean_metrics(sets)}
    return {
        name: {"mean": fmean(each), "std": stdev(each) if len(each) > 1 else None, "values": each}
        for name, each in values.items()
    }


# The tables: for the terminal, as Markdown and as CSV.


def rows(comparison: Document) -> list[dict[str, str]]:
    return [
        {
            "arm": arm["name"] if arm["name"].endswith(arm["site"] or "") else f"{arm['name']} ({arm['site']})",
            "seeds": str(len(arm["runs"])),
            **{_HEADINGS.get(metric, title(metric)): _cell(metric, arm["metrics"]) for metric in comparison["columns"]},
        }
        for arm in comparison["arms"]
    ]


def caption(comparison: Document) -> str:
    last = comparison["last_rounds"]
    rounds = "the last round" if last == 1 else f"the last {last} rounds"
    unfinished = "" if comparison["complete"] else " Some runs are missing."
    interval = " In brackets is a run's 95% interval." if HEADLINE in comparison["columns"] else ""
    classes = sorted({name for arm in comparison["arms"] for name in arm["unscored_classes"]})
    unscored = f" Some runs could not score {printable(some(classes))}." if classes else ""
    scores = f"Scores are percent in {rounds}: the mean ± standard deviation over the seeds."
    return scores + interval + unscored + unfinished


def _cell(metric: str, metrics: Document) -> str:
    if metric not in metrics:
        return "-"
    mean, std = metrics[metric]["mean"], metrics[metric]["std"]
    unit = 1e-6 if metric == "bytes_sent" else 100
    cell = f"{mean * unit:z.1f}" + ("" if std is None else f" ± {std * unit:.1f}")
    if metric == HEADLINE:
        low, high = (metrics[bound]["mean"] * unit for bound in BOUNDS.values())
        cell += f" ({low:.1f} to {high:.1f})"
    return cell


def as_markdown(comparison: Document) -> str:
    lines = [f"# {_escaped(comparison['name'])}", "", _escaped(caption(comparison))]
    if table := rows(comparison):
        cells = [map(_escaped, table[0]), ["---"] * len(table[0]), *(map(_escaped, row.values()) for row in table)]
        lines += ["", *(f"| {' | '.join(row)} |" for row in cells)]
    return "".join(f"{line}\n" for line in lines)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~]", r"\\\g<0>", text)


def as_csv(comparison: Document) -> str:
    """A row for each arm and metric, over all classes and then for each. Scores are fractions."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["arm", "label", "metric", "mean", "std", "seeds"])
    for arm in comparison["arms"]:
        for label, metrics in [("", arm["metrics"]), *arm["metrics_by_label"].items()]:
            for metric, spread in metrics.items():
                names = map(inert, (arm["name"], label, metric))
                writer.writerow([*names, spread["mean"], spread["std"], len(spread["values"])])
    return text.getvalue()
