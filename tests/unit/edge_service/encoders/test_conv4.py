"""The block reorders its layers for speed, and must still be the plain one."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from edge_service.encoders.conv4 import Block


@pytest.mark.parametrize("channels", [1, 3, 8])
@pytest.mark.parametrize("training", [True, False])
def test_outputs_gradients_and_running_statistics_are_those_of_the_plain_layers(channels, training):
    torch.manual_seed(0)
    block = Block(channels, 16).to(memory_format=torch.channels_last).train(training)
    for values in (block.norm.weight, block.norm.bias, block.norm.running_mean):
        nn.init.normal_(values)  # a negative scale turns the largest value into the smallest
    plain = nn.Sequential(copy.deepcopy(block.conv), copy.deepcopy(block.norm), nn.ReLU(), nn.MaxPool2d(2))
    maps, signs = torch.rand(5, channels, 17, 12), torch.randn(5, 16, 8, 6)

    outputs = [network(maps) for network in (block, plain)]
    for output in outputs:
        (output * signs).mean().backward()

    assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert_close(*([values.grad for values in network.parameters()] for network in (block, plain)))
    assert_close(list(block.buffers()), list(plain.buffers()))


def test_blank_images_give_finite_gradients():
    block = Block(3, 4)
    block(torch.zeros(2, 3, 16, 16)).sum().backward()
    assert all(values.grad.isfinite().all() for values in block.parameters())
