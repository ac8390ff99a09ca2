"""What logging costs, as ratios to a peer measured in the same process. See docs/figures.md.

Name some of the functions in ROWS as arguments to run only those.
"""

import contextlib
import importlib.util
import itertools
import math
import statistics
import subprocess
import sys
import time
import types

from harness import isolated, print_table, start

import lrlog

FOLDERS = (f"run{number}" for number in itertools.count())


def rounds(count, *contestants):
    """Each one's results, after a round to warm up. They take turns, so a slow spell hits all."""
    results = [[run() for run in contestants] for _ in range(count + 1)]
    return list(zip(*results[1:], strict=True))


def medians(count, *contestants):
    return list(map(statistics.median, rounds(count, *contestants)))


def over_bare(count, bare, *others):
    """The median cost of each of `others`, less that of the bare loop in the same round."""
    base, *times = rounds(count, bare, *others)
    return [statistics.median(t - b for t, b in zip(own, base, strict=True)) for own in times]


def torch_loop(updates, logging, drain, clock):
    """Seconds an update. `logging(optimizer)` is a context that gives a function of the step."""
    import torch

    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.1)
    group = optimizer.param_groups[0]
    with logging(optimizer) as after_update:
        began = clock()
        for step in range(updates):
            group["lr"] = 1 / (step + 3)
            optimizer.step()
            after_update(step)
        ended = clock()
    return ((clock() if drain else ended) - began) / updates


@contextlib.contextmanager
def no_logging(optimizer):
    yield int


def attached(make_sinks):
    @contextlib.contextmanager
    def logging(optimizer):
        log = lrlog.attach(optimizer, make_sinks())
        yield int
        assert log.close(600)

    return logging


@contextlib.contextmanager
def by_add_scalar(optimizer):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(next(FOLDERS)) as writer:
        yield lambda step: writer.add_scalar("lr", optimizer.param_groups[0]["lr"], step)


def in_torch(ours, peer, updates, drain):
    clock = time.perf_counter if drain else time.thread_time
    loops = [
        lambda way=way: torch_loop(updates, way, drain, clock) for way in (no_logging, ours, peer)
    ]
    return over_bare(15, *loops)


def tensorboard(drain):
    ours = attached(lambda: lrlog.TensorBoardSink(next(FOLDERS)))
    return in_torch(ours, by_add_scalar, 20_000, drain)


def wandb_rows():
    import wandb

    run = wandb.init(project="benchmark")

    @contextlib.contextmanager
    def by_run_log(optimizer):
        yield lambda step: run.log({"lr": optimizer.param_groups[0]["lr"]})

    return in_torch(attached(lambda: lrlog.WandbSink(own_rows=True)), by_run_log, 3000, drain=False)


