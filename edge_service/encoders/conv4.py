"""The network of FCIL-COFPO: four convolution blocks, generalised-mean pooling, and unit length."""

from collections.abc import Collection
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_service.encoders.pinning import alike_on_any_cpu
from edge_service.hardware import Host
from edge_service.inputs.base import Source
from edge_service.inputs.images import load_pixels
from protofed.job.encoders import Conv4Settings
from protofed.model.tensors import Array

_SHIFT = 1 / 8
_MOMENTUM = 0.1
_FEW_CHANNELS = 3  # so that a patch has fewer values than the block has outputs


def generalised_mean(maps: Tensor, power: float) -> Tensor:
    """GeM: between average pooling (power 1) and max pooling. It makes the width independent of the image size."""
    return maps.clamp(min=1e-6).pow(power).mean(dim=(2, 3)).pow(1 / power)


class Block(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, width, kernel_size=3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width, momentum=_MOMENTUM)

    def forward(self, maps: Tensor) -> Tensor:
        """Convolution, batch norm, ReLU and pooling, rearranged to pass over the large maps less often.

        Pooling comes before the ReLU. Batch norm is folded into the convolution where its statistics are cheap to get:
        in evaluation, and in training the first and largest block on a CPU.
        """
        norm = self.norm
        if not self.training:
            mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        elif maps.is_cpu and self.conv.in_channels <= _FEW_CHANNELS and not torch.is_autocast_enabled("cpu"):
            mean, variance = self._batch_statistics(maps)
        else:
            return functional.max_pool2d(norm(self.conv(maps)), 2).relu()
        scale = norm.weight * (variance + norm.eps).rsqrt()
        scaled = functional.conv2d(maps, self.conv.weight * scale[:, None, None, None], padding=1)
        return (functional.max_pool2d(scaled, 2) + (norm.bias - mean * scale)[:, None, None]).relu()

    def _batch_statistics(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """A convolution is linear, so its outputs' mean and variance follow from those of the input's patches."""
        filters = self.conv.weight.flatten(1)
        padded = functional.pad(maps.contiguous(), [1] * 4)
        patches = padded.unfold(2, 3, 1).unfold(3, 3, 1).permute(1, 4, 5, 0, 2, 3).reshape(filters.shape[1], -1)
        centre, count = patches.mean(dim=1), patches.shape[1]
        patches -= centre[:, None]
        mean, variance = filters @ centre, (filters @ (patches @ patches.T / count) * filters).sum(dim=1).clamp(min=0)
        with torch.no_grad():
            running = dict(self.norm.named_buffers())
            running["running_mean"].lerp_(mean, _MOMENTUM)
            running["running_var"].lerp_(variance * count / (count - 1), _MOMENTUM)
            running["num_batches_tracked"] += 1
        return mean, variance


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
        settings = self._settings
        return load_pixels(source, settings.image_size, settings.channels, pixel_range=settings.pixel_range)

    def build(self) -> nn.Module:
        return alike_on_any_cpu(lambda: Network(self._settings, self._mixed_precision))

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
