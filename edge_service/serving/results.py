"""What a prediction is: the typed results of the predictor and of `SiteClient`, and their form on the wire.

The fields are the keys of `predict --json`. A learner's own keys are in `extra`, which comparisons leave out.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from protofed.names import folded
from protofed.wire.v1 import site_pb2 as pb

if TYPE_CHECKING:
    from protofed.job.spec import JobSpec

IMAGES, RECORDINGS, TEXTS = "images", "recordings", "texts"
"""The names of the built-in input kinds."""
PASS, FAIL = "pass", "fail"

_KIND_CODES = {IMAGES: pb.INPUT_KIND_IMAGES, RECORDINGS: pb.INPUT_KIND_RECORDINGS, TEXTS: pb.INPUT_KIND_TEXTS}
_ANSWER_BYTES = 63 * 1024**2  # a client takes 64 MiB
_FRAMING_BYTES = 4  # of each window in the answer
_ONLY_IF_ANY = ("windows", "series", "warnings", "error")
_JUDGEMENT = ("verdict", "score")
_OPTIONAL = ("novelty", *_JUDGEMENT)


@dataclass(frozen=True)
class _Result:
    extra: Mapping[str, Any] = field(default_factory=dict, compare=False, kw_only=True)
    """The learner's own keys, as JSON holds them."""

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        """From the keys and values that a learner gave. Those that are no field go into `extra`.

        Unless the job has a `normal` class, a key named verdict or score is the learner's own.
        """
        names = _field_names(cls, judged=bool(normal))
        if "verdict" in names:
            given = {**given, **_judgement(given, normal)}
        extra = {key: value for key, value in given.items() if key not in names}
        return cls(**{key: given[key] for key in names if key in given}, extra=_from_json(_to_json(extra)))

    def document(self) -> dict[str, Any]:
        """The object that `predict --json` prints."""
        own = {
            name: value
            for name in _field_names(type(self), judged=bool(getattr(self, "verdict", None)))
            if (value := getattr(self, name)) or name not in _ONLY_IF_ANY
        }
        for name, value in own.items():
            if isinstance(value, tuple):
                own[name] = [part.document() if isinstance(part, _Result) else part for part in value]
        return {**own, **self.extra}

    def _encode_as(self, message: Any) -> Any:
        """For a result whose fields are those of the message."""
        own = {name: getattr(self, name) for name in _field_names(type(self))}
        return message(**own, extra_json=_to_json(self.extra))

    @classmethod
    def _decode(cls, message: Any) -> Self:
        values = (_optional(message, n) if n in _OPTIONAL else getattr(message, n) for n in _field_names(cls))
        return cls(*values, extra=_from_json(message.extra_json))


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
    series: str = ""
    """Its machine, if the file holds several."""
    verdict: str | None = None
    score: float | None = None


@dataclass(frozen=True)
class Series(_Result):
    """The class of one machine of a recording that holds several. The fields are as in `Classification`."""

    name: str = ""
    label: str = ""
    confidence: float = 0.0
    unknown: bool = False
    novelty: float | None = None
    runners_up: tuple[RunnerUp, ...] = ()
    verdict: str | None = None
    score: float | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        return super().of({**given, "runners_up": tuple(map(RunnerUp.of, given.get("runners_up") or ()))}, normal)

    def encode(self) -> pb.SeriesClass:
        return pb.SeriesClass(
            name=self.name,
            label=self.label,
            confidence=self.confidence,
            unknown=self.unknown,
            novelty=self.novelty,
            runners_up=[other._encode_as(pb.RunnerUp) for other in self.runners_up],
            verdict=self.verdict,
            score=self.score,
            extra_json=_to_json(self.extra),
        )

    @classmethod
    def decode(cls, message: pb.SeriesClass) -> Self:
        return replace(cls._decode(message), runners_up=tuple(map(RunnerUp._decode, message.runners_up)))


