"""The folder that `model export` writes and `predict` reads, with its model card."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from protofed import limits, storage
from protofed.errors import BadInput, Damaged
from protofed.job.spec import JobSpec
from protofed.model import headline
from protofed.model.prototypes import Calibration, Prototype, check_prototypes
from protofed.model.tensor_file import FileDigest, Integrity, TensorFile
from protofed.model.version import Version

FORMAT = 3  # format 1 has no radii, and neither that nor format 2 has an encoder's commit, calibration or baseline
BASELINE = "baseline.safetensors"
TERMS = "vocabulary.json"
"""A plant's vocabulary: in a job's folder at its edge, and in a model that was exported from there."""
_DESCRIPTION = "model.json"
_TENSORS = "model.safetensors"
_CARD = "model.md"


class _Class(BaseModel, strict=True):
    samples: int = Field(lt=2**63)
    radius: float = 0.0
    calibration: list[float] | None = Field(None, min_length=2, max_length=2)
    vector: list[float] = Field(fail_fast=True)

    @property
    def prototype(self) -> Prototype:
        with np.errstate(over="ignore"):  # infinity is refused with the other checks
            vector = np.array(self.vector, np.float32)
        calibration = Calibration(*self.calibration) if self.calibration else None
        return Prototype(vector, self.samples, self.radius, calibration=calibration)


class _Description(BaseModel, strict=True):
    version: int = Field(ge=0, lt=2**32)
    model_sha256: str
    encrypted_sha256: str = Field("", pattern="^([0-9a-f]{64})?$")
    frozen_sha256: str
    encoder_commit: str = Field("", pattern="^([0-9a-f]{40})?$")
    baseline_sha256: str = ""
    metrics: dict[str, float]
    job: object
    classifier: dict[str, _Class]


@dataclass(frozen=True)
class ExportedModel:
    """A folder with a version's description (model.json), its tensors and its model card."""

    folder: Path
    job: JobSpec
    version: Version
    metrics: Mapping[str, float]
    unscored: Sequence[str] = ()
    """For the card: the classes that the metrics do not cover."""
    baseline_sha256: str = ""
    """Of the file BASELINE, with a plant's own normal and threshold. Only a model exported from an edge has one."""

    @property
    def tensors_path(self) -> Path:
        return self.folder / _TENSORS

    def write(self, chunks: Iterable[bytes], baseline: bytes = b"", terms: bytes = b"") -> None:
        """Store the description, and the tensor file that `chunks` make up. An earlier export there is replaced."""
        self._refuse_foreign_files()
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f".{_TENSORS}.draft"
        try:
            with draft.open("wb") as file:
                file.writelines(chunks)
            self.adopt(draft, Integrity(), with_terms=bool(terms))
        finally:
            draft.unlink(missing_ok=True)
        for name, content in ((BASELINE, baseline), (TERMS, terms)):
            if content:
                storage.write_bytes(self.folder / name, content)
            else:
                (self.folder / name).unlink(missing_ok=True)

    def adopt(self, tensors: Path, integrity: Integrity, *, with_terms: bool = False) -> None:
        """Store the description, and move the tensor file in beside it."""
        if not integrity.holds(tensors, self.version.tensors):
            raise Damaged(f"version {self.version.number} does not match its hash: export it again")
        storage.write_document(self.folder / _DESCRIPTION, FORMAT, self._description())
        storage.sync(tensors)
        tensors.replace(self.tensors_path)  # writing the card syncs the folder
        card = model_card(self.job, self.version, self.metrics, self.unscored, of_a_plant=bool(self.baseline_sha256))
        card += f"- `{TERMS}` has the term lists of the plant that it was exported from, and its words.\n" * with_terms
        storage.write_bytes(self.folder / _CARD, card.encode())

    def _refuse_foreign_files(self) -> None:
        """Other tools use the same file names, and their models must not be overwritten."""
        if any((self.folder / name).exists() for name in (_TENSORS, _DESCRIPTION, _CARD, BASELINE, TERMS)):
            try:
                storage.read_document(self.folder / _DESCRIPTION, FORMAT, "model")
            except BadInput:
                raise BadInput(f"{self.folder} holds another program's model: choose another folder") from None

    def _description(self) -> dict[str, object]:
        return {
            "version": self.version.number,
            "model_sha256": self.version.content_sha256,
            "encrypted_sha256": self.version.encrypted_sha256,
            "frozen_sha256": self.version.frozen_sha256,
            "encoder_commit": self.version.encoder_commit,
            **({"baseline_sha256": self.baseline_sha256} if self.baseline_sha256 else {}),
            "metrics": dict(self.metrics),
            "job": self.job.model_dump(mode="json"),
            "classifier": {
                name: _class_entry(prototype) for name, prototype in (self.version.classifier or {}).items()
            },
        }

    @classmethod
    def read(cls, folder: Path, integrity: Integrity | None = None) -> "ExportedModel":
        """The model in a folder, checked against its hash. Raises BadInput."""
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
            described = _Description.model_validate(storage.read_document(folder / _DESCRIPTION, FORMAT, "model"))
            return cls._checked(folder, described, (integrity or Integrity()).digest(folder / _TENSORS))
        except ValidationError:
            raise _damaged(folder, f"{_DESCRIPTION} is malformed") from None
        except OSError as error:
            raise BadInput(f"cannot read {folder / _TENSORS}: {error.strerror}") from None

    @classmethod
    def _checked(cls, folder: Path, described: _Description, tensors: FileDigest) -> "ExportedModel":
        """Check the content as well as the hash: anyone can work out one that matches."""
        classifier = {name: entry.prototype for name, entry in described.classifier.items()}
        version = Version(described.version, tensors, classifier, described.frozen_sha256, {}, described.encoder_commit)
        version = replace(version, encrypted_sha256=described.encrypted_sha256)
        if version.content_sha256 != described.model_sha256:
            raise _damaged(folder, "its files do not match its hash")
        if (own := described.baseline_sha256) and not (
            (folder / BASELINE).is_file() and FileDigest.of(folder / BASELINE).sha256 == own
        ):
            raise _damaged(folder, f"{BASELINE} is missing, or does not match its hash")
        try:
            check_prototypes(classifier)
            TensorFile(folder / _TENSORS)
            return cls(folder, JobSpec.from_stored(described.job), version, described.metrics, baseline_sha256=own)
        except BadInput as error:
            raise _damaged(folder, str(error)) from None


