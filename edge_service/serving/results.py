"""What a prediction is: the typed results of the predictor and of `SiteClient`, and their form on the wire.

The fields are the keys of `predict --json`. A learner's own keys are in `extra`, which comparisons leave out.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from protofed.names import folded
from protofed.wire.v1 import site_pb2 as pb

if TYPE_CHECKING:
    from protofed.model.tensors import Array

IMAGES, RECORDINGS, TEXTS = "images", "recordings", "texts"
"""The names of the built-in input kinds."""
PASS, FAIL = "pass", "fail"
BY_MODEL, BY_NEAREST_PART = "model", "nearest-part"
"""What an extraction's links come from."""

_ANSWER_BYTES = 63 * 1024**2  # a client takes 64 MiB
_DETAILED_WINDOWS = 50_000  # past these, times and departures would crowd windows out of an answer
_FRAMING_BYTES = 4  # of each window in the answer
_ONLY_IF_ANY = ("windows", "series", "warnings", "error")
_UNLESS_NONE = ("regions", "events", "start", "end", "nearest")
_DETAILS = ("first_time", "last_time", "departures")  # of a window
_NOT_IN_JSON = ("heat_map", "too_short", "review_features")
_BOX = ("x", "y", "width", "height")
_LARGEST_HEAT = 60_000  # that 16 bits hold
_JUDGEMENT = ("verdict", "score")

Moment = str | float | None
"""A row's time: in ISO 8601 if the recording has dates, and otherwise in seconds."""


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
            for name in _field_names(type(self), judged=bool(getattr(self, "verdict", True)))
            if name not in _NOT_IN_JSON
            and ((value := getattr(self, name)) or name not in _ONLY_IF_ANY)
            and (value is not None or name not in _UNLESS_NONE)
        }
        for name, value in own.items():
            if name == "departures":
                own[name] = [departure._asdict() for departure in value]
            elif isinstance(value, tuple):
                own[name] = [part.document() if isinstance(part, _Result) else part for part in value]
        return {**own, **self.extra}

    def _encode_as(self, message: Any, *left_out: str) -> Any:
        """For a result whose fields are those of the message."""
        names = (name for name in _field_names(type(self)) if name not in left_out)
        own = {name: _encoded(message, name, getattr(self, name)) for name in names}
        return message(**own, extra_json=_to_json(self.extra)) if self.extra else message(**own)

    @classmethod
    def _decode(cls, message: Any) -> Self:
        extra = _from_json(getattr(message, "extra_json", ""))  # events are ours, and have none
        return cls(*(_decoded(message, name) for name in _field_names(cls)), extra=extra)


@dataclass(frozen=True)
class RunnerUp(_Result):
    """A class that came close."""

    label: str = ""
    confidence: float = 0.0


@dataclass(frozen=True)
class Region(_Result):
    """A box round a defect, in the pixels of the upright image, from its top left corner."""

    x: int = 0
    y: int = 0
    width: int = 0
    height: int = 0
    label: str | None = None
    """None for a defect that is like no taught one."""
    score: float = 0.0
    """Above 1 fails the part."""

    @staticmethod
    def fits(given: object) -> bool:
        """Whether a learner's value has this shape."""
        return (
            isinstance(given, Mapping)
            and all(isinstance(given.get(key), Integral) for key in _BOX)
            and isinstance(given.get("label", 0), str | None)
            and isinstance(given.get("score"), Real)
        )

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        own = _from_json(_to_json(given))
        return cls(*(own.pop(name) for name in _field_names(cls)), extra=own)


class Departure(NamedTuple):
    """How far one feature of a recording is from normal."""

    name: str
    """Its column or band."""
    measure: str
    """What was measured of that, such as its mean."""
    size: float
    """Negative for below normal. In the feature's spreads in a class, or a band's decibels or modulation points."""


