"""What the cloud asks of an edge, and what the edge says of its update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from protofed.alerts import Alert
from protofed.job.spec import JobSpec
from protofed.model.prototypes import PrototypeSet
from protofed.model.tensor_file import FileDigest
from protofed.model.version import Version


class Phase(StrEnum):
    INITIALISING = "initialising"
    TRAINING = "training"
    SEALING = "sealing"
    SCORING = "scoring"
    IDLE = "idle"


@dataclass(frozen=True)
class Step:
    """One piece of work."""

    job_id: str
    round: int
    phase: Phase

    @property
    def takes_update(self) -> bool:
        return self.phase in (Phase.INITIALISING, Phase.TRAINING)

    @property
    def version(self) -> int | None:
        """The number of the version that the step works with."""
        if self.phase is Phase.INITIALISING:
            return None
        return self.round - 1 if self.phase is Phase.TRAINING else self.round


@dataclass(frozen=True)
class Assignment:
    step: Step
    job: JobSpec
    share: int
    tasks_done: int
    last_included_round: int
    version: Version | None
    start_job: JobSpec | None = None
    """The earlier job that `version` is from, when initialising a job that starts from one."""
    promoted: Version | None = None
    """The newest version that has passed the gate, to be scored on the same samples as `version`."""
    effort: float = 1.0
    """The part of its usual training that the edge should do."""


@dataclass(frozen=True)
class JobMembership:
    """A job in which an edge holds a share."""

    job_id: str
    job: JobSpec
    ended: bool
    tasks_done: int
    tasks_spent: int
    """Tasks that have had all their rounds. Both counts are 0 unless the job is a standing one."""
    promoted_version: int
    promoted_sha256: str
    last_included_round: int = 0
    included_sha256: str = ""
    """Of the tensors that the edge sent in that round, if the cloud has it on record."""
    frozen_sha256: str = ""
    encoder_commit: str = ""
    """These two say what version 0 was built on."""
    accepted_version: int = 0
    """The newest version whose losses an operator has asked for or accepted."""
    choices: int = 0
    """How often an operator has chosen the version to serve."""
    alerts: Sequence[Alert] = ()

    def promotes(self, version: Version) -> bool:
        return (version.number, version.model_sha256) == (self.promoted_version, self.promoted_sha256)


@dataclass(frozen=True)
class UpdateHeader:
    tensors: FileDigest
    base_version: int = 0
    samples: int = 0
    old_prototypes: PrototypeSet = field(default_factory=dict)
    new_prototypes: PrototypeSet = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    frozen_sha256: str = ""
    encoder_commit: str = ""
    corrections: Mapping[str, str] | None = None
    """In a standing job: for each class that samples have been moved out of, a mark that changes with every move."""
