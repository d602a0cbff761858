"""What an edge serves, as its state folder says. It can be read without torch, and while the edge runs."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge_service.serving.review import ReviewQueue
from protofed import storage
from protofed.errors import BadInput
from protofed.job.settings import Name, Settings
from protofed.job.spec import StoredJob

FORMAT = 2  # format 1 has no threshold and no baseline
RECORD = "served.json"


class Record(Settings):
    """Names the folder of a job's served version. Replacing this one file is the swap."""

    folder: Name
    version: int
    model_sha256: str
    classes: tuple[str, ...]
    ended: bool
    spec: StoredJob
    """The job as it is now. The model's folder has it as it was."""
    threshold: float = 0.0
    """This plant's own radius for the normal class. 0 stands for the federation's."""
    baseline_sha256: str = ""
    """Of the plant's baseline in the version's folder, if it has one."""
    baseline_round: int = 0

    @property
    def job(self) -> str:
        return self.spec.name

    @property
    def standing(self) -> bool:
        return self.spec.standing

    def write(self, job_folder: Path) -> None:
        storage.write_document(job_folder / RECORD, FORMAT, self.model_dump(mode="json"))

    @classmethod
    def read(cls, job_folder: Path) -> "Record":
        fields = storage.read_document(job_folder / RECORD, FORMAT, "record of a served model")
        try:
            return cls.check(fields)
        except BadInput as error:
            raise BadInput(f"{job_folder / RECORD} is damaged: {error}") from None


@dataclass(frozen=True)
class ServedModel:
    """A served model, as `edge status` and the edge's metrics show it."""

    job_id: str
    job: str
    version: int
    model_sha256: str
    classes: tuple[str, ...]
    """Or entity types."""
    ended: bool
    review_folder: Path
    review_files: int


def served_folder(state: Path) -> Path:
    return state / "served"


def vocabulary_folders(served_job: Path) -> tuple[Path, Path]:
    """Where a served job's vocabulary is: with the job's state, and beside its model once that is gone."""
    return served_job.parents[1] / "jobs" / served_job.name, served_job


def served_models(state: Path) -> list[ServedModel]:
    """The models in an edge's state folder, in order of their jobs' names."""
    models = []
    for folder in served_folder(state).glob("*/"):
        with suppress(BadInput):  # its first version is still on its way, or it is being dropped
            record = Record.read(folder)
            review = ReviewQueue(state, record.job)
            described = (record.job, record.version, record.model_sha256, record.classes, record.ended)
            models.append(ServedModel(folder.name, *described, review.path, len(review.names())))
    return sorted(models, key=lambda model: (model.job, model.job_id))