@dataclass(frozen=True)
class Classification(_Result):
    """The class of one file, or why it cannot be read."""

    input: str
    label: str | None = None
    """The nearest class, even when `unknown`. None if the input cannot be read, or its machines disagree."""
    confidence: float = 0.0
    """From 0 to 1, among the known classes. 0 if the learner gives none."""
    unknown: bool = False
    """The input is far from every class, cannot be read, or holds machines that disagree."""
    novelty: float | None = None
    """Above 1 is unknown. None if the model has no thresholds."""
    runners_up: tuple[RunnerUp, ...] = ()
    windows: tuple[Window, ...] = ()
    error: str | None = None
    """Why the input cannot be read."""
    version: int = 0
    job: str = ""
    series: tuple[Series, ...] = ()
    """For a recording of several machines. The fields above then give the least certain of their answers."""
    warnings: tuple[str, ...] = ()
    """What `data check` would say of the file."""
    verdict: str | None = None
    """`pass` or `fail`, if the job has a normal class. An input that cannot be read fails."""
    score: float | None = None
    """Above 1 is `fail`. None without a verdict, if the input cannot be read, or if the learner gives none."""

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        runners_up = tuple(map(RunnerUp.of, given.get("runners_up") or ()))
        windows = tuple(Window.of(window, normal) for window in given.get("windows") or ())
        series = tuple(Series.of(machine, normal) for machine in given.get("series") or ())
        notes = given.get("warnings") or ()
        warnings = (notes,) if isinstance(notes, str) else tuple(map(str, notes))
        lists = {"runners_up": runners_up, "windows": windows, "series": series, "warnings": warnings}
        return super().of({**given, "unknown": bool(given.get("unknown")), **lists}, normal)

    def encode(self) -> pb.ClassifyResponse:
        response = pb.ClassifyResponse(
            job=self.job,
            version=self.version,
            label=self.label,
            confidence=self.confidence,
            unknown=self.unknown,
            novelty=self.novelty,
            runners_up=[other._encode_as(pb.RunnerUp) for other in self.runners_up],
            series=[machine.encode() for machine in self.series],
            warnings=self.warnings,
            error=self.error or "",
            verdict=self.verdict,
            score=self.score,
            extra_json=_to_json(self.extra),
        )
        room = _ANSWER_BYTES - response.ByteSize()
        for window in self.windows:
            message = window._encode_as(pb.WindowClass)
            if (room := room - message.ByteSize() - _FRAMING_BYTES) < 0:
                response.warnings.append(
                    f"{self.input}: the answer is for all {len(self.windows):,} windows, but has room to list only the "
                    f"first {len(response.windows):,}: to see the rest, split the recording"
                )
                break
            response.windows.append(message)
        return response

    @classmethod
    def decode(cls, name: str, response: pb.ClassifyResponse) -> Self:
        return cls(
            input=name,
            label=_optional(response, "label"),
            confidence=response.confidence,
            unknown=response.unknown,
            novelty=_optional(response, "novelty"),
            runners_up=tuple(map(RunnerUp._decode, response.runners_up)),
            windows=tuple(map(Window._decode, response.windows)),
            series=tuple(map(Series.decode, response.series)),
            warnings=tuple(response.warnings),
            error=response.error or None,
            verdict=_optional(response, "verdict"),
            score=_optional(response, "score"),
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
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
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
class LabelRules:
    """The job's keys that it takes to score its model on labelled files: those of `classes`, and `scenario.group`."""

    same: Mapping[str, str] = field(default_factory=dict, hash=False)
    retired: tuple[str, ...] = ()
    normal: str = ""
    group: str = ""

    @classmethod
    def of(cls, job: "JobSpec") -> Self:
        group = getattr(job.scenario, "group", None)  # texts have none
        return cls(job.classes.same, job.classes.retired, job.classes.normal or "", group or "")

    @classmethod
    def decode(cls, rules: pb.LabelRules) -> Self:
        return cls(dict(rules.same), tuple(rules.retired), rules.normal, rules.group)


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
    encoding: str | None = None
    """The job's `files.encoding`."""
    label_rules: LabelRules | None = field(default=None, compare=False)
    """None from an edge that is too old to take trials."""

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
            encoding=self.encoding or "",
            label_rules=pb.LabelRules(**asdict(self.label_rules)) if self.label_rules else None,
        )

    @classmethod
    def decode(cls, model: pb.ServedModel) -> Self:
        reads = model.plugin_kind or next(name for name, code in _KIND_CODES.items() if code == model.reads)
        described = (model.job, model.version, model.model_sha256, reads, tuple(model.classes))
        rules = LabelRules.decode(model.label_rules) if model.HasField("label_rules") else None
        return cls(*described, model.standing, model.ended, tuple(model.suffixes), model.encoding or None, rules)


@cache
def _field_names(kind: type[_Result], *, judged: bool = True) -> tuple[str, ...]:
    """All but `extra`, in order."""
    names: tuple[str, ...] = kind.__match_args__
    return tuple(name for name in names if judged or name not in _JUDGEMENT)


def _judgement(given: Mapping[str, Any], normal: str) -> dict[str, Any]:
    """The learner's verdict and score. If it gives none, only what it knows for the normal class passes."""
    if given.get("error"):
        return {"verdict": FAIL, "score": None}
    is_normal = folded(given.get("label") or "") == folded(normal) and not given.get("unknown")
    if (verdict := given.get("verdict") or (PASS if is_normal else FAIL)) not in (PASS, FAIL):
        raise ValueError(f"a verdict is {PASS} or {FAIL}, not {verdict!r}")
    return {"verdict": verdict, "score": None if given.get("score") is None else float(given["score"])}


def _optional(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _to_json(extra: Mapping[str, Any]) -> str:
    return json.dumps(extra, default=_as_plain) if extra else ""


def _as_plain(value: Any) -> Any:
    """The arrays and numbers of numpy and torch, as lists and numbers."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    return value.tolist()


def _from_json(text: str) -> dict[str, Any]:
    return dict(json.loads(text)) if text else {}
