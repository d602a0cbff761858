"""The `conv1d` encoder: a small network over time, for the `prototypes` learner."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_service.data.samples import Source
from edge_service.encoders.pinning import alike_on_any_cpu
from edge_service.encoders.windows.inputs import as_window
from edge_service.hardware import Host
from shared.job.encoders import Conv1dSettings
from shared.model.tensors import Array

_MOMENTUM = 0.02


class Standardise(nn.Module):
    """Brings every channel to one scale, by running moments that travel with the weights.

    Batch norm starts from mean 0 and variance 1, and needs hundreds of steps to forget that beside a pressure in
    pascals. These moments start from nothing and are divided by their mass, so they are right after one step, and
    the cloud's weighted mean pools them properly even if an edge has not trained.
    """

    moments: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(3, channels, 1, dtype=torch.float64))

    def forward(self, windows: Tensor) -> Tensor:
        windows = windows.double()
        if self.training:
            seen = torch.stack([windows.pow(power).mean(dim=(0, 2)) for power in range(3)])
            self.moments.lerp_(seen[..., None], _MOMENTUM)
        _, mean, square = self.moments / self.moments[0].clamp(min=1e-300)
        spread = (square - mean**2).clamp(min=0).sqrt() + 1e-6 * mean.abs() + 1e-12
        # Linear near the mean, and logarithmic for a spike or a channel that never moved before.
        return torch.asinh((windows - mean) / spread).float()


class Network(nn.Module):
    def __init__(self, settings: Conv1dSettings) -> None:
        super().__init__()
        channels, width = len(settings.columns), settings.width
        self.standardise = Standardise(channels)
        self.blocks = nn.Sequential(
            nn.Conv1d(channels, width, kernel_size=5, padding=2, padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv1d(width, width, kernel_size=5, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv1d(width, width, kernel_size=5, stride=2, padding=2),
            nn.ReLU(),
        )
        self.head = nn.Linear(2 * width, width)

    def forward(self, windows: Tensor) -> Tensor:
        maps = self.blocks(self.standardise(windows))
        # The mean tells a lasting state, and the maximum a single knock.
        return functional.normalize(self.head(torch.cat([maps.mean(dim=2), maps.amax(dim=2)], dim=1)))


class Conv1d:
    Settings = Conv1dSettings

    def __init__(self, settings: Conv1dSettings, host: Host) -> None:
        self._settings = settings

    def prepare(self, source: Source) -> Array:
        return as_window(source, self._settings).astype(np.float32)

    def build(self) -> nn.Module:
        return alike_on_any_cpu(lambda: Network(self._settings))
