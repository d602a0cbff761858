"""What `SiteClient` returns. The fields are the keys of `predict --json`."""

from dataclasses import dataclass
from typing import Self

from edge_service.serving.choosing import Kind
from shared.wire.v1 import site_pb2 as pb


@dataclass(frozen=True)
class RunnerUp:
    label: str
    confidence: float


@dataclass(frozen=True)
class Window:
    first_row: int
    last_row: int
    label: str
    confidence: float
    unknown: bool


@dataclass(frozen=True)
class Classification:
    input: str
    label: str | None
    """The nearest class, even when `unknown`. None if the input cannot be read."""
    confidence: float
    unknown: bool
    novelty: float | None
    """Above 1 is unknown. None if the model has no thresholds."""
    runners_up: tuple[RunnerUp, ...]
    windows: tuple[Window, ...]
    error: str | None
    """Why the input cannot be read."""
    version: int
    job: str

    @classmethod
    def decode(cls, name: str, response: pb.ClassifyResponse) -> Self:
        return cls(
            input=name,
            label=response.label if response.HasField("label") else None,
            confidence=response.confidence,
            unknown=response.unknown,
            novelty=response.novelty if response.HasField("novelty") else None,
            runners_up=tuple(RunnerUp(r.label, r.confidence) for r in response.runners_up),
            windows=tuple(Window(w.first_row, w.last_row, w.label, w.confidence, w.unknown) for w in response.windows),
            error=response.error or None,
            version=response.version,
            job=response.job,
        )


@dataclass(frozen=True)
class Entity:
    type: str
    text: str
    start: int
    end: int
    confidence: float


@dataclass(frozen=True)
class Extraction:
    input: str
    entities: tuple[Entity, ...]
    version: int
    job: str

    @classmethod
    def decode(cls, texts: list[str], response: pb.ExtractResponse) -> list[Self]:
        found = (
            tuple(Entity(e.type, e.text, e.start, e.end, e.confidence) for e in r.entities) for r in response.results
        )
        return [
            cls(text, entities, response.version, response.job) for text, entities in zip(texts, found, strict=True)
        ]


@dataclass(frozen=True)
class ModelInfo:
    job: str
    version: int
    model_sha256: str
    reads: Kind
    classes: tuple[str, ...]
    """Or entity types."""
    standing: bool
    ended: bool

    @classmethod
    def decode(cls, model: pb.ServedModel) -> Self:
        reads = Kind[pb.InputKind.Name(model.reads).removeprefix("INPUT_KIND_")]
        classes = tuple(model.classes)
        return cls(model.job, model.version, model.model_sha256, reads, classes, model.standing, model.ended)