def lightning_monitor(tracker):
    """A whole `fit`, drain included, less the same `fit` without the callback."""
    import lightning
    import torch
    from lightning.pytorch import callbacks, loggers

    from lrlog.integrations.lightning import LearningRateLoggingCallback

    updates = 1000

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch, index):
            return self.weight * 1

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def fit(make_callbacks):
        if tracker == "tensorboard":
            logger = loggers.TensorBoardLogger(next(FOLDERS))
        else:
            logger = loggers.MLFlowLogger(tracking_uri="sqlite:///mlflow.db")
        trainer = lightning.Trainer(
            max_epochs=1,
            logger=logger,
            callbacks=make_callbacks(),
            log_every_n_steps=1,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        began = time.perf_counter()
        trainer.fit(Module(), range(updates))
        return (time.perf_counter() - began) / updates

    return over_bare(
        100 if tracker == "tensorboard" else 5,  # the cost sought is 4% of a fit
        lambda: fit(list),
        lambda: fit(lambda: [LearningRateLoggingCallback()]),
        lambda: fit(lambda: [callbacks.LearningRateMonitor("step")]),
    )


def keras_callback(rate):
    """Time inside the batch hooks, as a Keras step varies by more than they cost."""
    import keras
    import numpy as np
    import tensorflow as tf
    from torch.utils.tensorboard import SummaryWriter

    from lrlog.integrations.keras import LearningRateLoggingCallback

    class Empty(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            pass

    class ByHand(keras.callbacks.Callback):
        def __init__(self, write):
            super().__init__()
            self.write = write

        def on_train_batch_begin(self, batch, logs=None):
            self.write("lr", float(self.model.optimizer.learning_rate), batch)

    class Lower(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            self.model.optimizer.learning_rate = 0.01 / (batch + 1)

    schedule = keras.optimizers.schedules.CosineDecay(
        1e-3, 10**5, warmup_target=0.01, warmup_steps=500
    )
    model = keras.Sequential([keras.Input((8,)), *(keras.layers.Dense(8) for _ in range(4))])
    model.compile(keras.optimizers.SGD(schedule if rate == "scheduled" else 0.01), "mse")

    def fit(callback, batches):
        spent = 0.0

        def timed(hook):
            def call(batch, logs=None):
                nonlocal spent
                began = time.perf_counter()
                hook(batch, logs)
                spent += time.perf_counter() - began

            return call

        for name in ("on_train_batch_begin", "on_train_batch_end"):
            setattr(callback, name, timed(getattr(callback, name)))
        data = np.zeros((batches, 8), "float32")
        others = [Lower()] if rate == "plain" else []
        model.fit(data, data, batch_size=1, callbacks=[*others, callback], verbose=0)
        return spent / batches

    few = 100 if rate == "scheduled" and keras.backend.backend() == "jax" else 1000
    with tf.summary.create_file_writer("tf").as_default(), SummaryWriter("torch") as writer:
        return over_bare(
            3,
            lambda: fit(Empty(), 1000),
            lambda: fit(LearningRateLoggingCallback(lrlog.TensorBoardSink(next(FOLDERS))), 3000),
            lambda: fit(ByHand(tf.summary.scalar), few),
            lambda: fit(ByHand(writer.add_scalar), few),
        )


def real_model():
    """Seconds an update with all three trackers on, drain included, and with no logging."""
    import mlflow
    import torch
    import wandb

    torch.set_num_threads(1)  # of two cores; W&B's own process needs some of the other
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    mlflow.start_run()
    wandb.init(project="benchmark")

    def train(updates, data, logged):
        sinks = [
            lrlog.TensorBoardSink(next(FOLDERS)),
            lrlog.MLflowSink(),
            lrlog.WandbSink(own_rows=True),
        ]
        began = time.perf_counter()
        with lrlog.attach(optimizer, sinks) if logged else contextlib.nullcontext():
            for step in range(updates):
                optimizer.param_groups[0]["lr"] = 0.01 / (step + 1)
                optimizer.zero_grad()
                model(data).sum().backward()
                optimizer.step()
        return (time.perf_counter() - began) / updates

    rows = 128
    for _ in range(8):  # find the batch that takes 10 ms here
        rows = round(rows * 0.010 / train(50, torch.randn(rows, 512), False))
    data = torch.randn(rows, 512)
    # The machine drifts by more than 3%, so each logged run is held against its two neighbours.
    bare, logged = rounds(20, lambda: train(400, data, False), lambda: train(400, data, True))
    mlflow.end_run()
    ratios = [2 * t / (a + b) for t, (a, b) in zip(logged, itertools.pairwise(bare), strict=False)]
    return statistics.median(ratios) * statistics.median(bare), statistics.median(bare)


def real_model_with_a_server():
    import mlflow

    from support.servers import mlflow_server

    with mlflow_server("mlflow.db") as server:
        mlflow.set_tracking_uri(server.url)
        return real_model()


def importing():
    def seconds(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    return medians(15, lambda: seconds("lrlog"), lambda: seconds("numpy"))


def driving():
    """A warmup and a cosine. A logger is attached throughout, so only the driving differs."""
    import torch

    shapes = lrlog.schedules
    schedule = shapes.Chain([shapes.LinearWarmup(0.1, 100), shapes.Cosine(0.1, 20_000)], [100])

    def factor(step):
        return step / 100 if step < 100 else (1 + math.cos(math.pi * (step - 100) / 20_000)) / 2

    def loop(schedule=None, factor=None):
        optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], 0.1)
        step = torch.optim.lr_scheduler.LambdaLR(optimizer, factor).step if factor else int
        with lrlog.attach(optimizer, update_freq="batch", schedule=schedule):
            began = time.thread_time()
            for _ in range(20_000):
                optimizer.step()
                step()
            return (time.thread_time() - began) / 20_000

    return over_bare(15, loop, lambda: loop(schedule=schedule), lambda: loop(factor=factor))


def scalar_call():
    import timeit

    import torch

    shapes = lrlog.schedules
    schedule = shapes.Chain([shapes.LinearWarmup(0.1, 100), shapes.Cosine(0.1, 1000)], [100])
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(torch.optim.SGD([torch.zeros(1)]), 1000)
    calls = (lambda: schedule(500), theirs.get_lr)
    theirs._get_lr_called_within_step, theirs.last_epoch = True, 500
    return [min(timeit.repeat(call, number=100_000)) / 100_000 for call in calls]


def resnet_50_shapes():
    yield from [(64, 3, 7, 7), (64,), (64,)]
    inputs = 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            kernels = [(width, inputs, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1)]
            for kernel in kernels + [(4 * width, inputs, 1, 1)] * (block == 0):
                yield from [kernel, kernel[:1], kernel[:1]]
            inputs = 4 * width
    yield from [(1000, 2048), (1000,)]


def lars():
    import torch

    from lrlog.integrations.torch import LARS

    # Only timm's optimizer is loaded: the package as a whole needs torchvision.
    (folder,) = importlib.util.find_spec("timm").submodule_search_locations
    sys.modules["timm_optim"] = types.ModuleType("timm_optim")
    sys.modules["timm_optim"].__path__ = [f"{folder}/optim"]
    timm_lars = importlib.import_module("timm_optim.lars").Lars

    def stepper(kind, **settings):
        weights = [torch.randn(shape) for shape in resnet_50_shapes()]
        assert sum(weight.numel() for weight in weights) == 25_557_032
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimizer = kind(weights, lr=0.1, momentum=0.9, weight_decay=1e-4, **settings)

        def step():
            began = time.perf_counter()
            optimizer.step()
            return time.perf_counter() - began

        return step

    ours, *theirs = medians(30, stepper(LARS), stepper(timm_lars), stepper(timm_lars, foreach=True))
    return ours, min(theirs)


def row(what, peers, target, function, *arguments, backend="torch"):
    return what, peers, target, function, arguments, backend


ADD_SCALAR, MONITOR = ["`add_scalar`"], ["`LearningRateMonitor`"]
BY_HAND = ["a read and `tf.summary.scalar`", "a read and `add_scalar`"]
ROWS = [
    row("Training thread, PyTorch, one sink", ADD_SCALAR, 1 / 10, tensorboard, False),
    row("Wall time with drain, TensorBoard", ADD_SCALAR, 1 / 5, tensorboard, True),
    row("Lightning, TensorBoard", MONITOR, 1 / 10, lightning_monitor, "tensorboard"),
    row("Lightning, MLflow on SQLite", MONITOR, 1 / 25, lightning_monitor, "mlflow"),
    row("Training thread, W&B with own rows", ["`run.log`"], 1 / 20, wandb_rows),
    *(
        row(
            f"Keras on {backend}, {rate} rate",
            BY_HAND,
            target,
            keras_callback,
            rate,
            backend=backend,
        )
        for rate, target in (("scheduled", 1 / 20), ("plain", 1 / 3))
        for backend in ("tensorflow", "jax", "torch")
    ),
    row("10 ms updates, three trackers, MLflow on SQLite", ["no logging"], 1.03, real_model),
    row("The same with `mlflow server`", ["no logging"], 1.03, real_model_with_a_server),
    row("`import lrlog`", ["`import numpy`"], 1.5, importing),
    row("A scalar call of warmup + cosine", ["`CosineAnnealingLR.get_lr`"], None, scalar_call),
    row("Driving a torch optimizer", ["`LambdaLR.step`"], 1, driving),
    row("LARS on ResNet-50's shapes", ["timm's `Lars`"], 1, lars),
]


def measured():
    def duration(seconds):
        return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"

    def ratio(value):
        return f"1/{1 / value:.{int(value > 0.05)}f}" if 0 < value < 0.5 else f"{value:.3g}"

    for what, peers, target, function, arguments, backend in ROWS:
        if function.__name__ in sys.argv[1:] or not sys.argv[1:]:
            ours, *theirs = isolated(function, *arguments, KERAS_BACKEND=backend)
            for name, peer in zip(peers, theirs, strict=True):
                verdict = (
                    target and f"{ratio(target)}, {'met' if ours / peer <= target else 'missed'}"
                )
                yield what, duration(ours), name, duration(peer), ratio(ours / peer), verdict or ""


def main():
    print_table(("What", "lrlog", "Beside", "Peer", "Ratio", "Target"), measured())


if __name__ == "__main__":
    start(globals())
