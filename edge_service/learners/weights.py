"""A network's weights: moving them between torch and plain arrays, and holding them near the received ones."""

import hashlib
import json
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from protofed.errors import BadInput
from protofed.model.tensors import Array


def to_array(tensor: Tensor) -> Array:
    """The tensor as an array of its own, even if it is tied, transposed, or a view of a larger buffer."""
    return tensor.detach().cpu().numpy().copy()


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


def _shared_tensors(network: nn.Module) -> dict[str, Tensor]:
    """What an update holds: the parameters that train, tied ones once, and buffers such as batch-norm statistics."""
    stored = network.state_dict()
    return {**trainable(network), **{name: buffer for name, buffer in network.named_buffers() if name in stored}}


def fingerprint(network: nn.Module, *more: str) -> str:
    """A hash of what no update holds: the frozen parameters, and `more`. Empty if there is no such thing."""
    frozen = {name: parameter for name, parameter in network.named_parameters() if not parameter.requires_grad}
    digest = hashlib.sha256(json.dumps([sorted(frozen), more]).encode())
    for name in sorted(frozen):
        digest.update(to_array(frozen[name]).data)
    return digest.hexdigest() if frozen or more else ""


def export_weights(network: nn.Module) -> dict[str, Array]:
    return {name: to_array(tensor) for name, tensor in _shared_tensors(network).items()}


def load_weights(network: nn.Module, arrays: Mapping[str, Array]) -> None:
    tensors = _shared_tensors(network)
    for name in sorted(tensors.keys() | arrays.keys()):
        if name not in tensors or name not in arrays or arrays[name].shape != tuple(tensors[name].shape):
            raise BadInput(f"the version does not fit the network that its job describes, at tensor {name!r}")
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(arrays[name]))


class Loaded:
    """Loads a version's tensors only when they change: an edge that serves is asked with the same ones all day."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._arrays: Mapping[str, Array] | None = None

    def load(self, arrays: Mapping[str, Array]) -> None:
        if arrays is not self._arrays:
            self.load_for_training(arrays)
            self._arrays = arrays

    def load_for_training(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = None
        load_weights(self._network, arrays)


def export_moments(optimiser: torch.optim.Optimizer) -> dict[str, Array]:
    state = optimiser.state_dict()["state"]
    return {f"optimiser/{index}/{key}": to_array(value) for index in state for key, value in state[index].items()}


def load_moments(optimiser: torch.optim.Optimizer, arrays: Mapping[str, Array]) -> None:
    """Restore the optimiser's state from what `export_moments` put into `arrays`, and ignore the rest."""
    state: dict[int, dict[str, Tensor]] = {}
    for name, array in arrays.items():
        if name.startswith("optimiser/"):
            _, index, key = name.split("/")
            state.setdefault(int(index), {})[key] = torch.tensor(array)
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})


class Proximal:
    """The term λ‖θ - W‖², which holds the trained weights θ near the received ones, W. FedProx's μ is 2λ."""

    def __init__(self, network: nn.Module, strength: float) -> None:
        """W is the network's weights as they are now."""
        self._strength = strength
        self._pairs = [(weight, weight.detach().clone()) for weight in trainable(network).values()] if strength else []

    @torch.no_grad()
    def add_gradient(self) -> None:
        """Add 2λ(θ - W) after the backward pass. Through autograd it would cost two more copies of the model."""
        for weight, received in self._pairs:
            pull = (weight - received).mul_(2 * self._strength)
            weight.grad = pull if weight.grad is None else weight.grad.add_(pull)
