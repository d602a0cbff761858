"""The one way from an input to a typed result. `predict --model` and the edge's request handlers both go through it."""

import logging
import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from edge_service import monitoring
from edge_service.hardware import Host, choose_device
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.registry import input_kind
from edge_service.learners.seam import Batching, Learner, Model, build_learner
from edge_service.serving import requests
from edge_service.serving.drift import Drift
from edge_service.serving.events import find_events
from edge_service.serving.model_cache import ModelCache, ServedJob, load_model
from edge_service.serving.model_info import LabelRules, ModelInfo, rows_to_follow
from edge_service.serving.nearest_part import nearest_part_links
from edge_service.serving.results import BY_NEAREST_PART, IMAGES, RECORDINGS, TEXTS, Classification, Event, Extraction
from edge_service.serving.review import Note, ReviewQueue, pile_for
from edge_service.serving.status import Record
from edge_service.terms.vocabulary import Vocabulary, read_vocabulary
from protofed import storage
from protofed.alerts import AlertKind
from protofed.errors import BadInput, Busy, ProtofedError, cause_of
from protofed.job.roles import USUAL_ROLES, Roles
from protofed.model.exported import TERMS, ExportedModel

log = logging.getLogger(__name__)

Result = TypeVar("Result", Classification, Extraction)


@dataclass(frozen=True)
class Predictor:
    """One version of a job, with the learner that can run it. It is for one thread at a time."""

    job: str
    learner: Learner
    model: Model
    reads: str = RECORDINGS
    """The name of the job's input kind."""
    together: bool = False
    """Whether inputs may pass through the network as one batch, which can sway an answer's last digits."""
    roles: Roles = USUAL_ROLES
    vocabulary: Vocabulary = field(default_factory=Vocabulary)

    @classmethod
    def load(cls, exported: ExportedModel, device: str = "auto", models: Path | None = None) -> Self:
        """For an exported model. `models` is a folder that holds its pretrained encoder."""
        version, host = exported.version, Host(choose_device(device), models)
        learner = build_learner(exported.job, host, version.frozen_sha256, version.encoder_commit)
        try:
            version.check_frozen(learner.frozen_sha256)
        except BadInput as error:
            raise BadInput(f"this machine cannot use the model in {exported.folder}: {error}") from None
        job, terms = exported.job, exported.folder / TERMS
        vocabulary = read_vocabulary(terms) if terms.exists() else Vocabulary()
        return cls(
            job.name, learner, load_model(exported, job), input_kind(job).name, roles=job.roles, vocabulary=vocabulary
        )

    def classify(self, files: Sequence[str]) -> list[Classification]:
        """The class of each file, in order. One that cannot be read has an `error`."""
        return [self._with_events(result) for result in self._predict(files, Classification.of)]

    def extract(self, texts: Sequence[str]) -> list[Extraction]:
        """The entities of each text, in order, with their terms and their links."""
        results = self._predict(texts, Extraction.of)
        return [self._completed(text, result) for text, result in zip(texts, results, strict=True)]

    def _completed(self, text: str, result: Extraction) -> Extraction:
        """With the terms and the links that the learner has not given itself."""
        term = partial(self.vocabulary.term, roles=self.roles)
        entities = tuple(
            replace(one, term=one.term or term(one.text or text[one.start : one.end], one.type))
            for one in result.entities
        )
        if result.links_by:
            return replace(result, entities=entities)
        links = nearest_part_links(text, entities, self.roles)
        return replace(result, entities=entities, links=links, links_by=BY_NEAREST_PART)

    def _with_events(self, result: Classification) -> Classification:
        """Any learner's windows of a recording make events, unless it has a key of that name itself."""
        if self.reads == IMAGES or not result.windows or "events" in result.extra:
            return result
        return replace(result, events=find_events(result.windows, self.model.normal))

    def _predict(self, inputs: Sequence[str], typed: Callable[[Mapping[str, Any], str], Result]) -> list[Result]:
        learner = self.learner
        predict = learner.predict_batch if self.together and isinstance(learner, Batching) else learner.predict
        results = predict(self.model, inputs)
        answered_by = {"version": self.model.number, "job": self.job}
        try:
            if len(results) != len(inputs):
                raise ValueError(f"there are {len(results)} for {len(inputs)} inputs")
            named = ({"input": name, **own, **answered_by} for name, own in zip(inputs, results, strict=True))
            return [typed(result, self.model.normal) for result in named]
        except (AttributeError, TypeError, ValueError) as error:
            raise ProtofedError(f"the learner of {self.job} gave results that cannot be used: {error}") from None


