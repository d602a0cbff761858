"""A job is data: it names no code and no path on an edge."""

import json
from typing import ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from shared import limits
from shared.errors import BadInput
from shared.job.learners import LearnerChoice
from shared.job.scenarios import Scenario
from shared.job.settings import Component, Name, Settings


class AggregatorChoice(Component):
    default = "margin"
    built_in: ClassVar = {"margin": Settings, "mean": Settings, "samples": Settings}


class Scoring(Settings):
    every: PositiveInt = 1
    last: PositiveInt = 1


class JobSpec(Settings):
    name: Name
    seed: NonNegativeInt = 0
    rounds: int = Field(ge=1, le=limits.ROUNDS)
    data: Name | None = None
    scenario: Scenario
    learner: LearnerChoice = LearnerChoice.model_validate({})
    aggregator: AggregatorChoice = AggregatorChoice.model_validate({})
    scoring: Scoring = Scoring()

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
