"""The finished runs, gathered by arm. Programs depend on the keys of comparison.json: add to them, and change none."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev

from ops_cli.comparing import scores, tables
from ops_cli.comparing.experiment import Arm, Experiment
from ops_cli.comparing.runs import Run
from ops_cli.display.documents import Document
from shared import disk
from shared.errors import BadInput

FORMAT = 1

_JSON, _MARKDOWN, _CSV = "comparison.json", "comparison.md", "comparison.csv"
_OF_ENTITIES = ("f1", "precision", "recall")


class Comparison:
    def __init__(self, experiment: Experiment, runs: Sequence[Run], folder: Path) -> None:
        self._experiment = experiment
        self._runs = runs
        self._folder = folder
        if (folder / _JSON).exists():
            disk.read_document(folder / _JSON, FORMAT, "comparison")
        elif foreign := [name for name in (_MARKDOWN, _CSV) if (folder / name).exists()]:
            raise BadInput(f"{folder / foreign[0]} exists and is not from a comparison: choose another --out")
        self.results = {run: result for run in runs if (result := run.result())}

    def add(self, run: Run, result: Document) -> str:
        """Write the comparison with this run in it, and give the run's score."""
        self.results[run] = result
        headline, metrics = self.write()["headline"], self._final(result)
        return f"{headline.replace('_', ' ')} {metrics[headline]:.1%}" if headline in metrics else "finished"

    def write(self) -> Document:
        document = self._document()
        if self.results:  # or an earlier table would give way to an empty one
            disk.write_document(self._folder / _JSON, FORMAT, document)
            disk.write_bytes(self._folder / _MARKDOWN, tables.as_markdown(document).encode())
            disk.write_bytes(self._folder / _CSV, tables.as_csv(document).encode("utf-8-sig"))
        return {"format": FORMAT, **document}

    def _document(self) -> Document:
        finished: dict[str, list[Run]] = {}
        for run in filter(self.results.__contains__, self._runs):
            finished.setdefault(run.arm.name, []).append(run)
        order = dict.fromkeys(run.arm.name for run in self._runs)
        arms = [self._arm(finished[name][0].arm, finished[name]) for name in order if name in finished]
        columns = self._columns({metric for arm in arms for metric in arm["metrics"]})
        return {
            "name": self._experiment.name,
            "seeds": list(self._experiment.seeds),
            "last_rounds": self._experiment.last_rounds,
            "headline": columns[0] if columns else self._experiment.headline,
            "columns": columns,
            "complete": len(self.results) == len(self._runs),
            "arms": arms,
        }

    def _columns(self, measured: set[str]) -> list[str]:
        local = "local_" if self._experiment.headline == "local_accuracy" else ""
        of_classes = (f"{local}accuracy", f"{local}old_accuracy", f"{local}new_accuracy", "accuracy", "forgetting")
        known = [metric for metric in dict.fromkeys((*of_classes, *_OF_ENTITIES)) if metric in measured]
        return [*(known or sorted(measured - {"bytes_sent"})), *measured & {"bytes_sent"}]

    def _arm(self, arm: Arm, runs: Sequence[Run]) -> Document:
        histories = [self.results[run]["rounds"] for run in runs]
        tables_by_label = [scores.final_by_label(rounds, self._experiment.last_rounds) for rounds in histories]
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
            "curve": [
                {"round": same[0]["round"], "metrics": metrics}
                for same in zip(*histories, strict=True)
                if (metrics := scores.means([completed["metrics"] for completed in same]))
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
        return scores.final(result["rounds"], self._experiment.last_rounds, self._experiment.headline)


def _spreads(sets: Sequence[Mapping[str, float]]) -> Document:
    """Each metric's mean over the seeds, and its sample standard deviation."""
    values = {name: [metrics[name] for metrics in sets if name in metrics] for name in scores.means(sets)}
    return {
        name: {"mean": fmean(each), "std": stdev(each) if len(each) > 1 else None, "values": each}
        for name, each in values.items()
    }
