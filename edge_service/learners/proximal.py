"""The proximal term λ‖θ - W‖², which holds the trained weights θ near the received ones, W. FedProx's μ is 2λ."""

import torch
from torch import nn

from edge_service.learners.weights import trainable


class Proximal:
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
