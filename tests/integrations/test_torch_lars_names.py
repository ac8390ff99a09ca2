"""The layer rates of parameters that have the same name, as those of two models do."""

import pytest
import torch

import lrlog
from lrlog.integrations.torch import LARS


def logged_and_moved(first, second, params):
    """Make an update with gradients of 1, and return the layer rates and each weight's move."""
    optimizer, sink = LARS(params, lr=1, momentum=0, eeta=0.125), lrlog.MemorySink()
    before = [first.item(), second.item()]
    with lrlog.attach(optimizer, sink, extras=["layer_rates"]):
        optimizer.step()
    logged = {point.tag: point.value for point in sink.points if "layer" in point.tag}
    return logged, [before[0] - first.item(), before[1] - second.item()]


def weight(value, dtype=torch.float32):
    tensor = torch.tensor([value], dtype=dtype)
    tensor.grad = torch.ones_like(tensor)
    return tensor


@pytest.mark.parametrize("apart_by", ["nothing", "dtype", "group"])
def test_each_gets_a_series(apart_by):
    first = weight(1)
    second = weight(2, torch.float64 if apart_by == "dtype" else torch.float32)
    params = [("w", first), ("w", second)]
    if apart_by == "group":
        params = [{"params": [pair]} for pair in params]
    logged, moved = logged_and_moved(first, second, params)
    assert logged == {"layer_rates/w": moved[0], "layer_rates/w#1": moved[1]}


def test_the_second_keeps_its_series_when_the_first_has_no_gradient():
    first, second = weight(1), weight(2)
    first.grad = None
    logged, moved = logged_and_moved(first, second, [("w", first), ("w", second)])
    assert logged == {"layer_rates/w#1": moved[1]}
