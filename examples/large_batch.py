"""Large-batch training on the digits: LARS under MLPerf's schedule, beside plain SGD."""

import digits
import torch

import lrlog
from lrlog.integrations.torch import LARS
from lrlog.schedules import PolynomialDecayWithWarmup

EPOCHS, BATCH, UPDATES_PER_EPOCH = 50, 720, 2  # each batch is half of the data
x, x_test, y, y_test = map(torch.tensor, digits.load())


def train(name, make_optimizer, peak=None, extras=()):
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    optimizer = make_optimizer(model)
    schedule = PolynomialDecayWithWarmup(BATCH, UPDATES_PER_EPOCH, EPOCHS * UPDATES_PER_EPOCH, peak)
    sink = lrlog.TensorBoardSink(f"runs/{name}")
    with lrlog.attach(
        optimizer, sink, schedule=schedule, steps_per_epoch=UPDATES_PER_EPOCH, extras=extras
    ):
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(x)).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
    accuracy = (model(x_test).argmax(1) == y_test).float().mean()
    print(f"{name:<12} peak rate {schedule(10):<5g} test accuracy {accuracy:.1%}")
    return lrlog.read(sink.log_dir)


def lars(model):
    # The biases are adapted too: without a trust ratio, a rate of 10 would throw them far.
    return LARS(
        model.named_parameters(),
        weight_decay=1e-4,
        exclude_from_weight_decay=["bias"],
        exclude_from_layer_adaptation=[],
    )


def sgd(model):
    return torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=1e-4)


points = train("lars", lars, extras=["layer_rates"])
train("sgd", sgd)
train("sgd-tuned", sgd, peak=0.5)

steps = (9, 49, 99)
print(f"\n{'rates under LARS at step':<26}" + "".join(f"{step:>10}" for step in steps))
for tag in dict.fromkeys(point.tag for point in points):
    rates = [point.value for point in points if point.tag == tag and point.step in steps]
    print(f"{tag:<26}" + "".join(f"{rate:>10.3g}" for rate in rates))
