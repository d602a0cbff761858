"""The device that an edge computes on, and its fair part of the host's cores."""

import os
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import joblib
import torch

from shared import disk
from shared.errors import BadInput


@dataclass(frozen=True)
class Host:
    """What a learner or an encoder may know of the machine."""

    device: torch.device
    models: Path | None = None
    """The folder of pretrained models."""

    @property
    def description(self) -> str:
        return f"cuda ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else "cpu"

    @property
    def has_bfloat16(self) -> bool:
        """In hardware. Emulated, it is slower than float32."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device) >= (8, 0)
        return torch.cpu._is_avx512_bf16_supported()  # the public way needs a later torch than ours


def choose_device(wanted: str) -> torch.device:
    """`wanted` is auto, cpu, cuda or cuda:N."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    choices = {"auto": gpus[0] if gpus else "cpu", "cpu": "cpu", **{gpu: gpu for gpu in gpus}}
    if gpus:
        choices["cuda"] = gpus[0]
    if wanted.lower() not in choices:
        raise BadInput(f"this machine has no device {wanted!r}: choose from {', '.join(choices)}")
    return torch.device(choices[wanted.lower()])


class Neighbours:
    """Counts the edges on this host by the files that they keep locked, because torch would give each every core."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = disk.make_folder(folder or Path(tempfile.gettempdir(), f"protofed-edges-{os.getuid()}"))
        # Locked before it gets its counted name, or a neighbour could take it for a dead edge's.
        draft = self._folder / uuid.uuid4().hex
        self._lock = disk.try_lock(draft)
        draft.rename(draft.with_suffix(".edge"))

    def fair_threads(self) -> int:
        edges = 0
        for path in self._folder.glob("*.edge"):
            if abandoned := disk.try_lock(path):
                path.unlink(missing_ok=True)
                abandoned.close()
            else:
                edges += 1
        return max(int(joblib.cpu_count()) // max(edges, 1), 1)  # joblib heeds affinity and a container's CPU quota
