"""Reads an experiment file, and works out each arm's job. docs/comparing.md explains the keys."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from ops_cli.examples import locate_job
from ops_cli.local.plan import Plan, plan_run
from shared.errors import BadInput
from shared.job.file import read_yaml
from shared.job.settings import AnyCase, Name, Settings
from shared.job.spec import JobSpec
from shared.names import folded

Changes = Annotated[dict[str, Any], BeforeValidator(lambda given: {} if given is None else given)]
Listed = BeforeValidator(lambda given: [] if given is None else [given] if isinstance(given, int | str) else given)

# What decides which samples an edge is dealt, and which it is scored on.
_STREAM = ("scenario", "data_set", "seed", "rounds", "classes")
# The pooled edge stands for all edges, so it gets what they have together.
_BUDGETS = {"prototypes": ("episodes", "memory_per_class"), "entities": ("corpus_size",)}


class Experiment(Settings):
    name: Name
    job: str = Field(pattern=r"^[^\x00]+$", max_length=4096)
    set: Changes = Field(default_factory=dict)
    seeds: Annotated[tuple[NonNegativeInt, ...], Listed, Field(min_length=1, max_length=100)] = (0, 1, 2)
    arms: Annotated[dict[Name, Changes], Field(min_length=1, max_length=100)]
    baselines: Annotated[tuple[Annotated[Literal["alone", "pooled"], AnyCase], ...], Listed] = ("alone", "pooled")
    last_rounds: PositiveInt = 1
    headline: Annotated[Literal["accuracy", "local_accuracy"], AnyCase] = "accuracy"

    @model_validator(mode="after")
    def _each_run_is_its_own(self) -> Self:
        for noun, values in (("seed", self.seeds), ("arm", map(folded, self.arms))):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise ValueError(f"the {noun} {repeated[0]} is listed twice")
        if taken := [
            name for name in self.arms if folded(name).partition("-")[0] == "alone" or folded(name) == "pooled"
        ]:
            raise ValueError(f"{taken[0]} is a baseline's name: give the arm another")
        return self


@dataclass(frozen=True)
class Arm:
    name: str
    kind: Literal["federated", "alone", "pooled"]
    settings: Mapping[str, Any]
    """Where it departs from the base job, by dotted keys."""
    plan: Plan


def read_experiment(path: Path, seeds: Sequence[int] = ()) -> Experiment:
    """Its `job` comes back as a path that can be opened."""
    given = read_yaml(path, "experiment file")
    if not isinstance(given, dict) or "arms" not in given:
        raise BadInput(f"{path} is not an experiment: it should hold the keys job and arms")
    try:
        experiment = Experiment.check({"name": path.stem, **given, **({"seeds": seeds} if seeds else {})})
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    beside = path.parent / experiment.job
    installed = locate_job(Path(experiment.job))
    job = installed if not beside.is_file() and installed != Path(experiment.job) else beside
    return experiment.model_copy(update={"job": str(job)})


def plan_arms(experiment: Experiment, overrides: Sequence[str], data: Path | None, start: Path | None) -> list[Arm]:
    """The arms, then the baselines. `overrides` change the base job, as the experiment's `set` does."""
    shared = [*_assignments(_dotted(experiment.set)), *overrides]
    base = plan_run(Path(experiment.job), shared, data, None, start)
    if base.job.scenario.model_dump().get("baseline"):
        raise BadInput("the base job is a baseline itself: leave out scenario.baseline")
    # The scores are read from the last rounds, and forgetting and bytes from all of them.
    needed = {"scoring.last": max(experiment.last_rounds, base.job.scoring.last), "retention": {}}

    def arm(name: str, kind: Literal["federated", "alone", "pooled"], settings: Mapping[str, Any]) -> Arm:
        changes = [*shared, *_assignments(settings), *_assignments(needed)]
        if kind != "federated":
            changes += _assignments({"scenario.shares": len(base.edge_names), "quorum": {}})
        try:
            return Arm(name, kind, settings, plan_run(Path(experiment.job), changes, data, None, start))
        except BadInput as error:
            raise BadInput(f"the arm {name}: {error}") from None

    arms = [arm(name, "federated", _dotted(changes)) for name, changes in experiment.arms.items()]
    for each in arms:
        _require_same_stream(each, base.job)
    for share, site in enumerate(base.edge_names, 1) if "alone" in experiment.baselines else ():
        arms.append(arm(f"alone-{site}", "alone", {"scenario.baseline": share}))
    if "pooled" in experiment.baselines:
        arms.append(arm("pooled", "pooled", {"scenario.baseline": "pooled", **_pooled_budgets(base)}))
    return arms


def _require_same_stream(arm: Arm, base: JobSpec) -> None:
    for key in _STREAM:
        if getattr(arm.plan.job, key) != getattr(base, key):
            remedy = "list it in seeds" if key == "seed" else "move that to set"
            changed = key.removesuffix("_set")
            raise BadInput(f"the arm {arm.name} changes {changed}, and all arms must get the same stream: {remedy}")


def _pooled_budgets(base: Plan) -> dict[str, int]:
    learner = base.job.learner.model_dump()
    return {f"learner.{key}": learner[key] * len(base.edge_names) for key in _BUDGETS.get(learner["name"], ())}


def _dotted(changes: Mapping[Any, Any]) -> dict[str, Any]:
    """A section changes only the keys that it lists. One that names a plug-in replaces the base job's whole."""
    dotted: dict[str, Any] = {}
    for key, value in changes.items():
        if isinstance(value, Mapping) and value and "name" not in value:
            dotted |= {f"{key}.{inner}": leaf for inner, leaf in _dotted(value).items()}
        else:
            dotted[str(key)] = value
    return dotted


def _assignments(settings: Mapping[str, Any]) -> Iterator[str]:
    """In the form of `--set`."""
    for key, value in settings.items():
        try:
            yield f"{key}={json.dumps(value, ensure_ascii=False)}"
        except TypeError:
            raise BadInput(f"{key[:80]} should be text, a number, a list or a section") from None
