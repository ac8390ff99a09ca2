"""Seeded runs in which nothing is wrong. `findings_of(seed)` should always be empty."""

import contextlib
import copy
import functools
import importlib.util
import math
import random
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from torch.optim import lr_scheduler as torchs

import lrlog
from lrlog import schedules as s
from lrlog.integrations.diagnosis.observer import Diagnosis
from lrlog.integrations.torch import devices

# The ways in which updates reach diagnosis. "fused", "tensor" and "skips" take the accelerator's
# path, on which each update's numbers arrive an update late. "quiet" is as under autolog.
PATHS = ("plain", "fused", "tensor", "skips", "quiet")


def taking(path):
    if path == "quiet":
        return mock.patch.object(Diagnosis, "quiet_updates", 9)
    if path == "plain":
        return contextlib.nullcontext()
    return mock.patch.object(devices, "is_remote", torch.is_tensor)


def optimizer_on(path, groups=1):
    """SGD at 0.1, and at half of that in each further group."""
    listed = []
    for index in range(groups):
        weight = torch.zeros(1, dtype=torch.float64)
        weight.grad = torch.ones_like(weight)
        rate = 0.1 / 2**index
        if path == "tensor":
            rate = torch.tensor(rate, dtype=torch.float64)
        listed.append({"params": [weight], "lr": rate})
    return torch.optim.SGD(listed, 0.1, fused=path in ("fused", "skips") or None)


def step_or_skip(optimizer, is_skipped):
    """Step as `GradScaler` does, which tells a fused optimizer to skip and leaves out any other."""
    if optimizer.defaults["fused"]:
        optimizer.found_inf = torch.tensor(float(is_skipped))
        optimizer.step()
    elif not is_skipped:
        optimizer.step()


def _timms(name):
    """One of its schedulers alone: the package as a whole needs torchvision."""
    (folder,) = importlib.util.find_spec("timm").submodule_search_locations
    package = sys.modules.setdefault("timm_scheduler", types.ModuleType("timm_scheduler"))
    package.__path__ = [f"{folder}/scheduler"]
    module = name.removesuffix("LRScheduler").lower()
    return getattr(importlib.import_module(f"timm_scheduler.{module}_lr"), name)


def _timm(name, **settings):
    def make(optimizer, n):
        own = {key: value(n) for key, value in settings.items()}
        scheduler = _timms(name)(optimizer, warmup_t=n // 10, warmup_lr_init=1e-6, **own)
        return Counted(scheduler.step)

    return make


class Counted:
    """A scheduler that is a function of its count."""

    def __init__(self, move_to):
        self._move_to, self.count = move_to, 0
        move_to(0)

    def step(self):
        self.count += 1
        self._move_to(self.count)

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]
        self._move_to(self.count)


def _function(build):
    """Its values, in float32 where they come from Keras or optax, set by hand."""

    rates_for = functools.cache(lambda n: np.asarray(build(n)(np.arange(n + 1))))

    def make(optimizer, n):
        rates = rates_for(n)
        factors = [group["lr"] / 0.1 for group in optimizer.param_groups]

        def move_to(count):
            for group, factor in zip(optimizer.param_groups, factors, strict=True):
                group["lr"] = float(rates[min(count, n)]) * factor

        return Counted(move_to)

    return make


def _keras(name, arguments):
    def build(n):
        import keras

        return getattr(keras.optimizers.schedules, name)(*arguments(n))

    return _function(build)


def _optax(name, arguments):
    def build(n):
        import jax
        import optax

        return jax.vmap(getattr(optax, name)(*arguments(n)))

    return _function(build)


