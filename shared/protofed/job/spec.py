"""A job and the file that it is read from. A job is data: it names no code and no path on an edge."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from protofed import limits
from protofed.errors import BadInput, suggestion
from protofed.job.encoders import EncoderChoice, WindowSettings
from protofed.job.learners import EntitySettings, LearnerChoice
from protofed.job.policies import (
    FOLDERS_ONLY,
    NO_RULES,
    Bounds,
    ClassRules,
    FileRules,
    Promotion,
    Quorum,
    Retention,
    Unknown,
)
from protofed.job.roles import USUAL_ROLES, Role, Roles
from protofed.job.scenarios import ImageSource, InboxScenario, Scenario, TextScenario, TextSource
from protofed.job.settings import Component, Name, Settings, as_word
from protofed.job.yaml_file import apply_override, read_yaml
from protofed.names import folded

# A standing job runs for years with nobody watching, so it is guarded and bounded unless it says otherwise.
_STANDING_DEFAULTS: dict[str, dict[str, object]] = {"promotion": {"mode": "gated"}, "retention": {"versions": 20}}
_ADDING_AGGREGATORS = ("margin", "mean", "samples", "totals")
_SPLIT = ("whole_parts", "threshold_fraction")
_TASK_SIZES = {"scenario": ("stream", "classes_per_task", "samples_per_class", *_SPLIT)}
# What a job keeps, by its scenario's source, if a file that is given again leaves it out. The default may have changed
# since the job was submitted, and an edit of another key must not lift the gate or delete versions.
_KEPT_KEYS: Mapping[str, Mapping[str, tuple[str, ...]]] = {
    **{source: {"scenario": _SPLIT} for source in get_args(ImageSource)},
    "inbox": {"promotion": ("mode", "tolerance"), "retention": ("versions", "updates"), "scenario": ("reference",)},
    "sites": _TASK_SIZES,
    "own-folder": _TASK_SIZES,
}
_ENCODER_DEFAULTS = {"pixel_range": ("16-bit", "image"), "image_size": (112, "own")}  # as each was, and as it is


class AggregatorChoice(Component):
    default = "margin"
    built_in: ClassVar = dict.fromkeys(("margin", "mean", "median", "samples", "totals"), Settings)


def _usual_aggregator(job: dict[str, Any]) -> AggregatorChoice:
    learner = job.get("learner") or LearnerChoice.model_validate({})
    usual = "totals" if learner.sends_totals else "samples" if learner.name == "entities" else "margin"
    return AggregatorChoice.model_validate(usual)


def _inspection_tasks(scenario: Any) -> dict[str, object]:
    """An inbox keeps a waiting frame's patches, which are large. A data set is taught whole."""
    match as_word(scenario.get("source", "folder")) if isinstance(scenario, Mapping) else "":
        case "inbox":
            return {"samples_per_class": 200}
        case "folder" if as_word(scenario.get("stream", "recurring")) == "recurring":
            return {"classes_per_task": "all", "samples_per_class": "all"}
    return {}


def _may_have_test(scenario: Mapping[str, object]) -> bool:
    source = as_word(scenario.get("source", "folder"))
    return source in get_args(ImageSource) and source != "digits"


class Scoring(Settings):
    every: PositiveInt = 1
    last: PositiveInt = 1


class Uploads(Settings):
    bits: Literal[8, 16, 32] = 32

    @property
    def compressed(self) -> bool:
        return self.bits < 32


