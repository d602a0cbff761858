"""An edge's note of a standing job, with which it watches the inbox even if it starts while the cloud is down."""

from dataclasses import dataclass
from pathlib import Path

from shared import disk
from shared.job.spec import JobSpec
from shared.names import printable

FORMAT = 1
_FILE_NAME = "standing.json"


@dataclass(frozen=True)
class Membership:
    job: JobSpec
    folder: Path
    """The inbox."""
    problem: str = ""
    """Why the edge sits the job's rounds out."""

    def write(self, state: Path) -> None:
        texts = {"folder": printable(str(self.folder)), "problem": printable(self.problem)}
        disk.write_document(state / _FILE_NAME, FORMAT, {"job": self.job.model_dump(mode="json"), **texts})

    @classmethod
    def read(cls, state: Path) -> "Membership | None":
        """`state` is a job's folder. None unless that is a standing job."""
        if not (state / _FILE_NAME).exists():
            return None
        fields = disk.read_document(state / _FILE_NAME, FORMAT, "edge state")
        return cls(JobSpec.check(fields.get("job")), Path(fields.get("folder", "")), fields.get("problem", ""))
