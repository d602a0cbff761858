"""An edge's note of a standing job, with which it watches the inbox even if it starts while the cloud is down."""

from dataclasses import dataclass
from pathlib import Path

from protofed import limits, storage
from protofed.errors import BadInput
from protofed.job.spec import JobSpec
from protofed.names import printable

FORMAT = 2
"""Of all the edge's state. Format 1 has totals as floats, and lacks the fields that have defaults here."""
_FILE_NAME = "standing.json"


@dataclass(frozen=True)
class Membership:
    job: JobSpec
    folder: Path
    """The inbox."""
    problem: str = ""
    """Why the edge sits the job's rounds out."""
    frozen_sha256: str = ""
    encoder_commit: str = ""
    """These two say what the job's version 0 was built on."""
    cancelled_at: float | None = None
    """When the edge heard that the job was cancelled."""
    choices: int = 0
    """The cloud's count of the operators' choices of a version, as far as the edge has followed them."""
    objections: tuple[str, ...] = ()
    """The classes for whose sake it keeps its version, and does not take the promoted one."""

    @property
    def erased_at(self) -> float | None:
        """When the edge erases what it has learnt in a cancelled job."""
        return None if self.cancelled_at is None else self.cancelled_at + limits.CANCELLED_DAYS * 86400

    def write(self, state: Path) -> None:
        texts = {"folder": printable(str(self.folder)), "problem": printable(self.problem)}
        storage.write_document(
            state / _FILE_NAME, FORMAT, {**vars(self), "job": self.job.model_dump(mode="json"), **texts}
        )

    @classmethod
    def read(cls, state: Path) -> "Membership | None":
        """`state` is a job's folder. None unless that is a standing job."""
        if not (state / _FILE_NAME).exists():
            return None
        fields = storage.read_document(state / _FILE_NAME, FORMAT, "edge state")
        job, folder = JobSpec.check(fields.pop("job", None)), Path(fields.pop("folder", ""))
        try:
            return cls(job, folder, **{**fields, "objections": tuple(fields.get("objections", ()))})
        except TypeError:
            raise BadInput(f"{state / _FILE_NAME} is damaged") from None