def _transformers(name, **more):
    return lambda it, n: transformers.get_scheduler(name, it, n // 10 + 1, n, more or None)


def _sequence(optimizer, n):
    warmup = n // 10 + 1
    parts = (
        torchs.LinearLR(optimizer, 0.01, total_iters=warmup),
        torchs.CosineAnnealingLR(optimizer, n - warmup),
    )
    return torchs.SequentialLR(optimizer, list(parts), [warmup])


# Each takes an optimizer, and the number of steps that it will be given.
SCHEDULERS = [
    lambda it, n: torchs.StepLR(it, n // 3 + 1),
    lambda it, n: torchs.MultiStepLR(it, [n // 2, 3 * n // 4]),
    lambda it, n: torchs.ExponentialLR(it, 0.01 ** (1 / n)),
    lambda it, n: torchs.ExponentialLR(it, 0.999 ** (10 / n)),
    lambda it, n: torchs.ConstantLR(it, total_iters=n // 10),
    lambda it, n: torchs.LinearLR(it, 0.1, total_iters=n // 10 + 1),
    lambda it, n: torchs.LinearLR(it, 1, 0, n),
    lambda it, n: torchs.LinearLR(it, 1, 0.5, n),
    lambda it, n: torchs.PolynomialLR(it, n, 2),
    lambda it, n: torchs.CosineAnnealingLR(it, n, 1e-5),
    lambda it, n: torchs.CosineAnnealingWarmRestarts(it, n // 7 + 2, 2),
    lambda it, n: torchs.CyclicLR(it, 0.001, 0.1, n // 8 + 1, cycle_momentum=False),
    lambda it, n: torchs.OneCycleLR(it, 0.3, n + 1, cycle_momentum=False),
    lambda it, n: torchs.MultiplicativeLR(it, lambda count: 0.1 ** (1 / n)),
    lambda it, n: torchs.LambdaLR(it, lambda count: (1 + math.cos(math.pi * count / n)) / 2),
    lambda it, n: torchs.ChainedScheduler(
        [torchs.ConstantLR(it), torchs.ExponentialLR(it, 0.1 ** (1 / n))]
    ),
    _sequence,
    *map(_transformers, ["linear", "cosine", "cosine_with_restarts", "polynomial", "constant"]),
    *map(_transformers, ["constant_with_warmup", "inverse_sqrt"]),
    _transformers("cosine_with_min_lr", min_lr_rate=0.1),
    _transformers("warmup_stable_decay", num_decay_steps=3),
    _timm("CosineLRScheduler", t_initial=lambda n: n),
    _timm("PolyLRScheduler", t_initial=lambda n: n),
    _timm("TanhLRScheduler", t_initial=lambda n: n),
    _timm("StepLRScheduler", decay_t=lambda n: n // 3 + 1, decay_rate=lambda n: 0.1),
    _keras("CosineDecay", lambda n: (0.1, n)),
    _keras("CosineDecayRestarts", lambda n: (0.1, n // 3 + 2)),
    _keras("ExponentialDecay", lambda n: (0.1, n // 4, 0.5, True)),
    _keras("InverseTimeDecay", lambda n: (0.1, n // 4, 0.5)),
    _keras("PolynomialDecay", lambda n: (0.1, n, 1e-4)),
    _optax("warmup_cosine_decay_schedule", lambda n: (1e-6, 0.1, n // 10 + 1, n)),
    _optax("linear_schedule", lambda n: (0.1, 0.0, n)),
    _optax("exponential_decay", lambda n: (0.1, n, 0.01)),
    _optax("cosine_onecycle_schedule", lambda n: (n, 0.1)),
    _optax("piecewise_constant_schedule", lambda n: (0.1, {n // 2: 0.1})),
    _function(lambda n: s.Cosine(0.1, n, 0.01)),
    _function(lambda n: s.WarmupStableDecay(0.1, n, 0, n // 5)),
    _function(lambda n: s.InverseSqrt(0.1, n // 10 + 1)),
    _function(lambda n: s.Triangular(0.01, n // 6 + 1, 0.1)),
    _function(lambda n: s.Sawtooth(0.1, n // 3 + 1, 0.01)),
    _function(lambda n: s.OneCycle(0.1, n)),
]


def kind_of(seed):
    """The path, and whether a loss scale skips some batches."""
    pick = random.Random(f"kind {seed}").choice
    path = pick(["plain", "plain", "fused", "tensor", "quiet"])
    return path, pick([False, False, True])


def _skipped_batches(seed, total):
    """Many of the first, as a loss scale finds its level, and then about one in a hundred."""
    chance = random.Random(f"skips {seed}")
    first = min(chance.choice([2, 5, 16]), total // 8)
    return {batch for batch in range(total) if chance.random() < (0.8 if batch < first else 0.01)}


def findings_of(seed):
    """Of a torch loop: live, from the journal, and from a thinned and rounded table of it."""
    pick = random.Random(seed).choice
    make = SCHEDULERS[seed % len(SCHEDULERS)]
    epochs, epoch = pick([8, 12, 30]), pick([1, 5, 9, 14, 40])
    total, times = epochs * epoch, pick([0, 1, 1, 2, 4])  # by epoch, update, rank or micro-batch
    # An epoch's last accumulation may be short.
    moves = [times] * (epoch - 1) + [pick([times, 1]) if times else 1]
    if not times and make.__qualname__.startswith("_transformers"):
        moves = [1] * epoch  # their warmup from 0 would waste an epoch
    stops = sorted({pick([total, total, total // 3]), pick([total // 4, total // 2 + 1, total])})
    options = {"total_steps": pick([total, total, None]), "steps_per_epoch": pick([epoch, None])}
    options |= {"journal": Path(f"{seed}.jsonl"), "checks": pick(["warn", "raise"])}
    names, groups = pick(["a", "a", "ab"]), pick([1, 2])
    path, has_skips = kind_of(seed)
    skipped = _skipped_batches(seed, total) if has_skips else ()
    findings, saved, start = [], None, 0
    for stop in stops:
        optimizers = {name: optimizer_on(path, groups) for name in names}
        schedulers = [make(optimizer, epochs * sum(moves)) for optimizer in optimizers.values()]
        parts = [*optimizers.values(), *schedulers]
        for part, state in zip(parts, saved or (), strict=False):
            part.load_state_dict(state)
        watched = optimizers if len(names) > 1 else optimizers["a"]
        with warnings.catch_warnings(), taking(path), lrlog.attach(watched, [], **options) as log:
            warnings.simplefilter("ignore")
            for batch in range(start, stop):
                for optimizer in optimizers.values():
                    step_or_skip(optimizer, batch in skipped)
                for scheduler in schedulers * moves[batch % epoch]:
                    scheduler.step()
            saved, start = copy.deepcopy([part.state_dict() for part in parts]), stop
        findings += log.findings
    return findings + _findings_in_logs(log.journal, options["total_steps"], pick)


def _findings_in_logs(journal, total, pick):
    points = lrlog.read(journal)
    form, stride = pick([".4f", ".6f", ".2e", ""]), pick([1, 3, 10])
    rows = [
        f"{point.step},{point.value:{form}}\n" for point in points if point.tag == points[0].tag
    ]
    table = journal.with_suffix(".csv")
    table.write_text("step,lr\n" + "".join(rows[::stride]))
    return lrlog.check(journal) + lrlog.check(table, total)


# Real fits. Each takes a `pick`, lrlog's options, the epochs and the batches of an epoch, and
# returns the findings of the fit, or of both its halves if it is resumed.

_TORCHS_AND_TRANSFORMERS = SCHEDULERS[:26]


def _in_lightning(pick, options, epochs, batches):
    import lightning

    from lrlog.integrations.lightning import LearningRateLoggingCallback
    from support.lightning_training import QUIET

    make = pick(_TORCHS_AND_TRANSFORMERS)
    accumulation = pick([1, 1, 3])
    is_from_zero = make.__qualname__.startswith("_transformers")
    interval = "step" if is_from_zero else pick(["step", "epoch"])
    steps = epochs * math.ceil(batches / accumulation) if interval == "step" else epochs
    kind = pick(["scheduler"] * 5 + ["by hand", "plateau", "none"])
    skipped = pick([(), (), (0, 1, 3, 17)])

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch, index):
            self.log("loss", 4.0 - min(self.current_epoch, 3), on_epoch=True, batch_size=1)
            is_skipped = self.trainer.fit_loop.total_batch_idx in skipped
            return self.weight.sum() * (math.inf if is_skipped else 1)

        def on_train_epoch_end(self):
            if kind == "by hand":
                self.scheduler.step()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            if kind == "by hand":
                self.scheduler = torchs.StepLR(optimizer, epochs // 2)
            if kind == "plateau":
                plateau = torchs.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, min_lr=0.02)
                return [optimizer], [{"scheduler": plateau, "monitor": "loss"}]
            if kind == "scheduler":
                return [optimizer], [{"scheduler": make(optimizer, steps), "interval": interval}]
            return optimizer

    def fit(checkpoint=None, stop=None):
        def stop_there(trainer, module):
            trainer.should_stop = trainer.current_epoch + 1 == stop

        callback = LearningRateLoggingCallback([], **options)
        stopper = lightning.pytorch.callbacks.LambdaCallback(on_train_epoch_end=stop_there)
        scaler = torch.amp.GradScaler("cpu")
        scaling = lightning.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler)
        trainer = lightning.Trainer(
            max_epochs=epochs,
            accumulate_grad_batches=accumulation,
            plugins=[scaling] if skipped else None,
            callbacks=[callback, stopper],
            logger=False,
            **QUIET,
        )
        trainer.fit(Module(), torch.utils.data.DataLoader(range(batches)), ckpt_path=checkpoint)
        trainer.save_checkpoint("last.ckpt")
        return callback.findings

    is_resumed = kind != "by hand" and pick([False, True])
    return fit(stop=epochs // 2) + fit("last.ckpt") if is_resumed else fit()


def _in_trainer(pick, options, epochs, batches):
    from lrlog.integrations.transformers import LearningRateLoggingCallback
    from support.trainer_training import StopAt

    shapes = ["linear", "cosine", "cosine_with_restarts", "polynomial", "inverse_sqrt"]
    shape = pick([*shapes, "constant", "constant_with_warmup"])
    accumulation = pick([1, 1, 3])
    total = epochs * math.ceil(batches / accumulation)
    warmup = 0 if shape == "constant" else pick([0, 1, total // 10 + 1, total // 4])
    skipped = pick([(), (), (0, 1, 3, 17)])
    optimizer = pick(["sgd", "adamw_torch", "adamw_torch_fused"])
    folder = f"output-{options['journal'].stem}"

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))
            self.register_buffer("seen", torch.tensor(0))

        def forward(self, x=None):
            self.seen += 1
            return {"loss": self.weight.sum() * (math.inf if int(self.seen) - 1 in skipped else 1)}

    def fit(checkpoint=None, stop=None):
        callback = LearningRateLoggingCallback([], **options)
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=accumulation,
            lr_scheduler_type=shape,
            warmup_steps=warmup,
            optim=optimizer,
            resume_from_checkpoint=checkpoint,
            max_grad_norm=0,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
        )
        data = [{"x": 0}] * batches
        callbacks = [callback, StopAt(stop)]
        trainer = transformers.Trainer(Model(), arguments, train_dataset=data, callbacks=callbacks)
        trainer.remove_callback(transformers.PrinterCallback)
        if skipped:  # The Trainer makes a scaler for GPUs only.
            trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
        trainer.train(checkpoint)
        return callback.findings

    stop = pick([None, total // 2])
    return fit(stop=stop) + fit(f"{folder}/checkpoint-{stop}") if stop else fit()


def _in_keras(pick, options, epochs, batches):
    import keras

    from lrlog.integrations.keras import LearningRateLoggingCallback

    accumulation = pick([None, None, 2])
    steps = epochs * batches  # Keras gives a schedule the count of batches.
    schedules, callbacks = keras.optimizers.schedules, keras.callbacks
    warmup = {"warmup_target": 0.1, "warmup_steps": steps // 10}

    def plateau(min_lr):
        return callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, mode="min", min_lr=min_lr)

    def by_epoch(function):
        return callbacks.LearningRateScheduler(function)

    rate, others = pick(
        [
            (schedules.CosineDecay(0.1, steps), []),
            (schedules.CosineDecay(0.0, steps - steps // 10, **warmup), []),
            (schedules.CosineDecayRestarts(0.1, steps // 3), []),
            (schedules.ExponentialDecay(0.1, steps // 4, 0.5, True), []),
            (schedules.PolynomialDecay(0.1, steps, 1e-4), []),
            (schedules.PiecewiseConstantDecay([steps // 2], [0.1, 0.01]), []),
            (0.1, []),
            (0.1, [plateau(0.0125)]),
            (0.1, [by_epoch(lambda epoch, rate: rate * 0.9)]),
            (0.1, [by_epoch(lambda epoch: 0.1 * 0.5 ** (epoch // 3))]),
            (1e-4, [by_epoch(lambda epoch, rate: rate * 10 if epoch < 3 else rate), plateau(1e-3)]),
        ]
    )
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate, gradient_accumulation_steps=accumulation), "mse")
    data = np.zeros((batches, 1))
    callback = LearningRateLoggingCallback([], **options)
    model.fit(data, data, batch_size=1, epochs=epochs, verbose=0, callbacks=[callback, *others])
    return callback.findings


TRAINERS = {"Lightning": _in_lightning, "Trainer": _in_trainer, "Keras": _in_keras}


def findings_of_fit(trainer, seed):
    """Of a real fit: live, from the journal, and from a thinned and rounded table of it."""
    pick = random.Random(f"{trainer} {seed}").choice
    options = {"journal": Path(f"{trainer}-{seed}.jsonl"), "checks": pick(["warn", "raise"])}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        findings = TRAINERS[trainer](pick, options, pick([8, 12]), pick([6, 14]))
    return findings + _findings_in_logs(options["journal"], None, pick)