@dataclass(frozen=True)
class Event(_Result):
    """A stretch of one fault or, in a job without a normal class, of one class. `events.py` has the rule."""

    label: str | None = None
    """None for a fault that is like no taught one."""
    first_row: int = 0
    last_row: int = 0
    confidence: float = 0.0
    """The mean over its windows, with 0 for one that is named otherwise."""
    start: Moment = None
    end: Moment = None
    series: str = ""
    """Its machine, if the file holds several."""
    departures: tuple[Departure, ...] = ()
    """The columns or bands that departed most, the furthest first."""
    score: float | None = None
    """The geometric mean of its failing windows' scores. None unless the job has a normal class."""
    nearest: str | None = None
    """For an event without a label: the taught fault that most of its windows are nearest to, if any."""

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in super().document().items() if key != "score" or value is not None}

    def encode(self) -> pb.RecordingEvent:
        message: pb.RecordingEvent = self._encode_as(pb.RecordingEvent)
        return message

    @classmethod
    def decode(cls, message: pb.RecordingEvent) -> Self:
        return cls._decode(message)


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
    first_time: Moment = field(default=None, compare=False)
    """Of its oldest row. This and the next two are what events are made from, and are not in JSON."""
    last_time: Moment = field(default=None, compare=False)
    departures: tuple[Departure, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        """A learner's own `departures` are passed on like its other keys."""
        window, own = super().of(given, normal), given.get("departures", ())
        if isinstance(own, tuple) and all(isinstance(one, Departure) for one in own):
            return window
        return replace(window, departures=(), extra={**window.extra, **_from_json(_to_json({"departures": own}))})

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in super().document().items() if key in self.extra or key not in _DETAILS}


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
    regions: tuple[Region, ...] | None = None
    """An image's defects, strongest first. None unless the learner places them, as `inspection` does."""
    heat_map: "Array | None" = field(default=None, compare=False, repr=False)
    """With regions: float16[row, column] over the upright image, where above 1 fails. It is not in JSON."""
    events: tuple[Event, ...] | None = None
    """In order of their first rows. None unless the input is a recording."""
    too_short: bool = False
    """The error is only that the recording has no whole window, which more rows may mend. It is not in JSON."""
    review_features: Sequence[float] | None = field(default=None, compare=False, repr=False)
    """Points the same way for inputs that are alike, so that review can group them. Not in JSON, nor on the wire."""

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        """A learner's own `events`, or `regions` of another shape, are passed on like its other keys."""
        placed = _placed(given)
        own = {key: given[key] for key in ("regions", "heat_map", "events") if key in given and key not in placed}
        given = {key: value for key, value in given.items() if key not in own} | placed
        runners_up = tuple(map(RunnerUp.of, given.get("runners_up") or ()))
        windows = tuple(Window.of(window, normal) for window in given.get("windows") or ())
        series = tuple(Series.of(machine, normal) for machine in given.get("series") or ())
        notes = given.get("warnings") or ()
        warnings = (notes,) if isinstance(notes, str) else tuple(map(str, notes))
        lists = {"runners_up": runners_up, "windows": windows, "series": series, "warnings": warnings}
        result = super().of({**given, "unknown": bool(given.get("unknown")), **lists}, normal)
        return replace(result, extra={**result.extra, **_from_json(_to_json(own))})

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
            too_short=self.too_short,
            extra_json=_to_json(self.extra),
        )
        if self.regions is not None:
            response.regions.CopyFrom(pb.Regions(regions=[one._encode_as(pb.DefectRegion) for one in self.regions]))
        if self.heat_map is not None:
            rows, columns = self.heat_map.shape
            response.heat_map.CopyFrom(pb.HeatMap(rows=rows, columns=columns, values=self.heat_map.tobytes()))
        if self.events is not None:
            response.events.CopyFrom(pb.Events(events=[one._encode_as(pb.RecordingEvent) for one in self.events]))
        room = _ANSWER_BYTES - response.ByteSize()
        for window in self.windows:
            message = window._encode_as(pb.WindowClass, *(_DETAILS if len(self.windows) > _DETAILED_WINDOWS else ()))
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
            regions=tuple(map(Region._decode, response.regions.regions)) if response.HasField("regions") else None,
            heat_map=_decode_heat_map(response.heat_map) if response.HasField("heat_map") else None,
            events=tuple(map(Event._decode, response.events.events)) if response.HasField("events") else None,
            too_short=response.too_short,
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
    term: str = ""
    """Its preferred name, under which its other spellings are counted too."""


@dataclass(frozen=True)
class Link(_Result):
    """A typed relation between two entities of a text. `head` and `tail` are positions in its `entities`."""

    type: str = ""
    head: int = 0
    tail: int = 0
    confidence: float | None = None
    """None for a link by the nearest-part rule."""

    @staticmethod
    def fits(given: object, entities: int) -> bool:
        """Whether a learner's value is a link between two of that many entities."""
        return (
            isinstance(given, Mapping)
            and isinstance(given.get("type"), str)
            and all(isinstance(given.get(end), Integral) and 0 <= given[end] < entities for end in ("head", "tail"))
            and given["head"] != given["tail"]
            and (given.get("confidence") is None or 0 <= float(given["confidence"]) <= 1)
        )

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        confidence = None if given.get("confidence") is None else float(given["confidence"])
        return super().of({**given, "head": int(given["head"]), "tail": int(given["tail"]), "confidence": confidence})


