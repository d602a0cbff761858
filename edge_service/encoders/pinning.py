"""Builds an encoder alike on every machine, and as it was when a stored model was made.

`build_learner` chooses a `Pin`, and the built-in encoders read it while they are built. So a learner passes nothing on.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class ModelFiles:
    """One copy of a pretrained model on this machine."""

    name: str
    folder: Path
    commit: str
    """The hub commit that the files are from. Empty if that is not known."""


@dataclass(frozen=True)
class Pin:
    files: ModelFiles | None = None
    first_format: bool = False
    """Build the encoder of a model that was stored with the first format of fingerprint.

    That format covers no settings, and in it a random network's weights were rounded as the CPU happened to do it.
    """


_PIN: ContextVar[Pin | None] = ContextVar("pin", default=None)


@contextmanager
def pinned(pin: Pin) -> Iterator[None]:
    token = _PIN.set(pin)
    try:
        yield
    finally:
        _PIN.reset(token)


def current_pin() -> Pin:
    return _PIN.get() or Pin()


def alike_on_any_cpu(build: Callable[[], nn.Module]) -> nn.Module:
    """A new network of convolutions and linear layers, with torch's usual random weights to the same bit on any CPU.

    torch draws the same numbers everywhere, but scales them with one rounding on a CPU that has fused multiply-add,
    and with two on others. A network that is frozen as it was drawn would have two fingerprints.
    """
    before = torch.get_rng_state()
    network = build()
    torch.set_rng_state(before)
    for layer in network.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
            for tensor in layer.parameters():
                tensor.detach().copy_(_uniform(tensor.shape, 1 / math.sqrt(layer.weight[0].numel())))
    return network


def _uniform(shape: torch.Size, bound: float) -> Tensor:
    draws, limit = torch.rand(shape), torch.tensor(bound, dtype=torch.float32)
    if current_pin().first_format:
        return draws * (2 * limit) - limit  # rounded twice. What was rounded once has kept its fingerprint
    return (2 * draws - 1) * limit  # only the product rounds