def _class_entry(prototype: Prototype) -> dict[str, object]:
    calibration = {"calibration": astuple(prototype.calibration)} if prototype.calibration else {}
    return {
        "samples": prototype.samples,
        "radius": prototype.radius,
        **calibration,
        "vector": prototype.vector.tolist(),
    }


def _damaged(folder: Path, cause: str) -> BadInput:
    return BadInput(f"the model in {folder} is damaged: {cause}; export it again")


def model_card(
    job: JobSpec,
    version: Version,
    metrics: Mapping[str, float],
    unscored: Sequence[str] = (),
    *,
    of_a_plant: bool = False,
) -> str:
    """What a person should know of an exported model, in Markdown."""
    classifier, settings = version.classifier or {}, job.learner.settings
    types = settings.get("types")
    facts = {
        "Learner": job.learner.name,
        "Encoder": _encoder(job),
        "Input": _input(job),
        "Types": ", ".join(map(str, types)) if isinstance(types, list) else "",
        "Data set": job.data_set,
        "SHA-256": version.content_sha256,
        "SHA-256 at the cloud, where it is encrypted": version.encrypted_sha256,
    }
    sections = [
        f"# {_text(job.name)}, version {version.number}",
        "A protofed model. Use it with `protofed predict --model THIS_FOLDER INPUT...`.",
        "\n".join(f"- {name}: {_text(value)}" for name, value in facts.items() if value),
        "## Scores",
        *_scores(metrics),
    ]
    if unscored:
        sections.append(f"The scores say nothing of {_text(', '.join(unscored))}, which no edge could score.")
    if classifier:
        rows = ((name, str(prototype.samples)) for name, prototype in sorted(classifier.items()))
        sections += ["## Classes", _table(("Class", "Samples behind its prototype"), rows)]
    caveats = "\n".join(f"- {limit}" for limit in _limits(job, version, of_a_plant=of_a_plant))
    return "\n\n".join([*sections, "## Limits", caveats]) + "\n"


def _scores(metrics: Mapping[str, float]) -> list[str]:
    if not metrics:
        return ["This version was not scored, or was exported from an edge, which keeps no scores."]
    rows = ((headline.title(name), headline.figure(metrics, name)) for name in headline.in_reading_order(metrics))
    meanings = [f"- {headline.title(name)}: {headline.MEANINGS[name]}" for name in headline.leading(metrics)]
    return [_table(("Metric", "On the edges' left-out data"), rows), *["\n".join(meanings)] * bool(meanings)]


def _encoder(job: JobSpec) -> str:
    if job.encoder:
        return str(job.encoder.settings.get("model", job.encoder.name))
    return str(job.learner.settings.get("encoder", ""))


def _input(job: JobSpec) -> str:
    if windows := job.windows:
        return f"recordings of {windows.window} rows or more, with the columns {', '.join(windows.columns)}"
    if job.reads_texts:
        return "texts"
    # A plug-in may declare a kind of input, and need not be installed where its model is exported.
    plugins = (part.name for part in (job.learner, job.encoder) if part and part.name not in part.built_in)
    return next((f"the files that the plug-in {name} reads" for name in plugins), "images")


def _limits(job: JobSpec, version: Version, *, of_a_plant: bool) -> Iterable[str]:
    yield "The scores say nothing of data from other lines, sensors or writers than those of the edges that trained it."
    if any(prototype.radius for prototype in (version.classifier or {}).values()):
        yield "An input far from every class is flagged unknown. A new fault that looks like a known one is not."
    elif version.classifier:
        yield "It has no thresholds, so it flags no input as unknown."
    if of_a_plant:
        yield "Its normal and its threshold are those of the plant whose edge it was exported from."
    elif job.learner.name == "inspection" or job.relative:
        yield "Its normal and its threshold are those of all plants together. An edge answers with its plant's own."
    if version.frozen_sha256:
        yield "Frozen weights are not in this folder: `predict` needs the same encoder, under that encoder's licence."
    yield "Weights, prototypes and counts reveal something of the training data. Share the folder accordingly."


def _table(headings: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([f"| {' | '.join(headings)} |", "|---|---|", *(f"| {_text(a)} | {b} |" for a, b in rows)])


def _text(text: str) -> str:
    """Escaped, so that users' names stay text when the page is rendered. An underscore inside a word is no markup."""
    return re.sub(r"[\\`*<>\[\]|&~$]|\b_|_\b", r"\\\g<0>", text)
