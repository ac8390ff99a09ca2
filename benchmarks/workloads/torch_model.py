"""The small network that the torch loop, Lightning and the Trainer all train."""

import functools

import torch

from workloads import LAYERS, WIDTH


class Network(torch.nn.Module):
    """A stack of linear layers that returns its loss."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))

    def forward(self, inputs):
        """Return the loss in the form that the Trainer expects."""
        return {"loss": torch.nn.functional.mse_loss(self.layers(inputs), inputs)}


@functools.cache
def network():
    """Return this process's network."""
    return Network()


@functools.cache
def batch_of(size):
    """Return the batch that every update uses."""
    return torch.randn(size, WIDTH)
