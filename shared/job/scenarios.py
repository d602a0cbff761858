"""How a data set is dealt out to the edges as tasks. docs/job-file.md explains each setting."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from shared import limits
from shared.job.settings import AnyCase, Settings


class Scenario(Settings):
    source: Annotated[Literal["digits", "cifar10", "folder", "sites"], AnyCase] = "folder"
    shares: int = Field(3, ge=1, le=limits.SHARES)
    stream: Annotated[Literal["recurring", "strict"], AnyCase] = "recurring"
    classes_per_task: PositiveInt = 3
    samples_per_class: PositiveInt = 30
    pool: Annotated[Literal["disjoint", "common"], AnyCase] = "disjoint"
    score_on: Annotated[Literal["test", "validation"], AnyCase] = "test"
    held_out_fraction: float = Field(0.2, gt=0, lt=1)
    held_out_per_class: PositiveInt | None = None
