"""The network of FCIL-COFPO: four convolution blocks, generalised-mean pooling, and unit length."""

from collections.abc import Collection
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_service.data.images.pixels import load_pixels
from edge_service.data.samples import Source
from edge_service.hardware import Host
from shared.job.encoders import Conv4Settings
from shared.model.tensors import Array

_SHIFT = 1 / 8


def generalised_mean(maps: Tensor, power: float) -> Tensor:
    """GeM: between average pooling (power 1) and max pooling. It makes the width independent of the image size."""
    return maps.clamp(min=1e-6).pow(power).mean(dim=(2, 3)).pow(1 / power)


class Block(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, width, kernel_size=3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, maps: Tensor) -> Tensor:
        # ReLU and max pooling commute, and pooling first leaves a quarter of the values.
        return functional.max_pool2d(self.norm(self.conv(maps)), 2).relu()


class Network(nn.Module):
    def __init__(self, settings: Conv4Settings, mixed_precision: bool = False) -> None:
        super().__init__()
        inputs = (settings.channels, settings.width, settings.width, settings.width)
        self.blocks = nn.Sequential(*(Block(channels, settings.width) for channels in inputs))
        self.power = settings.gem_power
        self._mixed_precision = mixed_precision
        self.to(memory_format=torch.channels_last)  # the faster layout on a CPU too

    def forward(self, pixels: Tensor) -> Tensor:
        mixed = self.training and self._mixed_precision
        with torch.autocast(pixels.device.type, torch.bfloat16) if mixed else nullcontext():
            maps = self.blocks(pixels / 127.5 - 1)
        return functional.normalize(generalised_mean(maps.float(), self.power))


class Conv4:
    Settings = Conv4Settings

    def __init__(self, settings: Conv4Settings, host: Host) -> None:
        self._settings = settings
        self._mixed_precision = settings.mixed_precision and host.has_bfloat16

    def prepare(self, source: Source) -> Array:
        return load_pixels(source, self._settings.image_size, self._settings.channels)

    def build(self) -> nn.Module:
        return Network(self._settings, self._mixed_precision)

    def augment(self, pixels: Tensor, changes: Collection[str]) -> Tensor:
        """A `shift` moves an image by up to an eighth of its side, and draws out its border to fill the gap."""
        count, _, height, width = pixels.shape
        device, most = pixels.device, round(min(height, width) * _SHIFT) if "shift" in changes else 0
        down, right = torch.randint(-most, most + 1, (2, count, 1), device=device)
        rows = (torch.arange(height, device=device) + down).clamp(0, height - 1)
        columns = (torch.arange(width, device=device) + right).clamp(0, width - 1)
        if "mirror" in changes:
            columns = torch.where(torch.rand(count, 1, device=device) < 0.5, width - 1 - columns, columns)
        images = torch.arange(count, device=device)[:, None, None]
        return pixels[images, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
