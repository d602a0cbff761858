"""What the cloud asks of an edge, and what the edge says of its update."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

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


class TaskState(Enum):
    """How far one of an edge's tasks has come. Tasks are numbered from 0, and move on in that order."""

    OPEN = auto()
    """It has no samples yet: it gets those that are waiting when a round asks for it."""
    CUT = auto()
    """Its samples are fixed, and no version includes it yet."""
    RESEND = auto()
    """It stays empty. Its round brings the cloud the edge's state again, after either was restored from a backup."""
    INCLUDED = auto()
    """A version includes it. Its samples are kept for the remaining rounds of its burst."""
    FINISHED = auto()
    """It has had all its rounds, and its samples are deleted."""


@dataclass(frozen=True)
class Step:
    """One phase of one round of a job."""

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
    """All that an edge needs to know to do a step."""

    step: Step
    job: JobSpec
    share: int
    tasks_done: int
    """How many of the share's tasks versions include, and so the number of the next."""
    last_included_round: int
    """The last round whose version includes this edge's update, or 0."""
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
    """How many tasks have reached `TaskState.INCLUDED`, and `FINISHED`. Both are 0 unless the job is a standing one."""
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
    """All of an update except its tensors."""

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
    norms: Mapping[str, float] = field(default_factory=dict)
    key_ids: Sequence[int] = ()
    """These two are a private job's: what the edge's own checks have measured, and its keys, oldest first."""
    count_as: int = 0
    """What the samples count as in an average, if that is less than their number."""
