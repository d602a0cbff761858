"""The settings of the built-in learners. docs/job-file.md explains each."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from protofed.job.encoders import EncoderChoice, PretrainedSettings
from protofed.job.settings import AnyCase, Component, LinkTypes, Settings, TypeNames, as_word, rule
from protofed.names import check_model_name

_PAPER_DEFAULTS = {"episodes": 35, "scale": 16.0, "learning_rate": 0.001, "halve_rate_after": (50, 90)}
_PATCH_ENCODER = {"name": "pretrained", "image_size": 336, "resampling": "bicubic"}
_WHOLE_IMAGE_ENCODERS = {"statistics": "pretrained", "prototypes": "conv4"}  # the default of each such learner
_RESIDUAL_COLUMNS = 100  # a window's covariance grows with their square


class PrototypeSettings(Settings):
    recipe: Annotated[Literal["anchored", "paper"], AnyCase] = "anchored"
    augment: tuple[Annotated[Literal["shift", "mirror"], AnyCase], ...] = ("shift",)
    encoder: EncoderChoice = EncoderChoice.model_validate({})
    replay: bool = True
    memory_per_class: PositiveInt = 10
    min_samples: PositiveInt = 5
    episodes: PositiveInt = 12
    episode_size: int = Field(128, ge=4)
    classes_per_episode: Annotated[int, Field(ge=2)] | None = None
    scale: float = Field(16.0, gt=0)
    learning_rate: float = Field(0.003, gt=0)
    halve_rate_after: tuple[PositiveInt, ...] = ()
    proximal: float = Field(0.0, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _recipe_brings_its_defaults(cls, given: object) -> object:
        if isinstance(given, Mapping) and as_word(given.get("recipe")) == "paper":
            return {**_PAPER_DEFAULTS, **given, "augment": ()}
        return given

    @model_validator(mode="after")
    def _memory_can_make_a_prototype(self) -> Self:
        if self.memory_per_class < self.min_samples:
            raise ValueError(
                f"memory_per_class ({self.memory_per_class}) is below min_samples ({self.min_samples}), "
                "so no class would ever get a prototype"
            )
        if self.encoder.name in ("window-statistics", "spectrum"):
            raise ValueError(f"{self.encoder.name} has nothing to train: use conv1d, or the statistics learner")
        return self


class StatisticsSettings(Settings):
    encoder: EncoderChoice = EncoderChoice.model_validate("pretrained")
    min_samples: PositiveInt = 5
    memory_per_class: int = Field(50, ge=2)
    shrinkage: Annotated[float, Field(gt=0, le=1)] | None = None
    relative: bool | None = Field(None, exclude_if=lambda given: given is None)
    """Whether recordings are learnt as departures from normal. `JobSpec` fills it in, by `classes.normal`."""
    healthy_start: PositiveInt | None = Field(None, exclude_if=lambda given: given is None)
    """So many rows at the start of each file are healthy, and are its baseline."""

    @model_validator(mode="after")
    def _baseline_is_of_recordings(self) -> Self:
        windows = self.encoder.windows
        if not windows and (self.relative or self.healthy_start):
            raise ValueError("relative and healthy_start are for recordings: for images, see the inspection learner")
        if windows and self.healthy_start and self.healthy_start < windows.window:
            raise ValueError(f"healthy_start ({self.healthy_start} rows) is shorter than a window ({windows.window})")
        return self

    @property
    def residual_measures(self) -> tuple[str, ...]:
        """What is described of each column's residual given the others.

        A file's start is too short for the residual's level: columns that drift would seem to explain each other.
        """
        windows, is_statistics = self.encoder.windows, self.encoder.name == "window-statistics"
        if not (self.relative and is_statistics and windows and 1 < len(windows.columns) <= _RESIDUAL_COLUMNS):
            return ()
        return ("residual spread",) if self.healthy_start else ("residual spread", "residual mean", "residual drift")

    @property
    def feature_names(self) -> tuple[tuple[str, str], ...]:
        """As `WindowSettings.feature_names`, for the classes' means: the encoder's features, and then the residuals."""
        if not (windows := self.encoder.windows):
            return ()
        residuals = ((column, measure) for measure in self.residual_measures for column in windows.columns)
        return (*windows.feature_names, *residuals)

    @property
    def shrinks_to_diagonal(self) -> bool:
        """Whether each feature keeps its own variance. Sensors' features each have a unit, unlike an embedding's."""
        return self.encoder.windows is not None

    @property
    def shrinkage_strength(self) -> float:
        if self.relative and self.encoder.name == "window-statistics":  # each machine departs a little differently
            return self.shrinkage or 0.1
        return self.shrinkage or (0.001 if self.shrinks_to_diagonal else 0.3)


class InspectionSettings(Settings):
    encoder: EncoderChoice = EncoderChoice.model_validate(_PATCH_ENCODER)
    layers: Annotated[tuple[PositiveInt, ...], Field(max_length=8)] = ()
    least_scale: float = Field(1.0, ge=0, le=4)
    mixed_precision: bool = True
    min_samples: PositiveInt = 5
    memory_per_class: int = Field(50, ge=5)
    shrinkage: float = Field(0.1, gt=0, le=1)

    @field_validator("encoder", mode="before")
    @classmethod
    def _encoder_is_pretrained(cls, given: object) -> object:
        given = {"name": given} if isinstance(given, str) else given
        if isinstance(given, Mapping) and as_word(given.get("name", "pretrained")) != "pretrained":
            raise ValueError(f"inspection needs the encoder pretrained, not {str(given['name'])[:60]}")
        if isinstance(given, Mapping) and as_word(given.get("image_size")) == "own":
            raise ValueError("inspection needs a number as image_size: the side of a square with as many patches")
        return {**_PATCH_ENCODER, **given} if isinstance(given, Mapping) else given

    @property
    def images(self) -> PretrainedSettings:
        return PretrainedSettings.check(self.encoder.settings)

    @property
    def side(self) -> int:
        """A small frame is scaled to as many pixels as a square of this side has, and so is a large frame's tile."""
        return int(self.images.image_size)


