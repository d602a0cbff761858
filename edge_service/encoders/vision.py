"""A pretrained image model, such as DINOv2 or a ResNet. It is frozen, so an image passes through it only once."""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_service.encoders import pretrained
from edge_service.encoders.pinning import current_pin
from edge_service.hardware import Host
from edge_service.inputs.base import Source
from edge_service.inputs.images import load_pixels
from protofed.errors import BadInput
from protofed.job.encoders import PretrainedSettings
from protofed.model.tensors import Array

# These insist on their own image size unless they are told otherwise.
_INTERPOLATING = ("vit", "deit", "vit_msn", "clip_vision_model", "chinese_clip_vision_model", "siglip_vision_model")
# Their classifiers read the class token, so their checkpoints leave the pooler at random.
_UNTRAINED_POOLER = ("vit", "deit")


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
        self._pixel_range = settings.pixel_range
        name, first_format = settings.model, current_pin().first_format
        folder = pretrained.locate(name, "image", host.models)
        with pretrained.loading(name, folder):
            model, missing = pretrained.load(folder)
            if model.main_input_name != "pixel_values":
                raise BadInput(f"the model {name} is not an image encoder, such as facebook/dinov2-small")
            self._mean, self._deviation = _pixel_scale(folder)
        self._model, family = model.to(host.device), model.config.model_type
        self._options = {"interpolate_pos_encoding": True} if family in _INTERPOLATING else {}
        # A model in the first format has learnt through any pooler but ViT's, as the fixed seed left it.
        if family in (["vit"] if first_format else _UNTRAINED_POOLER):
            model.pooler = None
        # A pooler that only normalises, as BEiT's does, has nothing random.
        missing = {key for key in missing if not key.startswith("pooler." if first_format else "pooler.layernorm.")}
        own_size = getattr(model.config, "image_size", self._size)
        advice = "" if own_size == self._size else f"; try learner.encoder.image_size={own_size}, which it was made for"
        with pretrained.loading(name, folder, advice):
            ramp = np.linspace(0, 255, self._size**2).reshape(self._size, -1).astype(np.uint8)
            pretrained.check_output(name, model, missing, lambda: self._features(ramp))
            features = self._features(ramp)
        if features.dim() != 1:
            raise BadInput(f"the model {name} gives a map, and not one vector for an image: choose another")
        self._width = len(features)
        scale = [np.broadcast_to(part.ravel(), 3).tolist() for part in (self._mean, self._deviation)]
        self.frozen_sha256 = self._files_sha256(folder) if first_format else pretrained.fingerprint(name, folder, scale)

    def prepare(self, source: Source) -> Array:
        """The model's features, of unit length. So an edge's memory holds no pictures."""
        return self._features(source).cpu().numpy()

    def build(self) -> nn.Module:
        return Adapter(self._width)

    @torch.no_grad()
    def _features(self, source: Source) -> Tensor:
        levels = load_pixels(source, self._size, 3, self._resampling, pixel_range=self._pixel_range)
        pixels = (levels / np.float32(255) - self._mean) / self._deviation
        output = self._model(pixel_values=torch.from_numpy(pixels[None]).to(self._device), **self._options)
        pooled = getattr(output, "pooler_output", None)
        features = output.last_hidden_state[0, 0] if pooled is None else pooled.flatten()
        return functional.normalize(features, dim=0)

    def _files_sha256(self, folder: Path) -> str:
        """The fingerprint of a model that was stored in the first format: see `Pin.first_format`."""
        digest = hashlib.sha256(self._mean.tobytes() + self._deviation.tobytes())
        for file in sorted(folder.glob("model*.safetensors")):
            with file.open("rb") as weights:
                digest.update(hashlib.file_digest(weights, "sha256").digest())
        return digest.hexdigest()


def _pixel_scale(folder: Path) -> tuple[Array, Array]:
    """The mean and standard deviation of each colour, as the model was trained."""
    given = json.loads((folder / "preprocessor_config.json").read_bytes())
    mean, deviation = (np.array(given[key], np.float32).reshape(-1, 1, 1) for key in ("image_mean", "image_std"))
    return mean, deviation