class JobSpec(Settings):
    """A job, with every default filled in. docs/job-file.md explains each key."""

    name: Name
    seed: NonNegativeInt = 0
    rounds: int = Field(ge=1, le=limits.ROUNDS)
    data: Name | None = None
    start_from: Name | None = None
    private: bool = Field(False, exclude_if=lambda private: not private)
    scenario: Scenario
    learner: LearnerChoice = LearnerChoice.model_validate({})
    aggregator: AggregatorChoice = Field(default_factory=_usual_aggregator)
    files: FileRules = Field(NO_RULES, exclude_if=lambda rules: rules == NO_RULES)
    roles: Roles = Field(USUAL_ROLES, exclude_if=lambda roles: roles == USUAL_ROLES)
    scoring: Scoring = Scoring()
    classes: ClassRules = ClassRules()
    unknown: Unknown = Unknown()
    promotion: Promotion = Promotion()
    quorum: Quorum = Quorum()
    bounds: Bounds = Bounds()
    retention: Retention = Retention()
    uploads: Uploads = Uploads()

    def __hash__(self) -> int:
        """Pydantic's would fail on the dictionaries of settings."""
        return hash(self.name)

    @model_validator(mode="before")
    @classmethod
    def _kind_of_job_brings_its_defaults(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        scenario = given.get("scenario")
        source = scenario.get("source") if isinstance(scenario, Mapping) else getattr(scenario, "source", "")
        learner = given.get("learner")
        name = as_word(learner.get("name", LearnerChoice.default) if isinstance(learner, Mapping) else learner)
        if (learner is None or name == "prototypes") and isinstance(scenario, Mapping) and _may_have_test(scenario):
            given = _filled_in(given, {"scenario": {"threshold_fraction": "auto"}})
        if name == "inspection":
            given = _filled_in(given, {"scenario": _inspection_tasks(scenario)}) if "scenario" in given else given
        return _filled_in(given, _STANDING_DEFAULTS) if as_word(source) == "inbox" else given

    @model_validator(mode="wrap")
    @classmethod
    def _normal_class_makes_recordings_relative(cls, given: object, check: ModelWrapValidatorHandler[Self]) -> Self:
        job = check(given)
        if job.learner.name != "statistics" or not job.windows:
            return job
        settings = {"relative": bool(job.classes.normal), **job.learner.settings}
        if not job.classes.normal and (settings["relative"] or "healthy_start" in settings):
            key = "relative" if settings["relative"] else "healthy_start"
            raise ValueError(f"a job with learner.{key} needs classes.normal, the class of healthy running")
        if "healthy_start" in settings and not settings["relative"]:
            raise ValueError("learner.healthy_start needs learner.relative, which a job that has begun cannot take on")
        learner = LearnerChoice.model_validate({"name": "statistics", **settings})
        # A site without healthy data teaches its faults only once a version has brought it the others'.
        may_borrow = settings["relative"] and not job.standing and "healthy_start" not in settings
        return job.model_copy(update={"learner": learner, "rounds": max(job.rounds, 2 if may_borrow else 1)})

    @model_serializer(mode="wrap")
    def _files_are_written_out(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A stored job on recordings that lacks `files.label_column` is taken for an old one."""
        match job := dump(self):
            case {"learner": {"encoder": {"columns": _, "window": _}}}:
                return {**job, "files": self.files.model_dump(mode="json")}
        return job

    @model_validator(mode="after")
    def _quorum_can_be_met(self) -> Self:
        if not isinstance(self.scenario, InboxScenario) and (self.quorum.edges or 0) > self.scenario.edges:
            raise ValueError(f"a quorum of {self.quorum.edges} cannot be met by {self.scenario.edges} shares")
        return self

    @model_validator(mode="after")
    def _parts_fit_the_learner(self) -> Self:
        learner, aggregator = self.learner.name, self.aggregator.name
        built_in = learner in LearnerChoice.built_in and aggregator in AggregatorChoice.built_in
        if built_in and self.learner.sends_totals != (aggregator == "totals"):
            usual = _usual_aggregator({"learner": self.learner}).name
            raise ValueError(
                f"the {learner} learner and the {aggregator} aggregator do not fit: leave out aggregator or use {usual}"
            )
        if self.learner.sends_totals and self.uploads.compressed:
            raise ValueError(f"the {learner} learner's totals must be exact: leave out uploads")
        if learner == "inspection" and not self.classes.normal:
            raise ValueError("inspection needs the class of good parts, such as classes: {normal: good}")
        if learner == "inspection" and not self.unknown.false_alarms:
            raise ValueError("inspection sets its threshold by unknown.false_alarms, which must be above 0")
        if learner == "entities" and getattr(self.scenario, "group", None):
            raise ValueError("scenario.group is for images and recordings: leave it out")
        if learner == "entities" and self.classes != ClassRules():
            raise ValueError("classes is for images and recordings: an entities job lists its types in learner.types")
        return self

    @model_validator(mode="after")
    def _roles_are_of_its_types(self) -> Self:
        if self.roles != USUAL_ROLES and self.learner.name in LearnerChoice.built_in:
            if self.learner.name != "entities":
                raise ValueError("roles is for jobs on texts: leave it out")
            types = EntitySettings.check(self.learner.settings).types
            for role in Role:
                for name in self.roles.named(role) or ():
                    if folded(name) not in map(folded, types):
                        raise ValueError(f"roles.{role}: {name!r} is not in learner.types; {suggestion(name, types)}")
        return self

    @model_validator(mode="after")
    def _private_job_only_adds(self) -> Self:
        if self.private and self.aggregator.name not in _ADDING_AGGREGATORS:
            raise ValueError(
                f"private cannot be combined with the aggregator {self.aggregator.name}, which must read the updates: "
                f"use one of {', '.join(_ADDING_AGGREGATORS)}"
            )
        if self.private and self.uploads.compressed:
            raise ValueError(
                "private cannot be combined with uploads.bits, which the cloud must unpack: leave that out"
            )
        return self

    @model_validator(mode="after")
    def _learner_fits_the_scenario(self) -> Self:
        learner, scenario = self.learner.name, self.scenario
        if isinstance(scenario, InboxScenario):
            if self.scoring != Scoring():
                raise ValueError("a standing job scores every round: leave out scoring")
            if scenario.samples_per_class < self.min_samples:
                raise ValueError("scenario.samples_per_class is below learner.min_samples, so no task would be taught")
            return self
        if scenario.source == "tennessee-eastman" and not self.windows:
            raise ValueError("tennessee-eastman holds recordings: use the encoder window-statistics or conv1d")
        if scenario.source == "tennessee-eastman" and self.learner.settings.get("healthy_start"):
            raise ValueError("the runs of tennessee-eastman do not start healthy: leave out learner.healthy_start")
        if scenario.source in ("digits", "cifar10") and self.windows:
            raise ValueError(f"{scenario.source} holds images: use the encoder conv4 or pretrained")
        if learner in LearnerChoice.built_in and (learner == "entities") != scenario.holds_texts:
            sources = ", ".join(get_args(ImageSource if scenario.holds_texts else TextSource))
            raise ValueError(f"the {learner} learner cannot read scenario.source {scenario.source}, only {sources}")
        if learner == "entities" and isinstance(scenario, TextScenario):
            settings = EntitySettings.check(self.learner.settings)
            for key, sites, known in (
                ("types", scenario.site_types, settings.types),
                ("links", scenario.site_links, settings.links),
            ):
                for name in (name for site in sites for name in site):
                    if folded(name) not in map(folded, known):
                        hint = suggestion(name, known) if known else "list it there"
                        raise ValueError(f"scenario.site_{key}: {name!r} is not in learner.{key}; {hint}")
        return self

    @property
    def data_set(self) -> str:
        """The name of the data set's folder below each edge's data folder."""
        return self.data or self.name

    @property
    def standing(self) -> bool:
        """It has no last round: new data starts `rounds` more."""
        return isinstance(self.scenario, InboxScenario)

    @property
    def requires_every_edge(self) -> bool:
        return not isinstance(self.scenario, InboxScenario) and self.quorum.edges in (None, self.scenario.edges)

    @property
    def reads_texts(self) -> bool:
        scenario = self.scenario
        return self.learner.name == "entities" if isinstance(scenario, InboxScenario) else scenario.holds_texts

    @property
    def encoder(self) -> EncoderChoice | None:
        """None for a learner that does not use the encoder seam."""
        given = self.learner.settings.get("encoder")
        return EncoderChoice.model_validate(given) if isinstance(given, dict) else None

    @property
    def windows(self) -> WindowSettings | None:
        """How recordings are cut, if the job reads such."""
        return self.encoder.windows if self.encoder else None

    @property
    def relative(self) -> bool:
        """Whether the `statistics` learner learns its recordings as departures from normal."""
        return self.learner.name == "statistics" and bool(self.learner.settings.get("relative"))

    @property
    def healthy_start(self) -> int:
        """How many rows at the start of each recording are its baseline. 0 in a job that does not say so."""
        rows = self.learner.settings.get("healthy_start")
        return rows if self.relative and isinstance(rows, int) else 0

    @property
    def min_samples(self) -> int:
        """Fewer new samples of a class than this stay at the edge."""
        given = self.learner.settings.get("min_samples")
        return given if isinstance(given, int) else 1

    def scores_round(self, number: int) -> bool:
        """Whether the edges score the version that this round makes."""
        return number % self.scoring.every == 0 or number > self.rounds - self.scoring.last

    def changes_to(self, other: "JobSpec") -> list[tuple[str, object, object]]:
        """Each key in which the other job differs, as its path with this job's value and the other's."""
        changes: list[tuple[str, object, object]] = []
        before, after = (
            job.model_dump(mode="json") | {key: getattr(job, key).model_dump(mode="json") for key in ("files", "roles")}
            for job in (self, other)
        )
        for key, old in before.items():
            if isinstance(old, dict):
                pairs = ((name, old.get(name), after[key].get(name)) for name in old | after[key])
                changes += [(f"{key}.{name}", was, now) for name, was, now in pairs if was != now]
            elif old != after[key]:
                changes.append((key, old, after[key]))
        return changes

    @classmethod
    def given_again(cls, given: Any, begun: "JobSpec | None") -> Self:
        """The job that a file means if `begun` is there under its name: a change of the defaults does not reach it."""
        spec = cls.check(given)
        if begun is None or (begun.name, begun.scenario.source) != (spec.name, spec.scenario.source):
            return spec
        kept = _KEPT_KEYS.get(spec.scenario.source, {})
        stored = begun.model_dump(mode="json")
        given = _filled_in(given, {part: {key: stored[part][key] for key in keys} for part, keys in kept.items()})
        if begun.files.folders_only:
            given = _filled_in(given, {"files": FOLDERS_ONLY})
        if begun.learner.name == spec.learner.name == "statistics" and begun.windows and spec.windows:
            given = _filled_in(given, {"learner": {"relative": begun.relative}})
        if begun.learner.name == spec.learner.name == "prototypes" and stored["learner"]["recipe"] == "paper":
            settings = given["learner"] if isinstance(given.get("learner"), dict) else {}
            given["learner"] = {"recipe": "paper", **settings}
        match given:
            case {"learner": {"encoder": {**named}}}:
                return cls.check(given).with_encoder_defaults_of(begun, _ENCODER_DEFAULTS.keys() - named.keys())
        return cls.check(given).with_encoder_defaults_of(begun, _ENCODER_DEFAULTS)

    def with_encoder_defaults_of(self, begun: "JobSpec", keys: Iterable[str]) -> Self:
        """This job, with the earlier default of each of these keys in place of today's, if `begun` has it."""
        job = self.model_dump(mode="json")
        match job["learner"], begun.learner.settings:
            case {"encoder": dict() as encoder}, {"encoder": dict() as earlier}:
                kept = {
                    key: earlier[key] for key in keys if (earlier.get(key), encoder.get(key)) == _ENCODER_DEFAULTS[key]
                }
                encoder.update(kept)
                return self.check(job) if kept else self
        return self

    @classmethod
    def from_stored(cls, stored: object) -> Self:
        """The job in a file that any release of protofed has written, such as an exported model's description."""
        return cls.check(migrate_job(stored))

    @classmethod
    def from_json(cls, text: str, begun: "JobSpec | None" = None) -> Self:
        """The job that has come over the wire. `begun` is as for `given_again`."""
        return cls.given_again(_loaded(text), begun)

    @classmethod
    def from_cloud(cls, text: str) -> Self:
        """The job as a cloud has stored it, which may be of an earlier release."""
        return cls.from_stored(_loaded(text))


def _loaded(text: str) -> object:
    if len(text) > limits.JOB_BYTES:
        raise BadInput(f"the job is larger than {limits.JOB_BYTES // 1024} KiB")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the job is not valid JSON: {error}") from None


def migrate_job(stored: object) -> object:
    """Bring a stored job's JSON up to date, so that it keeps its meaning.

    A stored job has its defaults written out. So one that names no recipe dates from when the paper's was the only
    one, and one without a pixel_range from when every image of over 8 bits was taken to have 16. Likewise, a
    scenario used to be split sample by sample with none for thresholds, and an inbox used to skip test/. Recordings
    took their classes from their folders alone, and were never relative to normal.
    """
    match stored:
        case {"learner": {"encoder": {"columns": _, "window": _}} as learner, **job}:
            if isinstance(files := job.get("files", {}), dict) and "label_column" not in files:
                job["files"] = FOLDERS_ONLY | files
            absolute = {"relative": False} if learner.get("name") == "statistics" else {}
            stored = {**job, "learner": {**absolute, **learner}}
    match stored:
        case {"scenario": {"source": "inbox"} as scenario, **job}:
            stored = {**job, "scenario": {"reference": False, **scenario}}
        case {"scenario": {"source": source} as scenario, **job} if source in get_args(ImageSource):
            stored = {**job, "scenario": {"whole_parts": False, "threshold_fraction": 0.0, **scenario}}
    match stored:
        case {"learner": {"name": "prototypes", **settings}, **job}:
            stored = {**job, "learner": {"name": "prototypes", "recipe": "paper", **settings}}
    match stored:
        case {"learner": {"encoder": {"name": "conv4" | "pretrained"} as encoder, **learner}, **job}:
            if learner.get("name") in (
                "prototypes",
                "statistics",
            ):  # a plug-in's settings are stored as they were given
                return {**job, "learner": {**learner, "encoder": {"pixel_range": "16-bit", **encoder}}}
    return stored


StoredJob = Annotated[JobSpec, BeforeValidator(migrate_job)]
"""`JobSpec.from_stored`, for a field of a stored record."""


def _filled_in(given: Mapping[str, Any], defaults: Mapping[str, Mapping[str, object]]) -> dict[str, Any]:
    """The job with these values wherever it has none. A part of the wrong kind is left for its own check."""
    job = dict(given)
    if isinstance(job.get("promotion"), str):
        job["promotion"] = {"mode": job["promotion"]}
    for part, values in defaults.items():
        if isinstance(own := job.get(part, {}), Mapping):
            job[part] = {**values, **own}
    return job


def read_job(path: Path, overrides: Iterable[str] = (), begun: JobSpec | None = None) -> JobSpec:
    """The job in a YAML file, changed by each `key.path=value` in turn."""
    job = read_yaml(path, "job file")
    if not isinstance(job, dict):
        raise BadInput(f"{path} is not a job file: it should hold keys such as name, seed and rounds")
    if "arms" in job:
        raise BadInput(f"{path} is an experiment, not a job: give it to `protofed compare`")
    for override in overrides:
        apply_override(override, job)
    try:
        return JobSpec.given_again(job, begun)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
