"""A torch loop of a few updates, and the curve that it logs by default."""

import lrlog
from lrlog.schedules import Linear
from support.torch_training import one_weight, update

CURVE = [(step, 1 - step / 8) for step in range(4)]


def train(sinks=None, updates=4, each=lambda step: None, **options):
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, sinks, schedule=Linear(1, 8), **options) as log:
        for step in range(updates):
            update(weight, optimizer)
            each(step)
    return log
