"""Train on the digits with very large batches: LARS under MLPerf's schedule, beside plain SGD.

LARS scales the rate of each layer, so it can train at a rate that is far too high for SGD.
"""

import digits
import torch
from torch import nn

import lrlog
from lrlog.integrations.torch import LARS
from lrlog.schedules import PolynomialDecayWithWarmup

EPOCHS = 50
BATCH_SIZE = 720  # Half of the training images.
UPDATES_PER_EPOCH = digits.TRAINING_IMAGES // BATCH_SIZE
TOTAL_UPDATES = EPOCHS * UPDATES_PER_EPOCH
STEPS_SHOWN = (9, 49, 99)  # Layer rates are logged at the last update of each epoch.

train_images, test_images, train_labels, test_labels = map(torch.tensor, digits.load())


def make_lars(model):
    """Return LARS for the model."""
    return LARS(
        model.named_parameters(),
        weight_decay=1e-4,
        exclude_from_weight_decay=["bias"],
        exclude_from_layer_adaptation=[],  # By default biases are excluded, and here they diverge.
    )


def make_sgd(model):
    """Return SGD with the same momentum and weight decay as LARS."""
    return torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=1e-4)


def train(name, make_optimizer, peak_rate=None, extras=()):
    """Train, log to runs/<name>, and print the accuracy. The default peak rate is MLPerf's."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    optimizer = make_optimizer(model)
    schedule = PolynomialDecayWithWarmup(
        BATCH_SIZE, UPDATES_PER_EPOCH, TOTAL_UPDATES, initial_learning_rate=peak_rate
    )
    sink = lrlog.TensorBoardSink(f"runs/{name}")
    with lrlog.attach(
        optimizer, sink, schedule=schedule, steps_per_epoch=UPDATES_PER_EPOCH, extras=extras
    ):
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(train_images)).split(BATCH_SIZE):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(train_images[batch]), train_labels[batch])
                loss.backward()
                optimizer.step()

    predictions = model(test_images).argmax(dim=1)
    accuracy = (predictions == test_labels).float().mean()
    highest_rate = max(schedule(step) for step in range(TOTAL_UPDATES))
    print(f"{name:<12} peak rate {highest_rate:<5g} test accuracy {accuracy:.1%}")


def print_layer_rates(folder):
    """Read a run back, and print its rate and each layer's at a few steps."""
    rows = {}
    for point in lrlog.read(folder):
        if point.step in STEPS_SHOWN:
            rows.setdefault(point.tag, []).append(point.value)
    print()
    print(f"{'Rates under LARS at step':<26}", *(f"{step:>9}" for step in STEPS_SHOWN))
    for tag, rates in rows.items():
        print(f"{tag:<26}", *(f"{rate:>9.3g}" for rate in rates))


def main():
    """Train with LARS, with SGD at the same rate, and with SGD at a rate that suits it."""
    train("lars", make_lars, extras=["layer_rates"])
    train("sgd", make_sgd)
    train("sgd-tuned", make_sgd, peak_rate=0.5)
    print_layer_rates("runs/lars")


if __name__ == "__main__":
    main()
