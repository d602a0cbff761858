"""A job is data: it names no code and no path on an edge."""

import json
from typing import Any, ClassVar, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from shared import limits
from shared.errors import BadInput, suggestion
from shared.job.learners import EntitySettings, LearnerChoice
from shared.job.scenarios import ImageSource, Scenario, TextScenario, TextSource
from shared.job.settings import Component, Name, Settings
from shared.names import folded


class AggregatorChoice(Component):
    default = "margin"
    built_in: ClassVar = {"margin": Settings, "mean": Settings, "samples": Settings}


def _usual_aggregator(job: dict[str, Any]) -> AggregatorChoice:
    """Each learner's own paper's."""
    entities = "learner" in job and job["learner"].name == "entities"
    return AggregatorChoice.model_validate("samples" if entities else "margin")


class Scoring(Settings):
    every: PositiveInt = 1
    last: PositiveInt = 1


class JobSpec(Settings):
    name: Name
    seed: NonNegativeInt = 0
    rounds: int = Field(ge=1, le=limits.ROUNDS)
    data: Name | None = None
    start_from: Name | None = None
    scenario: Scenario
    learner: LearnerChoice = LearnerChoice.model_validate({})
    aggregator: AggregatorChoice = Field(default_factory=_usual_aggregator)
    scoring: Scoring = Scoring()

    @model_validator(mode="after")
    def _learner_fits_the_scenario(self) -> Self:
        learner, scenario = self.learner.name, self.scenario
        if learner in LearnerChoice.built_in and (learner == "entities") != scenario.holds_texts:
            sources = ", ".join(get_args(ImageSource if scenario.holds_texts else TextSource))
            raise ValueError(f"the {learner} learner cannot read scenario.source {scenario.source}, only {sources}")
        if learner == "entities" and isinstance(scenario, TextScenario):
            types = EntitySettings.check(self.learner.settings).types
            for name in (name for site in scenario.site_types for name in site):
                if folded(name) not in map(folded, types):
                    raise ValueError(
                        f"scenario.site_types: {name!r} is not in learner.types; {suggestion(name, types)}"
                    )
        return self

    @property
    def data_set(self) -> str:
        """The name of the data set's folder below each edge's data folder."""
        return self.data or self.name

    def scores_round(self, number: int) -> bool:
        return number % self.scoring.every == 0 or number > self.rounds - self.scoring.last

    @classmethod
    def from_json(cls, text: str) -> Self:
        if len(text) > limits.JOB_BYTES:
            raise BadInput(f"the job is larger than {limits.JOB_BYTES // 1024} KiB")
        try:
            return cls.check(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the job is not valid JSON: {error}") from None
