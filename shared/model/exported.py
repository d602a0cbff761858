"""The folder that `model export` writes and `predict` reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from shared import disk, limits
from shared.errors import BadInput, Damaged
from shared.job.spec import JobSpec
from shared.model.card import model_card
from shared.model.integrity import Integrity
from shared.model.prototypes import Prototype, check_prototypes
from shared.model.tensor_file import FileDigest, TensorFile
from shared.model.version import Version

FORMAT = 3  # format 1 has no radii, and neither that nor format 2 has the encoder's commit
_DESCRIPTION = "model.json"
_TENSORS = "model.safetensors"
_CARD = "model.md"


class _Class(BaseModel, strict=True):
    samples: int = Field(lt=2**63)
    radius: float = 0.0
    vector: list[float] = Field(fail_fast=True)

    @property
    def prototype(self) -> Prototype:
        with np.errstate(over="ignore"):  # infinity is refused with the other checks
            return Prototype(np.array(self.vector, np.float32), self.samples, self.radius)


class _Description(BaseModel, strict=True):
    version: int = Field(ge=0, lt=2**32)
    model_sha256: str
    frozen_sha256: str
    encoder_commit: str = Field("", pattern="^([0-9a-f]{40})?$")
    metrics: dict[str, float]
    job: object
    classifier: dict[str, _Class]


@dataclass(frozen=True)
class ExportedModel:
    folder: Path
    job: JobSpec
    version: Version
    metrics: Mapping[str, float]

    @property
    def tensors_path(self) -> Path:
        return self.folder / _TENSORS

    def write(self, chunks: Iterable[bytes]) -> None:
        """Store the description, and the tensor file that `chunks` make up. An earlier export there is replaced."""
        self._refuse_foreign_files()
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f".{_TENSORS}.draft"
        try:
            with draft.open("wb") as file:
                file.writelines(chunks)
            self.adopt(draft, Integrity())
        finally:
            draft.unlink(missing_ok=True)

    def adopt(self, tensors: Path, integrity: Integrity) -> None:
        """Store the description, and move the tensor file in beside it."""
        if not integrity.holds(tensors, self.version.tensors):
            raise Damaged(f"version {self.version.number} does not match its hash: export it again")
        disk.write_document(self.folder / _DESCRIPTION, FORMAT, self._description())
        disk.sync(tensors)
        tensors.replace(self.tensors_path)  # writing the card syncs the folder
        disk.write_bytes(self.folder / _CARD, model_card(self.job, self.version, self.metrics).encode())

    def _refuse_foreign_files(self) -> None:
        """Other tools use the same file names, and their models must not be overwritten."""
        if any((self.folder / name).exists() for name in (_TENSORS, _DESCRIPTION, _CARD)):
            try:
                disk.read_document(self.folder / _DESCRIPTION, FORMAT, "model")
            except BadInput:
                raise BadInput(f"{self.folder} holds another program's model: choose another folder") from None

    def _description(self) -> dict[str, object]:
        return {
            "version": self.version.number,
            "model_sha256": self.version.model_sha256,
            "frozen_sha256": self.version.frozen_sha256,
            "encoder_commit": self.version.encoder_commit,
            "metrics": dict(self.metrics),
            "job": self.job.model_dump(mode="json"),
            "classifier": {
                name: {"samples": prototype.samples, "radius": prototype.radius, "vector": prototype.vector.tolist()}
                for name, prototype in (self.version.classifier or {}).items()
            },
        }

    @classmethod
    def read(cls, folder: Path, integrity: Integrity | None = None) -> "ExportedModel":
        if not (folder / _DESCRIPTION).exists():
            inner = folder / "model"
            hint = f"did you mean {inner}?" if inner.is_dir() else "`protofed model export` and `run` write one"
            raise BadInput(f"{folder} is not an exported model, as it has no {_DESCRIPTION}; {hint}")
        for name in (_DESCRIPTION, _TENSORS):
            if not (folder / name).is_file():  # a pipe may never end
                raise _damaged(folder, f"it has no file {name}")
        if (folder / _DESCRIPTION).stat().st_size > limits.DESCRIPTION_BYTES:
            raise _damaged(folder, f"{_DESCRIPTION} is past the limit of {limits.DESCRIPTION_BYTES // 1024**2} MiB")
        try:
            described = _Description.model_validate(disk.read_document(folder / _DESCRIPTION, FORMAT, "model"))
            return cls._checked(folder, described, (integrity or Integrity()).digest(folder / _TENSORS))
        except ValidationError:
            raise _damaged(folder, f"{_DESCRIPTION} is malformed") from None
        except OSError as error:
            raise BadInput(f"cannot read {folder / _TENSORS}: {error.strerror}") from None

    @classmethod
    def _checked(cls, folder: Path, described: _Description, tensors: FileDigest) -> "ExportedModel":
        """Anyone can work out a hash, so one that matches does not vouch for the content."""
        classifier = {name: entry.prototype for name, entry in described.classifier.items()}
        version = Version(described.version, tensors, classifier, described.frozen_sha256, {}, described.encoder_commit)
        if version.model_sha256 != described.model_sha256:
            raise _damaged(folder, "its files do not match its hash")
        try:
            check_prototypes(classifier)
            TensorFile(folder / _TENSORS)
            return cls(folder, JobSpec.check(described.job), version, described.metrics)
        except BadInput as error:
            raise _damaged(folder, str(error)) from None


def _damaged(folder: Path, cause: str) -> BadInput:
    return BadInput(f"the model in {folder} is damaged: {cause}; export it again")
