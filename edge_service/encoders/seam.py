"""The encoder seam. Register a class of the shape `Encoder` under the entry point group `protofed.encoders`.

All that an encoder, or a new kind of input for it, has to import is here.
"""

from collections.abc import Collection
from typing import Any, ClassVar, Protocol, runtime_checkable

from torch import Tensor, nn

from edge_service.hardware import Host
from edge_service.inputs.base import Sample, Source
from edge_service.inputs.images import Images
from edge_service.inputs.kinds import InputKind
from edge_service.inputs.recordings import Recordings
from protofed.job import settings
from protofed.model.tensors import Array

__all__ = ["Array", "Augmenting", "Encoder", "Host", "Images", "InputKind", "Recordings", "Sample", "Source"]


class Encoder(Protocol):
    """Turns one input into an embedding, in two steps: `prepare`, and then the network from `build`.

    It is given images, or windows of recordings if its settings extend `WindowSettings` and the job has `columns` and
    `window`. For other files, set the class attribute `input_kind` to a subclass of `InputKind`.

    If `prepare` itself uses pretrained weights, identify them and their settings in a string `frozen_sha256`.
    """

    Settings: ClassVar[type[settings.Settings]]

    def __init__(self, settings: Any, host: Host) -> None: ...

    def prepare(self, source: Source) -> Array:
        """One input, in a fixed shape and as compact as may be: the memory stores this. Raises BadInput."""

    def build(self) -> nn.Module:
        """A new network from a batch of prepared inputs to one embedding each. torch has been seeded."""


@runtime_checkable
class Augmenting(Protocol):
    """An encoder that knows how its inputs may vary and stay in their class."""

    def augment(self, inputs: Tensor, changes: Collection[str], /) -> Tensor:
        """A training batch of prepared inputs, varied with torch's random numbers as `learner.augment` allows."""