@dataclass(frozen=True)
class Extraction(_Result):
    """The entities of one text, and the links between them."""

    input: str
    entities: tuple[Entity, ...] = ()
    version: int = 0
    job: str = ""
    links: tuple[Link, ...] = ()
    links_by: str = ""
    """`model`, or `nearest-part` if the model has learnt no links."""

    @classmethod
    def of(cls, given: Mapping[str, Any], normal: str = "") -> Self:
        entities = tuple(map(Entity.of, given.get("entities") or ()))
        if not all(isinstance(entity.term, str) for entity in entities):
            raise ValueError("an entity's term is a text: give your own value another key")
        if (links := given.get("links")) is None:
            return super().of({**given, "entities": entities, "links": (), "links_by": ""})
        if not isinstance(links, list | tuple) or not all(Link.fits(link, len(entities)) for link in links):
            raise ValueError(
                "links is a list in which each has a type, a head and a tail that are two positions in entities, and "
                "perhaps a confidence from 0 to 1: give anything else another key"
            )
        return super().of({**given, "entities": entities, "links": tuple(map(Link.of, links)), "links_by": BY_MODEL})

    def encode(self) -> pb.TextEntities:
        return pb.TextEntities(
            entities=[entity._encode_as(pb.FoundEntity) for entity in self.entities],
            links=[link._encode_as(pb.FoundLink) for link in self.links],
            links_by=self.links_by,
            extra_json=_to_json(self.extra),
        )

    @classmethod
    def decode(cls, texts: list[str], response: pb.ExtractResponse) -> list[Self]:
        return [
            cls(
                input=text,
                entities=tuple(map(Entity._decode, found.entities)),
                links=tuple(map(Link._decode, found.links)),
                links_by=found.links_by,
                version=response.version,
                job=response.job,
                extra=_from_json(found.extra_json),
            )
            for text, found in zip(texts, response.results, strict=True)
        ]


def _field_names(kind: type[_Result], *, judged: bool = True) -> tuple[str, ...]:
    """All but `extra`, in order."""
    names: tuple[str, ...] = kind.__match_args__
    return names if judged else tuple(name for name in names if name not in _JUDGEMENT)


def _judgement(given: Mapping[str, Any], normal: str) -> dict[str, Any]:
    """The learner's verdict and score. If it gives none, only what it knows for the normal class passes."""
    if given.get("error"):
        return {"verdict": FAIL, "score": None}
    is_normal = folded(given.get("label") or "") == folded(normal) and not given.get("unknown")
    if (verdict := given.get("verdict") or (PASS if is_normal else FAIL)) not in (PASS, FAIL):
        raise ValueError(f"a verdict is {PASS} or {FAIL}, not {verdict!r}")
    return {"verdict": verdict, "score": None if given.get("score") is None else float(given["score"])}


def _placed(given: Mapping[str, Any]) -> dict[str, Any]:
    """The typed regions and heat map. An empty list may be of any shape, so it counts only beside a map or an error."""
    regions, heat = given.get("regions"), given.get("heat_map")
    has_map = getattr(heat, "ndim", 0) == 2
    if not isinstance(regions, Sequence) or not all(map(Region.fits, regions)):
        return {}
    if not (regions or has_map or given.get("error")):
        return {}
    import numpy as np  # slow, and most commands need none

    mapped = {"heat_map": np.clip(np.asarray(heat), -_LARGEST_HEAT, _LARGEST_HEAT).astype("<f2")} if has_map else {}
    return {"regions": tuple(map(Region.of, regions)), **mapped}


def _decode_heat_map(message: pb.HeatMap) -> "Array":
    import numpy as np

    return np.frombuffer(message.values, "<f2").reshape(message.rows, message.columns)


def _encoded(message: Any, name: str, value: Any) -> Any:
    if name == "departures":
        return [pb.Departure(**departure._asdict()) for departure in value]
    if message.DESCRIPTOR.fields_by_name[name].message_type is pb.Moment.DESCRIPTOR:
        return None if value is None else pb.Moment(text=value) if isinstance(value, str) else pb.Moment(seconds=value)
    return value


def _decoded(message: Any, name: str) -> Any:
    value = getattr(message, name)
    if isinstance(value, pb.Moment):
        return getattr(value, spelling) if (spelling := value.WhichOneof("time")) else None
    if name == "departures":
        return tuple(Departure(one.name, one.measure, one.size) for one in value)
    return _optional(message, name) if message.DESCRIPTOR.fields_by_name[name].has_presence else value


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
