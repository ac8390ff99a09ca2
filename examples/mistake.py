"""Make a common mistake, see lrlog's warning, and then train again without the mistake.

`CosineAnnealingLR` counts `T_max` in calls of its `step`. This loop calls that after each update,
so `T_max` must be the number of updates, and not the number of epochs.
"""

import logging
import sys

import torch

import lrlog

EPOCHS = 10
UPDATES_PER_EPOCH = 45
TOTAL_UPDATES = EPOCHS * UPDATES_PER_EPOCH

# lrlog warns through Python's logging. This puts its warnings among the printed lines.
logging.basicConfig(stream=sys.stdout, format="%(message)s")


def train(name, t_max):
    """Train a tiny model, and log its learning rate to runs/<name>."""
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=t_max)
    with lrlog.attach(optimizer, lrlog.TensorBoardSink(f"runs/{name}")):
        for _ in range(TOTAL_UPDATES):
            optimizer.zero_grad()
            loss = model(torch.randn(8, 4)).square().mean()
            loss.backward()
            optimizer.step()
            scheduler.step()


print("With T_max in epochs, lrlog warns:")
train("wrong", t_max=EPOCHS)

print("With the right T_max, it has nothing to say.")
train("right", t_max=TOTAL_UPDATES)

print("To compare the two curves, run: lrlog plot runs")
