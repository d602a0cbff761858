"""How the cloud copes with absent, slow and faulty edges, and with its disk. docs/faults.md explains each setting."""

from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from shared import limits
from shared.job.settings import Settings

_YEAR_SECONDS = 366 * 86400


def _count_or_all(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError(f"should be a number, or all, not {str(given).lower()}")
    return None if str(given).strip().lower() == "all" else given


class Quorum(Settings):
    edges: Annotated[Annotated[int, Field(ge=1, le=limits.SHARES)] | None, BeforeValidator(_count_or_all)] = None
    """None stands for all."""
    grace_seconds: float = Field(30.0, ge=0, le=_YEAR_SECONDS)
    deadline_seconds: float = Field(600.0, gt=0, le=_YEAR_SECONDS)

    @model_validator(mode="before")
    @classmethod
    def _edges_alone(cls, given: object) -> object:
        return {"edges": given} if isinstance(given, int | str) else given


class Bounds(Settings):
    norm_ratio: Annotated[float, Field(gt=1)] | None = 5.0
    norm: Annotated[float, Field(gt=0)] | None = None


class Retention(Settings):
    versions: Annotated[Annotated[int, Field(ge=1, le=limits.ROUNDS)] | None, BeforeValidator(_count_or_all)] = None
    """None stands for all."""
    updates: int = Field(0, ge=0, le=100)
