"""The settings of the built-in encoders. docs/job-file.md explains each."""

from contextlib import suppress
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt, ValidationError, ValidatorFunctionWrapHandler, field_validator

from protofed import limits
from protofed.job.settings import AnyCase, ClassName, Component, Settings, distinct, rule
from protofed.names import check_model_name

PixelRange = Literal["image", "16-bit"] | tuple[float, float]
"""Which values of an image of over 8 bits become black and white: its own extremes, 0 and 65535, or these two."""


class ImageSettings(Settings):
    pixel_range: Annotated[PixelRange, AnyCase] = "image"

    @field_validator("pixel_range", mode="wrap")
    @classmethod
    def _is_a_word_or_rises(cls, given: object, check: ValidatorFunctionWrapHandler) -> object:
        with suppress(ValidationError):
            if isinstance(value := check(given), str) or value[0] < value[1]:
                return value
        raise ValueError("should be image, 16-bit, or a low and a high value such as [0, 4095]")


class Conv4Settings(ImageSettings):
    image_size: int = Field(32, ge=16, le=1024)
    channels: Literal[1, 3] = 3
    width: int = Field(64, ge=1, le=1024)
    gem_power: float = Field(3.0, ge=1, le=16)
    mixed_precision: bool = False


class PretrainedSettings(ImageSettings):
    model: Annotated[str, rule(check_model_name)] = "facebook/dinov2-small"
    image_size: int = Field(112, ge=16, le=1024)
    resampling: Annotated[Literal["bilinear", "bicubic"], AnyCase] = "bilinear"


class WindowSettings(Settings):
    """An encoder with these settings reads recordings, and is given one window at a time."""

    columns: Annotated[
        tuple[ClassName, ...], Field(min_length=1, max_length=limits.RECORDING_COLUMNS), distinct("column")
    ]
    window: int = Field(40, ge=4, le=limits.WINDOW_ROWS)
    stride: PositiveInt | None = None

    @property
    def step(self) -> int:
        """Rows from the start of one window to the start of the next."""
        return self.stride or self.window // 2


class Conv1dSettings(WindowSettings):
    width: int = Field(64, ge=1, le=1024)


class EncoderChoice(Component):
    default = "conv4"
    built_in: ClassVar = {
        "conv4": Conv4Settings,
        "pretrained": PretrainedSettings,
        "window-statistics": WindowSettings,
        "conv1d": Conv1dSettings,
    }

    @property
    def windows(self) -> WindowSettings | None:
        """How recordings are cut, or None for an encoder of images."""
        if not {"columns", "window"} <= self.settings.keys():
            return None
        return WindowSettings.check({k: v for k, v in self.settings.items() if k in WindowSettings.model_fields})
