"""The aggregator seam. Register a class of this shape under the entry point group `protofed.aggregators`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

from protofed.job import settings
from protofed.job.policies import ClassNames
from protofed.job.spec import JobSpec
from protofed.model.checks import ALL_CHECKS, Check
from protofed.model.prototypes import PrototypeSet
from protofed.model.tensors import Tensors

__all__ = ["ALL_CHECKS", "Aggregate", "Aggregator", "Check", "Pooling", "Update", "Weight"]


@dataclass(frozen=True)
class Update:
    edge: str
    samples: int
    """How many it was trained on, or the fewer that its learner counts them as."""
    old_prototypes: PrototypeSet
    new_prototypes: PrototypeSet
    tensors: Tensors
    corrected: Collection[str] | None = None
    """In a standing job: the classes that the edge has just moved samples out of. It has lost any other samples that
    it sent before, and now lacks, by accident. None if the update is all that should be left of the edge."""
    replaces: Collection[str] = ()
    """With an edge's first update: the edges whose place it has taken, which may have had its name."""
    base_passed: bool = True
    """Whether the version before has passed the gate."""


@dataclass(frozen=True)
class Weight:
    """An update's part in the version, as `round show` reports it."""

    value: float
    local_credibility: float | None = None
    global_credibility: float | None = None


@dataclass(frozen=True)
class Aggregate:
    version: Tensors
    weights: Sequence[Weight]
    """One for each update, in their order."""
    state: Tensors | None = None
    """Committed with the round, and handed back in the next."""
    classes: PrototypeSet = field(default_factory=dict)
    """From a `Pooling` aggregator: the version's class means."""


class Aggregator(Protocol):
    Settings: ClassVar[type[settings.Settings]]
    checks: ClassVar[frozenset[Check]]

    def __init__(self, settings: Any) -> None: ...

    def aggregate(self, state: Tensors | None, base: Tensors, updates: Sequence[Update]) -> Aggregate:
        """Combine a round's updates, which come in the order of their shares and can be read any number of times.

        Return `Computed` tensors, and the cloud's memory stays independent of the model's size.
        """


@runtime_checkable
class Pooling(Protocol):
    """An aggregator whose state holds each edge's part. It makes the classes too, and can take an edge out again."""

    def pool(
        self, state: Tensors, updates: Sequence[Update], job: JobSpec, names: ClassNames, withdrawn: Collection[str]
    ) -> Aggregate:
        """Called in place of `aggregate`, perhaps with no updates. The first `state` is version 0."""
