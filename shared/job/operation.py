"""The settings that an operator may change while a job runs. docs/job-file.md explains each."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from shared.job.settings import AnyCase, Settings, rule
from shared.names import check_class_name, folded

ClassName = Annotated[str, rule(check_class_name)]


class ClassRules(Settings):
    same: dict[ClassName, ClassName] = Field(default_factory=dict)
    retired: tuple[ClassName, ...] = ()

    @model_validator(mode="after")
    def _one_step_from_every_name(self) -> Self:
        targets: dict[str, str] = {}
        for name, target in self.same.items():
            if targets.setdefault(folded(name), folded(target)) != folded(target):
                raise ValueError(f"{name!r} is mapped to two classes")
        for name, target in self.same.items():
            if targets.get(folded(target), folded(target)) != folded(target):
                raise ValueError(f"{name!r} is mapped to {target!r}, which is mapped on: map both to the last name")
        return self


class Unknown(Settings):
    false_alarms: float = Field(0.05, ge=0, le=0.5)
    review_size: int = Field(200, ge=0, le=100_000)


class Promotion(Settings):
    mode: Annotated[Literal["automatic", "manual", "gated"], AnyCase] = "automatic"
    tolerance: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _mode_alone(cls, given: object) -> object:
        return {"mode": given} if isinstance(given, str) else given
