"""A pretrained image model, such as DINOv2 or a ResNet. It is frozen, so an image passes through it only once."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_service.data.images.pixels import load_pixels
from edge_service.data.samples import Source
from edge_service.encoders import pretrained
from edge_service.hardware import Host
from shared.errors import BadInput
from shared.job.encoders import PretrainedSettings
from shared.model.tensors import Array


class Adapter(nn.Module):
    """All that trains: a linear change of the features, which starts as none."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Parameter(torch.zeros(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features + features @ self.change)


class Vision:
    Settings = PretrainedSettings

    def __init__(self, settings: PretrainedSettings, host: Host) -> None:
        self._size, self._resampling, self._device = settings.image_size, settings.resampling, host.device
        folder = pretrained.locate(settings.model, host.models)
        with pretrained.loading(settings.model, folder):
            self._model = pretrained.load(folder).eval().to(host.device)
        if self._model.main_input_name != "pixel_values":
            raise BadInput(f"the model {settings.model} is not an image encoder, such as facebook/dinov2-small")
        # A ViT insists on its own image size unless told otherwise, and a checkpoint may leave its pooler at random.
        self._options = {"interpolate_pos_encoding": True} if self._model.config.model_type == "vit" else {}
        if self._options:
            self._model.pooler = None
        with pretrained.loading(settings.model, folder):
            self._mean, self._deviation = _pixel_scale(folder)
            self._width = len(self.prepare(np.zeros((self._size, self._size), np.uint8)))
        digest = hashlib.sha256(self._mean.tobytes() + self._deviation.tobytes())
        for file in sorted(folder.glob("model*.safetensors")):  # transformers renames tensors between its releases
            with file.open("rb") as weights:
                digest.update(hashlib.file_digest(weights, "sha256").digest())
        self.frozen_sha256 = digest.hexdigest()

    @torch.no_grad()
    def prepare(self, source: Source) -> Array:
        """The model's features, of unit length. So an edge's memory holds no pictures."""
        pixels = (load_pixels(source, self._size, 3, self._resampling) / np.float32(255) - self._mean) / self._deviation
        output = self._model(pixel_values=torch.from_numpy(pixels[None]).to(self._device), **self._options)
        pooled = getattr(output, "pooler_output", None)
        features = output.last_hidden_state[0, 0] if pooled is None else pooled.flatten()
        return functional.normalize(features, dim=0).cpu().numpy()

    def build(self) -> nn.Module:
        return Adapter(self._width)


def _pixel_scale(folder: Path) -> tuple[Array, Array]:
    """The mean and standard deviation of each colour, as the model was trained."""
    given = json.loads((folder / "preprocessor_config.json").read_bytes())
    mean, deviation = (np.array(given[key], np.float32).reshape(-1, 1, 1) for key in ("image_mean", "image_std"))
    return mean, deviation
