"""A job is data: it names no code and no path on an edge."""

import json
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from shared import limits
from shared.errors import BadInput, suggestion
from shared.job.encoders import EncoderChoice, WindowSettings
from shared.job.learners import RECIPE_KEYS, EntitySettings, LearnerChoice
from shared.job.operation import ClassRules, Promotion, Unknown
from shared.job.resilience import Bounds, Quorum, Retention
from shared.job.scenarios import ImageSource, InboxScenario, Scenario, TextScenario, TextSource
from shared.job.settings import Component, Name, Settings
from shared.names import folded

_CLOUD_KEYS = {"quorum", "bounds", "retention"}


class AggregatorChoice(Component):
    default = "margin"
    built_in: ClassVar = dict.fromkeys(("margin", "mean", "median", "samples", "totals"), Settings)


def _usual_aggregator(job: dict[str, Any]) -> AggregatorChoice:
    learner = job["learner"].name if "learner" in job else ""
    return AggregatorChoice.model_validate({"entities": "samples", "statistics": "totals"}.get(learner, "margin"))


class Scoring(Settings):
    every: PositiveInt = 1
    last: PositiveInt = 1


class Uploads(Settings):
    bits: Literal[8, 16, 32] = 32

    @property
    def compressed(self) -> bool:
        return self.bits < 32


class JobSpec(Settings):
    name: Name
    seed: NonNegativeInt = 0
    rounds: int = Field(ge=1, le=limits.ROUNDS)
    data: Name | None = None
    start_from: Name | None = None
    scenario: Scenario
    learner: LearnerChoice = LearnerChoice.model_validate({})
    aggregator: AggregatorChoice = Field(default_factory=_usual_aggregator)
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

    @model_serializer(mode="wrap")
    def _without_unused_later_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that models and edges' records stay readable by the releases that lack these keys."""
        unused = {key for key in (*_CLOUD_KEYS, "uploads") if getattr(self, key) == JobSpec.model_fields[key].default}
        job = {key: value for key, value in dump(self).items() if key not in unused}
        if self._follows_the_paper and "learner" in job:
            job["learner"] = {key: value for key, value in job["learner"].items() if key not in RECIPE_KEYS}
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
        if built_in and (learner == "statistics") != (aggregator == "totals"):
            usual = _usual_aggregator({"learner": self.learner}).name
            raise ValueError(
                f"the {learner} learner and the {aggregator} aggregator do not fit: leave out aggregator or use {usual}"
            )
        if learner == "statistics" and self.uploads.compressed:
            raise ValueError("the statistics learner's totals must be exact: leave out uploads")
        if learner == "entities" and self.classes != ClassRules():
            raise ValueError("classes is for images and recordings: an entities job lists its types in learner.types")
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
        if scenario.source in ("digits", "cifar10") and self.windows:
            raise ValueError(f"{scenario.source} holds images: use the encoder conv4 or pretrained")
        if learner in LearnerChoice.built_in and (learner == "entities") != scenario.holds_texts:
            sources = ", ".join(get_args(ImageSource if scenario.holds_texts else TextSource))
            raise ValueError(f"the {learner} learner cannot read scenario.source {scenario.source}, only {sources}")
        if learner == "entities" and isinstance(scenario, TextScenario):
            types = EntitySettings.check(self.learner.settings).types
            for name in (name for site in scenario.site_types for name in site):
                if folded(name) not in map(folded, types):
                    raise ValueError(
                        f"scenario.site_types: {name!r} is not in learner.types; {suggestion(name, types)}"
                    )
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
    def min_samples(self) -> int:
        """Fewer new samples of a class than this stay at the edge."""
        given = self.learner.settings.get("min_samples")
        return given if isinstance(given, int) else 1

    @property
    def _follows_the_paper(self) -> bool:
        return self.learner.name == "prototypes" and self.learner.settings["recipe"] == "paper"

    def without_uploads(self) -> Self:
        """For describing its model, which is an ordinary one to the releases that lack the key."""
        return self.model_copy(update={"uploads": Uploads()})

    def scores_round(self, number: int) -> bool:
        return number % self.scoring.every == 0 or number > self.rounds - self.scoring.last

    def json_for_peers(self, *, for_cloud: bool = False) -> str:
        """Leaves out the later keys that the reader has no use for, so that the first release can still read it."""
        job = self.model_dump(mode="json", exclude=None if for_cloud else _CLOUD_KEYS)
        for key in ("classes", "unknown", "promotion"):
            if getattr(self, key) == JobSpec.model_fields[key].default:
                del job[key]
        if not job["scenario"].get("threshold_fraction"):
            job["scenario"].pop("threshold_fraction", None)
        return json.dumps(job, ensure_ascii=False, separators=(",", ":"))

    @classmethod
    def given_again(cls, given: Any, begun: "JobSpec | None") -> Self:
        """A job that names no recipe keeps the one that it was `begun` with, whatever the default is now."""
        spec = cls.check(given)
        if not (begun and begun.name == spec.name and begun._follows_the_paper and spec.learner.name == "prototypes"):
            return spec
        settings = given["learner"] if isinstance(given.get("learner"), dict) else {}
        return cls.check({**given, "learner": {"recipe": "paper", **settings}})

    @classmethod
    def from_json(cls, text: str, begun: "JobSpec | None" = None) -> Self:
        if len(text) > limits.JOB_BYTES:
            raise BadInput(f"the job is larger than {limits.JOB_BYTES // 1024} KiB")
        try:
            return cls.given_again(json.loads(text), begun)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the job is not valid JSON: {error}") from None
