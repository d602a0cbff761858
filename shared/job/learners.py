"""The settings of the built-in learners and encoders. docs/job-file.md explains each."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from shared.job.settings import Component, Settings


class Conv4Settings(Settings):
    image_size: int = Field(32, ge=16, le=1024)
    channels: Literal[1, 3] = 3
    width: int = Field(64, ge=1, le=1024)
    gem_power: float = Field(3.0, ge=1, le=16)


class EncoderChoice(Component):
    default = "conv4"
    built_in: ClassVar = {"conv4": Conv4Settings}


class PrototypeSettings(Settings):
    encoder: EncoderChoice = EncoderChoice.model_validate({})
    replay: bool = True
    memory_per_class: PositiveInt = 10
    min_samples: PositiveInt = 5
    episodes: PositiveInt = 35
    episode_size: int = Field(128, ge=4)
    classes_per_episode: Annotated[int, Field(ge=2)] | None = None
    scale: float = Field(16.0, gt=0)
    learning_rate: float = Field(0.001, gt=0)
    halve_rate_after: tuple[PositiveInt, ...] = (50, 90)
    proximal: float = Field(0.0, ge=0)

    @model_validator(mode="after")
    def _memory_can_make_a_prototype(self) -> Self:
        if self.memory_per_class < self.min_samples:
            raise ValueError(
                f"memory_per_class ({self.memory_per_class}) is below min_samples ({self.min_samples}), "
                "so no class would ever get a prototype"
            )
        return self


class LearnerChoice(Component):
    default = "prototypes"
    built_in: ClassVar = {"prototypes": PrototypeSettings}