def _layer_count(given: object) -> object:
    if str(given).lower() == "all":
        return "all"
    if not str(given).isdecimal():
        raise ValueError(f"should be a number of layers, or all, not {given!r}")
    return given


class EntitySettings(Settings):
    types: TypeNames
    links: LinkTypes = Field((), exclude_if=lambda links: not links)
    encoder: Annotated[str, rule(check_model_name)] = "google-bert/bert-base-chinese"
    trained_layers: Annotated[int | Literal["all"], BeforeValidator(_layer_count)] = 3
    method: Annotated[Literal["partial-labels", "fedavg", "fedamend"], AnyCase] = "partial-labels"
    proximal: Annotated[float, Field(ge=0)] | None = None
    lstm_width: int = Field(128, ge=1, le=2048)
    dropout: float = Field(0.1, ge=0, lt=1)
    epochs: PositiveInt = 1
    batch_size: PositiveInt = 8
    learning_rate: float = Field(0.0001, gt=0)
    head_learning_rate: float = Field(0.003, gt=0)
    halve_rate_after: tuple[PositiveInt, ...] = ()
    window: int = Field(256, ge=16)
    corpus_size: PositiveInt = 5000

    @model_validator(mode="after")
    def _method_has_these_settings(self) -> Self:
        if self.method == "fedavg" and self.proximal:
            raise ValueError("fedavg has no proximal term: with one, the method is fedamend")
        return self

    @property
    def proximal_strength(self) -> float:
        """The paper's λ."""
        if self.proximal is not None:
            return self.proximal
        return 0.001 if self.method == "fedamend" else 0.0


class LearnerChoice(Component):
    default = "prototypes"
    built_in: ClassVar = {
        "prototypes": PrototypeSettings,
        "statistics": StatisticsSettings,
        "inspection": InspectionSettings,
        "entities": EntitySettings,
    }

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: object) -> object:
        """A pretrained encoder of whole images is given them at its own size, unless the job names another."""
        given = {"name": given} if isinstance(given, str) else given
        if isinstance(given, Mapping) and (name := as_word(given.get("name", cls.default))) in _WHOLE_IMAGE_ENCODERS:
            encoder = given.get("encoder", _WHOLE_IMAGE_ENCODERS[name])
            encoder = {"name": encoder} if isinstance(encoder, str) else encoder
            if isinstance(encoder, Mapping) and as_word(encoder.get("name")) == "pretrained":
                given = {**given, "encoder": {"image_size": "own", **encoder}}
        return cls.with_defaults(given)

    @property
    def sends_totals(self) -> bool:
        """Whether it is a built-in learner whose updates are sums over all of a plant's samples."""
        return self.name in ("statistics", "inspection")