@dataclass(frozen=True)
class Served:
    """A job that an edge serves."""

    info: ModelInfo
    kind: InputKind
    record: Record
    job: ServedJob


class EdgePredictor:
    """Answers a plant's requests with the models that its edge serves. Threads may share it.

    It checks a request's size, chooses the job, counts the prediction and keeps an unknown or failed input for review,
    so that a handler has only to translate. Failures are ProtofedErrors. A `trial` only tests the model, and leaves no
    trace.
    """

    def __init__(self, model_cache: ModelCache, state: Path, alerts: monitoring.AlertList | None = None) -> None:
        self._model_cache = model_cache
        self._alerts = alerts
        self._drifts: dict[str, Drift] = {}
        self._described: dict[ServedJob, Served] = {}
        self._counting = threading.Lock()
        self.scratch = _Scratch(state / "scratch")
        self.listeners: list[Callable[[Classification | Extraction], None]] = []
        """Each is told of every answer that is no trial, in the caller's thread. It must neither wait nor raise."""
        self.event_listeners: list[Callable[[str, str, str, Event], None]] = []
        """Likewise for a followed log: each is told the job, the log's name, `begin` or `end`, and the event."""

    def models(self) -> list[ModelInfo]:
        """In order of their jobs' names."""
        return [served.info for served in self._served()]

    def served(self, job: str) -> Served:
        """Raises WrongState unless the edge serves a job of this name."""
        served = self._served()
        return _choose(served, job, [entry.info.reads for entry in served])

    def review(self, job: str) -> ReviewQueue:
        return self._model_cache.review(job)

    def classify(self, content: bytes, file_name: str = "", job: str = "", *, trial: bool = False) -> Classification:
        """The class of a file that was sent as bytes. `file_name` is never opened: it gives the suffix and a name."""
        name = file_name[-requests.FILE_NAME_LENGTH :] or "input"
        requests.check_input(name, len(content))
        stem, suffix = requests.split_name(name)
        served = self._choose_for_file(job, suffix, content)
        suffix = suffix or served.kind.suffix_of(content) or served.kind.suffixes[0]  # an inbox would want one
        with self.scratch.file(content, suffix) as path, _speaking_of(name, path) as renamed:
            (result,) = served.job.batches.answer([str(path)], partial(_classify, served))
        # There may be a million windows, and only a learner's own keys can name the file in one.
        windows = tuple(replace(one, extra=renamed(one.extra)) if one.extra else one for one in result.windows)
        series = tuple(replace(one, extra=renamed(one.extra)) for one in result.series)
        texts = {key: renamed(getattr(result, key)) for key in ("input", "label", "error", "extra")}
        warnings = tuple(map(renamed, result.warnings))
        result = replace(result, windows=windows, series=series, warnings=warnings, **texts)
        if not (result.error or trial):
            flags = [machine.unknown for machine in result.series] or [result.unknown]
            self._watch_for_drift(served, flags)
            monitoring.predictions.labels(result.job, "unknown" if any(flags) else "known").inc()
            if pile := pile_for(result):
                review_size = served.record.spec.unknown.review_size
                self.review(result.job).keep(pile, stem, suffix, content, Note.of(result), review_size)
        if not trial:  # an input that cannot be read fails, and the line must hear of that too
            self._tell([result])
        return result

    def extract(self, texts: Sequence[str], job: str = "", *, trial: bool = False) -> tuple[str, int, list[Extraction]]:
        """The job and the version that answered, and the entities of each text."""
        requests.check_call(texts)
        served = _choose(self._served(), job, [TEXTS])
        results = served.job.batches.answer(texts, partial(_extract, served))
        if not trial:
            monitoring.predictions.labels(served.info.job, "known").inc(len(texts))
            self._tell(results)
        return served.info.job, results[0].version if results else served.info.version, results

    def report_event(self, event: Event, file_name: str, job: str = "", *, ended: bool) -> None:
        """Pass on an event that a caller has found by following a log."""
        served = _choose(self._served(), job, [RECORDINGS])
        for listener in self.event_listeners:
            listener(served.info.job, file_name[-requests.FILE_NAME_LENGTH :], "end" if ended else "begin", event)

    def _tell(self, results: Sequence[Classification | Extraction]) -> None:
        for listener in self.listeners:
            for result in results:
                listener(result)

    def _watch_for_drift(self, served: Served, flags: Sequence[bool]) -> None:
        """Count which inputs were unknown, and raise or clear the job's alert."""
        cache = self._model_cache
        job_id = next((job_id for job_id in cache.job_ids() if cache.served(job_id) is served.job), None)
        if self._alerts and job_id:
            with self._counting:
                drift = self._drifts.setdefault(job_id, Drift())
                for unknown in flags:
                    drift.count(unknown=unknown, false_alarms=served.record.spec.unknown.false_alarms)
                self._alerts.set(job_id, "drift", AlertKind.DRIFT, drift.alert)

    def _served(self) -> list[Served]:
        """Every request asks, so a description is kept for as long as its record stands."""
        found = {}
        for record, job in self._model_cache.records():
            kind, known = job.kind(record.spec), self._described.get(job)
            is_current = known and known.record is record and known.kind is kind
            found[job] = known if known and is_current else Served(_described(record, kind), kind, record, job)
        self._described = found
        return list(found.values())

    def _choose_for_file(self, job: str, suffix: str, content: bytes) -> Served:
        """A file that no served kind recognises is hardly an image, as images have well-known suffixes and headers."""
        served = self._served()
        kinds = [entry.kind for entry in served if entry.info.reads != TEXTS]
        names = list(dict.fromkeys([IMAGES, RECORDINGS, *(kind.name for kind in kinds)]))
        likely = [kind.name for kind in kinds if (suffix.lower() or kind.suffix_of(content)) in kind.suffixes]
        return _choose(served, job, names, likely or names[1:])


