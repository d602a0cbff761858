"""What a prediction is: the typed results of the predictor and of `SiteClient`, and their form on the wire.

The fields are the keys of `predict --json`. A learner's own keys are in `extra`, which comparisons leave out.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from protofed.wire.v1 import site_pb2 as pb

IMAGES, RECORDINGS, TEXTS = "images", "recordings", "texts"
"""The names of the built-in input kinds."""

_KIND_CODES = {IMAGES: pb.INPUT_KIND_IMAGES, RECORDINGS: pb.INPUT_KIND_RECORDINGS, TEXTS: pb.INPUT_KIND_TEXTS}


@dataclass(frozen=True)
class _Result:
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, kw_only=True)
    """The learner's own keys, as JSON holds them."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From the keys and values that a learner gave. Those that are no field go into `extra`."""
        names = _field_names(cls)
        extra = {key: value for key, value in given.items() if key not in names}
        return cls(**{key: given[key] for key in names if key in given}, extra=_from_json(_to_json(extra)))

    def document(self) -> dict[str, Any]:
        """The object that `predict --json` prints."""
        own = {name: getattr(self, name) for name in _field_names(type(self))}
        lists = {name: [part.document() for part in value] for name, value in own.items() if isinstance(value, tuple)}
        return {**own, **lists, **self.extra}

    def _encode_as(self, message: Any) -> Any:
        """For a result whose fields are those of the message."""
        own = {name: getattr(self, name) for name in _field_names(type(self))}
        return message(**own, extra_json=_to_json(self.extra))

    @classmethod
    def _decode(cls, message: Any) -> Self:
        return cls(*(getattr(message, name) for name in _field_names(cls)), extra=_from_json(message.extra_json))


@dataclass(frozen=True)
class RunnerUp(_Result):
    """A class that came close."""

    label: str = ""
    confidence: float = 0.0


@dataclass(frozen=True)
class Window(_Result):
    """The class of one window of a recording. Rows are numbered as an editor shows them."""

    first_row: int = 0
    last_row: int = 0
    label: str = ""
    confidence: float = 0.0
    unknown: bool = False


@dataclass(frozen=True)
class Classification(_Result):
    """The class of one file, or why it cannot be read."""

    input: str
    label: str | None = None
    """The nearest class, even when `unknown`. None if the input cannot be read."""
    confidence: float = 0.0
    """From 0 to 1, among the known classes."""
    unknown: bool = False
    """The input is far from every class, or cannot be read."""
    novelty: float | None = None
    """Above 1 is unknown. None if the model has no thresholds."""
    runners_up: tuple[RunnerUp, ...] = ()
    windows: tuple[Window, ...] = ()
    error: str | None = None
    """Why the input cannot be read."""
    version: int = 0
    job: str = ""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        runners_up = tuple(map(RunnerUp.of, given.get("runners_up") or ()))
        windows = tuple(map(Window.of, given.get("windows") or ()))
        unknown = bool(given.get("unknown"))
        return super().of({**given, "unknown": unknown, "runners_up": runners_up, "windows": windows})

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in super().document().items() if value or key not in ("windows", "error")}

    def encode(self) -> pb.ClassifyResponse:
        return pb.ClassifyResponse(
            job=self.job,
            version=self.version,
            label=self.label,
            confidence=self.confidence,
            unknown=self.unknown,
            novelty=self.novelty,
            runners_up=[other._encode_as(pb.RunnerUp) for other in self.runners_up],
            windows=[window._encode_as(pb.WindowClass) for window in self.windows],
            error=self.error or "",
            extra_json=_to_json(self.extra),
        )

    @classmethod
    def decode(cls, name: str, response: pb.ClassifyResponse) -> Self:
        return cls(
            input=name,
            label=response.label if response.HasField("label") else None,
            confidence=response.confidence,
            unknown=response.unknown,
            novelty=response.novelty if response.HasField("novelty") else None,
            runners_up=tuple(map(RunnerUp._decode, response.runners_up)),
            windows=tuple(map(Window._decode, response.windows)),
            error=response.error or None,
            version=response.version,
            job=response.job,
            extra=_from_json(response.extra_json),
        )


@dataclass(frozen=True)
class Entity(_Result):
    """A span of a text. Offsets count Unicode characters, and the end is exclusive."""

    type: str = ""
    text: str = ""
    start: int = 0
    end: int = 0
    confidence: float = 0.0


@dataclass(frozen=True)
class Extraction(_Result):
    """The entities of one text."""

    input: str
    entities: tuple[Entity, ...] = ()
    version: int = 0
    job: str = ""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        return super().of({**given, "entities": tuple(map(Entity.of, given.get("entities") or ()))})

    def encode(self) -> pb.TextEntities:
        entities = [entity._encode_as(pb.FoundEntity) for entity in self.entities]
        return pb.TextEntities(entities=entities, extra_json=_to_json(self.extra))

    @classmethod
    def decode(cls, texts: list[str], response: pb.ExtractResponse) -> list[Self]:
        return [
            cls(
                input=text,
                entities=tuple(map(Entity._decode, found.entities)),
                version=response.version,
                job=response.job,
                extra=_from_json(found.extra_json),
            )
            for text, found in zip(texts, response.results, strict=True)
        ]


@dataclass(frozen=True)
class ModelInfo:
    """A model that an edge serves."""

    job: str
    version: int
    model_sha256: str
    reads: str
    """The name of its input kind: images, recordings, texts, or a plug-in's."""
    classes: tuple[str, ...]
    """Or entity types."""
    standing: bool
    ended: bool
    suffixes: tuple[str, ...] = ()
    """Those of the files that it classifies. Empty for texts."""

    def encode(self) -> pb.ServedModel:
        return pb.ServedModel(
            job=self.job,
            version=self.version,
            model_sha256=self.model_sha256,
            reads=_KIND_CODES.get(self.reads, pb.INPUT_KIND_IMAGES),
            plugin_kind="" if self.reads in _KIND_CODES else self.reads,
            classes=self.classes,
            standing=self.standing,
            ended=self.ended,
            suffixes=self.suffixes,
        )

    @classmethod
    def decode(cls, model: pb.ServedModel) -> Self:
        reads = model.plugin_kind or next(name for name, code in _KIND_CODES.items() if code == model.reads)
        classes, suffixes = tuple(model.classes), tuple(model.suffixes)
        return cls(model.job, model.version, model.model_sha256, reads, classes, model.standing, model.ended, suffixes)


def _field_names(kind: type[_Result]) -> tuple[str, ...]:
    """All but `extra`, in order."""
    return kind.__match_args__


def _to_json(extra: Mapping[str, Any]) -> str:
    return json.dumps(extra, default=_as_plain) if extra else ""


def _as_plain(value: Any) -> Any:
    """The arrays and numbers of numpy and torch, as lists and numbers."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return value.tolist()


def _from_json(text: str) -> dict[str, Any]:
    return dict(json.loads(text)) if text else {}
