"""What one update costs, as ratios to a peer measured in the same process. See docs/figures.md.

Name some of the functions in ROWS as arguments to run only those.
"""

import contextlib
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import time
import types
from pathlib import Path

from harness import FOLDERS, is_chosen, isolated, print_table, rounds, start

import lrlog


def medians(count, *contestants):
    return list(map(statistics.median, rounds(count, *contestants)))


def over_bare(count, bare, *others):
    """The median cost of each of `others`, less that of the bare loop in the same round."""
    base, *times = rounds(count, bare, *others)
    return [statistics.median(t - b for t, b in zip(own, base, strict=True)) for own in times]


def torch_loop(updates, groups, logging, drain, clock):
    """Seconds an update. `logging(optimizer)` is a context that gives a function of the step."""
    import torch

    optimizer = torch.optim.SGD([{"params": [torch.zeros(1)]} for _ in range(groups)], 0.1)
    with logging(optimizer) as after_update:
        began = clock()
        for step in range(updates):
            for group in optimizer.param_groups:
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

    def log(step):
        for index, group in enumerate(optimizer.param_groups):
            writer.add_scalar(f"lr/{index}", group["lr"], step)

    with SummaryWriter(next(FOLDERS)) as writer:
        yield log


def in_torch(count, ours, peer, updates, drain, groups=1, peers_updates=None):
    def loop(logging, updates=updates):
        clock = time.perf_counter if drain else time.thread_time
        return lambda: torch_loop(updates, groups, logging, drain, clock)

    return over_bare(count, loop(no_logging), loop(ours), loop(peer, peers_updates or updates))


def to_tensorboard():
    return attached(lambda: lrlog.TensorBoardSink(next(FOLDERS)))


def training_thread(groups):
    return in_torch(15, to_tensorboard(), by_add_scalar, 10_000, False, groups)


def with_drain(groups):
    """100,000 updates; of more groups, as many as make 200,000 points.

    The peer's cost for each is steady, so it makes a fifth of them, which leaves time for rounds.
    """
    updates = min(100_000, 200_000 // groups)
    return in_torch(11, to_tensorboard(), by_add_scalar, updates, True, groups, updates // 5)


def wandb_rows():
    import wandb

    run = wandb.init(project="benchmark")

    @contextlib.contextmanager
    def by_run_log(optimizer):
        yield lambda step: run.log({"lr": optimizer.param_groups[0]["lr"]})

    ours = attached(lambda: lrlog.WandbSink(own_rows=True))
    return in_torch(15, ours, by_run_log, 3000, drain=False)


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


def importing():
    def seconds(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        # With bytecode, as an installed package has it.
        cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": "bytecode"}
        return float(subprocess.check_output([sys.executable, "-c", code], env=cached))

    return medians(15, lambda: seconds("lrlog"), lambda: seconds("numpy"))


def starting():
    """A script that imports no framework."""
    Path("empty.py").touch()
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": "bytecode"}

    def seconds(*command):
        began = time.perf_counter()
        subprocess.run([*command, "empty.py"], env=cached, check=True, capture_output=True)
        return time.perf_counter() - began

    script = Path(sys.executable).with_name("lrlog")
    return medians(15, lambda: seconds(script, "run"), lambda: seconds(sys.executable))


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


ADD_SCALAR, MONITOR = "`add_scalar`", "`LearningRateMonitor`"
ROWS = [
    *((f"Training thread, {n} group(s)", ADD_SCALAR, training_thread, n) for n in (1, 2)),
    *((f"Wall time with drain, {n} group(s)", ADD_SCALAR, with_drain, n) for n in (1, 2, 8, 64)),
    ("Lightning, TensorBoard", MONITOR, lightning_monitor, "tensorboard"),
    ("Lightning, MLflow on SQLite", MONITOR, lightning_monitor, "mlflow"),
    ("Training thread, W&B with own rows", "`run.log`", wandb_rows),
    ("`import lrlog`", "`import numpy`", importing),
    ("`lrlog run` of an empty script", "`python`", starting),
    ("A scalar call of warmup + cosine", "`CosineAnnealingLR.get_lr`", scalar_call),
    ("Driving a torch optimizer", "`LambdaLR.step`", driving),
    ("LARS on ResNet-50's shapes", "timm's `Lars`", lars),
]


def measured():
    def duration(seconds):
        return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"

    def ratio(value):
        return f"1/{1 / value:.{int(value > 0.05)}f}" if 0 < value < 0.5 else f"{value:.3g}"

    for what, name, function, *arguments in ROWS:
        if is_chosen(function):
            ours, peer = isolated(function, *arguments)
            yield what, duration(ours), name, duration(peer), ratio(ours / peer)


def main():
    print_table(("What", "lrlog", "Beside", "Peer", "Ratio"), measured())


if __name__ == "__main__":
    start(globals())
