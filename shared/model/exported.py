"""The folder that `model export` writes and `predict` reads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shared import disk
from shared.errors import BadInput, Damaged
from shared.job.spec import JobSpec
from shared.model.card import model_card
from shared.model.prototypes import Prototype
from shared.model.tensor_file import FileDigest
from shared.model.version import Version

FORMAT = 2  # format 1 has no radii
_DESCRIPTION = "model.json"
_TENSORS = "model.safetensors"
_CARD = "model.md"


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
            if FileDigest.of(draft) != self.version.tensors:
                raise Damaged(f"version {self.version.number} does not match its hash: export it again")
            disk.write_document(self.folder / _DESCRIPTION, FORMAT, self._description())
            disk.publish(draft, self.tensors_path)
            disk.write_bytes(self.folder / _CARD, model_card(self.job, self.version, self.metrics).encode())
        finally:
            draft.unlink(missing_ok=True)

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
            "metrics": dict(self.metrics),
            "job": self.job.model_dump(mode="json"),
            "classifier": {
                name: {"samples": prototype.samples, "radius": prototype.radius, "vector": prototype.vector.tolist()}
                for name, prototype in (self.version.classifier or {}).items()
            },
        }

    @classmethod
    def read(cls, folder: Path) -> "ExportedModel":
        if not (folder / _DESCRIPTION).exists():
            inner = folder / "model"
            hint = f"did you mean {inner}?" if inner.is_dir() else "`protofed model export` and `run` write one"
            raise BadInput(f"{folder} is not an exported model, as it has no {_DESCRIPTION}; {hint}")
        fields = disk.read_document(folder / _DESCRIPTION, FORMAT, "model")
        damaged = BadInput(f"the model in {folder} is damaged: its files do not match its hash; export it again")
        try:
            classifier = {
                name: Prototype(np.array(entry["vector"], np.float32), entry["samples"], entry.get("radius", 0.0))
                for name, entry in fields["classifier"].items()
            }
            version = Version(fields["version"], FileDigest.of(folder / _TENSORS), classifier, fields["frozen_sha256"])
            if version.model_sha256 != fields["model_sha256"]:
                raise damaged
            return cls(folder, JobSpec.check(fields["job"]), version, fields["metrics"])
        except (FileNotFoundError, KeyError, TypeError, ValueError, AttributeError):
            raise damaged from None