def _described(record: Record, kind: InputKind) -> ModelInfo:
    return ModelInfo(
        job=record.job,
        version=record.version,
        model_sha256=record.model_sha256,
        reads=kind.name,
        classes=record.classes,
        standing=record.standing,
        ended=record.ended,
        suffixes=() if kind.name == TEXTS else tuple(kind.suffixes),
        encoding=record.spec.files.encoding,
        label_rules=LabelRules.of(record.spec),
        learner=record.spec.learner.name,
        roles_json="" if record.spec.roles == USUAL_ROLES else record.spec.roles.model_dump_json(exclude_none=True),
        **rows_to_follow(record.spec),
    )


def _classify(served: Served, files: Sequence[str]) -> list[Classification]:
    with served.job.in_use() as (learner, model):
        return Predictor(served.info.job, learner, model, served.info.reads, together=len(files) > 1).classify(files)


def _extract(served: Served, texts: Sequence[str]) -> list[Extraction]:
    with served.job.in_use() as (learner, model):
        roles, vocabulary = served.record.spec.roles, served.job.vocabulary()
        return Predictor(served.info.job, learner, model, together=True, roles=roles, vocabulary=vocabulary).extract(
            texts
        )


def _choose(served: Sequence[Served], job: str, kinds: Sequence[str], likely: Collection[str] = ()) -> Served:
    chosen = requests.choose([entry.info for entry in served], job, kinds, likely)
    return next(entry for entry in served if entry.info is chosen)


@contextmanager
def _speaking_of(name: str, copy: Path) -> Iterator[Callable[[Any], Any]]:
    """Within this, errors name the caller's file instead of our copy. Yields a function that does so for a result."""

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(renamed, value))
        if value == str(copy):
            return name
        if isinstance(value, str) and copy.name in value:
            for spelling in sorted(map(str, {copy, copy.absolute(), copy.resolve()}), key=len, reverse=True):
                value = value.replace(spelling, copy.name)
            return value.replace(copy.name, name)
        return value

    try:
        yield renamed
    except ProtofedError as error:
        raise type(error)(renamed(str(error))) from None
    except Exception as error:
        log.exception("cannot classify %s", name)
        raise ProtofedError(f"the edge failed on {name}: {renamed(cause_of(error))}; see its log") from None


class _Scratch:
    """A private folder. Learners read files, so a request's bytes are a file here for as long as it lasts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for left in self.folder.glob("*"):  # by a killed edge. The folder stays, as a full disk would not make another
            with suppress(OSError):
                left.unlink()

    @contextmanager
    def file(self, content: bytes, suffix: str) -> Iterator[Path]:
        path = self._write(f"protofed-{uuid.uuid4().hex}{suffix}", content)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _write(self, name: str, content: bytes) -> Path:
        """Falls back on other places, as the plant still needs its answer when the state folder's disk is full."""
        causes = []
        for place in (lambda: storage.make_folder(self.folder), lambda: "/dev/shm", tempfile.gettempdir):
            try:
                return _create(Path(place(), name), content)
            except OSError as error:
                causes.append(error.strerror)
        raise Busy(f"the edge has nowhere to put the input ({causes[0]}): see to the disk of its state folder")


def _create(path: Path, content: bytes) -> Path:
    try:
        path.touch(0o600, exist_ok=False)
        path.write_bytes(content)
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise
    return path
