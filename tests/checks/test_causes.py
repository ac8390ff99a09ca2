"""Each mistake is made for real, is told once and in time with its cause, and its cure works."""

import copy
import json
import math
import pickle
import random
import sys
from typing import NamedTuple

import keras
import lightning
import mlflow
import numpy as np
import pytest
import torch
import transformers
import wandb
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.optim import lr_scheduler as torchs
from transformers import get_cosine_schedule_with_warmup as cosine
from transformers import get_linear_schedule_with_warmup as linear

import lrlog
from lrlog import schedules as s
from lrlog.integrations import keras as for_keras
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import codes, run, script
from support.healthy import PATHS, optimizer_on, step_or_skip, taking
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.torch_training import Ledger, one_weight, parameter, update
from support.trainer_training import StopAt, Trainer, trainer_for

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")

CONSTANT = Situation("constant", "constant")  # 4 epochs of 12 updates


SKIPPED = (0, 1, 3, 9)  # the batches in which a loss scale finds its level


def told(logger):
    return [(it.code, it.cause) for it in logger.findings]


class Loop(NamedTuple):
    """A scheduler that is stepped `times` an update, or with 0 once an epoch, while `when` says."""

    make: object
    times: int = 1
    when: object = lambda step: True
    total: int = 1000
    path: str = "plain"

    def run(self, **options):
        """The logger, and the update after which it first had a finding."""
        optimizer, found_at = optimizer_on(self.path), None
        scheduler, options = self.make(optimizer), {"total_steps": self.total} | options
        with taking(self.path), lrlog.attach(optimizer, [], steps_per_epoch=50, **options) as log:
            for step in range(self.total):
                for _ in range(self.times - 1):
                    scheduler.step()
                step_or_skip(optimizer, self.path == "skips" and step in SKIPPED)
                if self.when(step) and (self.times or step % 50 == 49):
                    scheduler.step()
                if found_at is None and step % 10 == 9 and log.flush() and log.findings:
                    found_at = step
        return log, found_at


class ByHand:
    def __init__(self, optimizer, rate):
        self.group, self.rate, self.count = optimizer.param_groups[0], rate, -1
        self.step()

    def step(self):
        self.count += 1
        self.group["lr"] = self.rate(self.count)


def by_hand(length, floor=0.0):
    return lambda optimizer: ByHand(optimizer, s.Cosine(0.1, length - 20, floor).with_warmup(20))


def left_behind(optimizer):
    old = torch.optim.SGD(optimizer.param_groups[0]["params"], 0.1)
    return torchs.CosineAnnealingLR(old, 1000)


def floored(optimizer):
    return torchs.LinearLR(optimizer, 1, 0.1, 1000)


def annealing(length):
    return lambda optimizer: torchs.CosineAnnealingLR(optimizer, length)


def never(step):
    return False


# The mistake; its code and cause; the update by which it is told; and the cure.
MISTAKES = {
    "by micro-batch": (
        Loop(lambda it: linear(it, 0, 1000), 4),
        "zero",
        "stepped-often",
        19,
        {"times": 1},
    ),
    "by micro-batch, to a floor": (Loop(floored, 4), "early", "stepped-often", 19, {"times": 1}),
    "a function by micro-batch": (Loop(by_hand(1000, 0.01), 4), "early", None, 350, {"times": 1}),
    "StepLR by update": (
        Loop(lambda it: torchs.StepLR(it, 7)),
        "vanished",
        "too-short",
        19,
        {"make": lambda it: torchs.StepLR(it, 7 * 50)},
    ),
    "ExponentialLR by update": (
        Loop(lambda it: torchs.ExponentialLR(it, 0.9)),
        "vanished",
        "too-short",
        19,
        {"times": 0},
    ),
    "MultiStepLR by update": (
        Loop(lambda it: torchs.MultiStepLR(it, [10, 15])),
        "early",
        "too-short",
        19,
        {"make": lambda it: torchs.MultiStepLR(it, [500, 750])},
    ),
    "a length in epochs": (
        Loop(annealing(20)),
        "rebound",
        "too-short",
        19,
        {"make": annealing(1000)},
    ),
    "by epoch": (Loop(annealing(1000), 0), "flat", "stepped-by-epoch", 159, {"times": 1}),
    "a warmup by epoch": (
        Loop(lambda it: linear(it, 100, 1000), 0),
        "zero",
        None,
        19,
        {"times": 1},
    ),
    "twice too long": (
        Loop(annealing(2000)),
        "unfinished",
        "too-long",
        19,
        {"make": annealing(1000)},
    ),
    "too long, by hand": (
        Loop(by_hand(4000)),
        "unfinished",
        "too-long",
        None,
        {"make": by_hand(1000)},
    ),
    "never stepped": (
        Loop(annealing(1000), when=never),
        "idle",
        "not-stepped",
        159,
        {"when": lambda step: True},
    ),
    "never stepped, without an end": (
        Loop(lambda it: torchs.StepLR(it, 7), 0, never),
        "idle",
        "not-stepped",
        None,
        {"when": lambda step: True},
    ),
    "dropped after its warmup": (
        Loop(lambda it: cosine(it, 100, 1000), when=lambda step: step < 100),
        "idle",
        "not-stepped",
        350,
        {"when": lambda step: True},
    ),
    "left on another optimizer": (
        Loop(left_behind),
        "idle",
        "not-stepped",
        189,
        {"make": annealing(1000)},
    ),
    "halved each epoch": (
        Loop(lambda it: torchs.ExponentialLR(it, 0.5), 0, total=2500),
        "vanished",
        None,
        159,
        {"make": lambda it: torchs.ExponentialLR(it, 0.9)},
    ),
    "a factor of 0": (
        Loop(lambda it: torchs.StepLR(it, 300, 0.0)),
        "zero",
        None,
        19,
        {"make": lambda it: torchs.StepLR(it, 300, 0.1)},
    ),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_a_loop(name, path, warned):
    loop, code, cause, in_time, cure = MISTAKES[name]
    if (name, path) == ("too long, by hand", "skips"):
        pytest.skip("only an exact fit tells a function's length, and skips leave gaps in it")
    loop = loop._replace(path=path)
    log, found_at = loop.run()
    assert told(log) == [(code, cause)] and codes(warned()) == [code]
    delay = 10 if path in ("skips", "quiet") else 0
    assert found_at is None if in_time is None else found_at <= in_time + delay
    assert [(it, it.cause) for it in lrlog.check(log.journal)] == [(log.findings[0], cause)]
    assert told(loop.run(checks=[code])[0]) == told(loop._replace(**cure).run()[0]) == []


HEALTHY = {
    "by epoch": Loop(annealing(20), 0),
    "a length in micro-batches": Loop(lambda it: linear(it, 40, 4000), 4),
    "a slow exponential": Loop(lambda it: torchs.ExponentialLR(it, 0.999), 0, total=500),
    "long restarts": Loop(lambda it: torchs.CosineAnnealingWarmRestarts(it, 48), 0, total=150),
    "a warmup that is dropped": Loop(
        lambda it: torchs.LinearLR(it, 0.01, total_iters=49), when=lambda step: step < 50
    ),
    "a late beginning": Loop(annealing(500), when=lambda step: step >= 500),
    "a late exponential": Loop(
        lambda it: torchs.ExponentialLR(it, 0.9), 0, lambda step: step > 700
    ),
    "one cycle": Loop(lambda it: torchs.OneCycleLR(it, 1.0, 1001, cycle_momentum=False)),
    "Noam": Loop(lambda it: torchs.LambdaLR(it, lambda n: min((n + 1) ** -0.5, (n + 1) / 1e3))),
    "a constant that is never stepped": Loop(transformers.get_constant_schedule, when=never),
    "a last epoch at 0": Loop(lambda it: torchs.LinearLR(it, 1, 0, 19), 0),
    "a line to a floor, by hand": Loop(lambda it: ByHand(it, s.Linear(0.1, 1000, 0.06))),
}


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", HEALTHY)
def test_the_healthy_run_beside_it_is_quiet(name, path):
    log, _ = HEALTHY[name]._replace(path=path).run()
    assert log.findings == lrlog.check(log.journal) == []


@pytest.mark.parametrize("options", [{"plan": True}, {"total_steps": None}], ids=str)
@pytest.mark.parametrize("name", HEALTHY)
def test_the_healthy_run_is_quiet_with_a_plan_or_without_a_length(name, options):
    log, _ = HEALTHY[name].run(**options)
    assert log.findings == lrlog.check(log.journal) == []


@pytest.mark.parametrize("times", [0, 1, 3])
def test_the_plan_is_drawn_at_the_pace_that_was_measured(times):
    log, _ = Loop(annealing(1000 * times or 20), times).run(plan=True, update_freq=1)
    applied = [point.value for point in lrlog.read(log.journal)]
    planned = lrlog.read(log.journal, plan=True)
    assert [it.value for it in planned] == pytest.approx([applied[it.step] for it in planned])
    assert planned[-1].step == 999


def test_looking_ahead_changes_nothing_and_calls_no_function_of_the_users():
    def train(is_logged):
        random.seed(1), torch.manual_seed(1)
        (weight, optimizer), calls = one_weight(), []
        own = torchs.LambdaLR(optimizer, lambda step: calls.append(step) or 1)
        scheduler = torchs.SequentialLR(optimizer, [own, annealing(90)(optimizer)], [10])
        with lrlog.attach(optimizer, total_steps=100 if is_logged else None, checks=is_logged):
            for _ in range(100):
                update(weight, optimizer), scheduler.step()
        return weight.item(), calls, scheduler.get_last_lr(), random.random(), torch.rand(1)

    assert train(True) == train(False)


@pytest.mark.parametrize(("end", "expected"), [(499, ["early"]), (502, [])])
def test_early_is_within_the_first_half(end, expected):
    assert [it.code for it in Loop(by_hand(end, 0.01)).run()[0].findings] == expected


@pytest.mark.parametrize(("last", "expected"), [(200, ["early"]), (205, [])])
def test_early_for_drops_is_within_the_first_fifth(last, expected):
    log, _ = Loop(lambda it: torchs.MultiStepLR(it, [100, last])).run()
    assert [it.code for it in log.findings] == expected


@pytest.mark.parametrize(
    ("factor", "since", "expected"),
    [(0.9e-5, 940, ["vanished"]), (1.1e-5, 940, []), (0.9e-5, 960, [])],
)
def test_vanished_is_under_a_hundred_thousandth_for_a_twentieth_of_the_run(factor, since, expected):
    points = [(step, "lr", factor if step >= since else 1.0, 0, None) for step in range(1000)]
    assert [it.code for it in lrlog.check(points)] == expected


@pytest.mark.parametrize(("begins", "expected"), [(600, []), (700, ["idle"])])
def test_idle_is_when_80_percent_is_out_of_reach(begins, expected):
    late = Loop(annealing(10), 0, when=lambda step: step >= begins - 50)
    assert [it.code for it in late.run()[0].findings] == expected


def test_the_last_few_zeros_of_a_cosine_in_float32_are_no_zero():
    steps = np.arange(190_000, 200_000)
    rates = np.float32(0.5) * (1 + np.cos(np.float32(np.pi) * np.float32(steps / 200_000)))
    assert (rates == 0).sum() > 10
    assert (
        lrlog.check(
            [(int(n), "lr", float(it), 0, None) for n, it in zip(steps, rates, strict=True)]
        )
        == []
    )


def test_a_schedule_of_the_users_is_not_judged_beyond_the_run(warned):
    class Down(s.Schedule):
        def _value(self, step):
            return 1 - step / 200

        __call__ = _value

    with lrlog.Recorder(schedule=Down()) as log:
        for step in range(200):
            log.record(step)
    assert log.findings == []


@pytest.mark.parametrize(("zero_from", "expected"), [(20, ["zero"]), (0, []), (200, [])])
def test_one_of_two_optimizers_at_0_unless_it_is_frozen_from_the_start(zero_from, expected):
    (a, first), (b, second) = one_weight(), one_weight()
    with lrlog.attach({"g": first, "d": second}) as log:
        for step in range(200):
            second.param_groups[0]["lr"] = 0.1 * (step < zero_from)
            update(a, first), update(b, second)
    assert [it[:2] for it in log.findings] == [(it, "learning_rate/d") for it in expected]


@pytest.mark.parametrize("total", [100, 500])
@pytest.mark.parametrize("is_driven", [False, True])
def test_a_gans_optimizers_each_have_their_own_length(is_driven, total):
    (a, first), (b, second) = one_weight(), one_weight()
    own = [] if is_driven else [annealing(100)(first), annealing(500)(second)]
    schedule = {"g": s.Cosine(0.1, 100), "d": s.Cosine(0.1, 500)} if is_driven else None
    with lrlog.attach({"g": first, "d": second}, total_steps=total, schedule=schedule) as log:
        for step in range(500):
            update(b, second), own and own[1].step()
            if step % 5 == 4:
                update(a, first), own and own[0].step()
    assert log.findings == lrlog.check(log.journal) == []


def test_driving_from_another_tools_checkpoint_is_judged_from_there():
    weight, optimizer = one_weight(kind=torch.optim.Adam)
    update(weight, optimizer, 170)
    schedule = s.Chain([0.0, s.Cosine(0.1, 30)], [170])
    with lrlog.attach(optimizer, schedule=schedule, total_steps=200) as log:
        update(weight, optimizer, 30)
    assert log.findings == []


def resumed(make, second_rate=0.1, is_logged=True, attach_first=True, then=None, done=40):
    saved = None
    for rate, updates in ((0.1, done), (second_rate, 15)):
        weight, optimizer = one_weight(rate, torch.optim.Adam)
        parts, options = [optimizer, *filter(None, [make(optimizer)])], {"total_steps": 200}
        log = attach_first and (is_logged or saved) and lrlog.attach(optimizer, **options)
        for part, state in zip(parts, saved or (), strict=False):
            part.load_state_dict(state)
        if saved and then:
            then(*parts)
        log = log or ((is_logged or saved) and lrlog.attach(optimizer, **options))
        for _ in range(updates):
            update(weight, optimizer)
            for scheduler in parts[1:]:
                scheduler.step(*[1.0] * isinstance(scheduler, torchs.ReduceLROnPlateau))
        saved = copy.deepcopy([part.state_dict() for part in parts])
        if log:
            log.close()
    return log


@pytest.mark.parametrize("attach_first", [False, True])
@pytest.mark.parametrize("is_logged", [False, True])
@pytest.mark.parametrize("make", [lambda it: linear(it, 0, 200), lambda it: None])
def test_a_resume_with_a_new_rate(make, is_logged, attach_first):
    def cure(optimizer, scheduler=None):
        group = optimizer.param_groups[0]
        group["lr"] /= 10
        if scheduler:
            group["initial_lr"], scheduler.base_lrs = 0.01, [0.01]

    log = resumed(make, 0.01, is_logged, attach_first)
    assert told(log) == [("overridden", "checkpoint")]
    assert "asked for a rate of 0.01, but it trains with 0.1" in log.findings[0].message
    assert told(resumed(make, 0.01, is_logged, attach_first, cure)) == []
    assert told(resumed(make, 0.1, is_logged, attach_first)) == []


@pytest.mark.parametrize("is_logged", [False, True])
def test_a_resumed_plateau_is_quiet(is_logged):
    assert told(resumed(lambda it: torchs.ReduceLROnPlateau(it, factor=0.9), 0.1, is_logged)) == []


def test_a_resume_at_the_end_of_a_decay():
    log = resumed(lambda it: torchs.LinearLR(it, 1, 1e-8, 40))
    assert told(log) == [("vanished", "too-short")]


def test_a_cosine_on_a_rate_that_has_reached_0_gets_no_cause():
    weight, optimizer = one_weight(0.0)
    scheduler = annealing(100)(optimizer)
    with lrlog.attach(optimizer, total_steps=100) as log:
        for _ in range(100):
            update(weight, optimizer), scheduler.step()
    assert told(log) == [("zero", None)]


@pytest.mark.parametrize(
    ("mode", "metric", "expected"),
    [
        ("min", math.sqrt, [("plateau", None)]),
        ("max", math.sqrt, []),
        ("max", lambda n: min(n, 1), []),
    ],
)
def test_a_plateau_whose_metric_never_gets_better(mode, metric, expected):
    weight, optimizer = one_weight()
    scheduler = torchs.ReduceLROnPlateau(optimizer, mode, 0.5, patience=2, cooldown=1)
    with lrlog.attach(optimizer) as log:
        for epoch in range(12):
            update(weight, optimizer, 10), scheduler.step(metric(epoch))
    assert told(log) == expected


def in_lightning(configure, rate=0.1, callbacks=(), checkpoint=None, options=None, **arguments):
    module, ours = module_for(CONSTANT), for_lightning.LearningRateLoggingCallback(**options or {})
    optimizer = torch.optim.SGD(module.parameters(), rate)
    module.configure_optimizers = lambda: ([optimizer], [configure(optimizer)])
    module.on_train_epoch_end = lambda: module.log("val_acc", 0.5)
    arguments = {"max_epochs": 4, "logger": False, "callbacks": [ours, *callbacks]} | arguments
    (trainer := lightning.Trainer(**QUIET, **arguments)).fit(module, ckpt_path=checkpoint)
    trainer.save_checkpoint("last.ckpt")
    return ours


@pytest.mark.parametrize(
    "make",
    [lambda it: cosine(it, 10, 48), lambda it: torchs.LambdaLR(it, lambda n: min(n / 10, 1))],
)
def test_lightnings_default_interval_with_a_warmup_in_updates(make):
    assert told(in_lightning(make)) == [("zero", "stepped-by-epoch")]
    assert told(in_lightning(lambda it: {"scheduler": make(it), "interval": "step"})) == []


def test_lightning_resumed_with_a_new_rate():
    for rate, expected in ((0.01, [("overridden", "checkpoint")]), (0.1, [])):
        in_lightning(annealing(4), callbacks=[], max_steps=24)
        assert told(in_lightning(annealing(4), rate, checkpoint="last.ckpt")) == expected


@pytest.mark.parametrize(
    ("mode", "expected"), [("min", [("plateau", "plateau-mode")]), ("max", [])]
)
def test_a_mode_that_the_metrics_name_contradicts(mode, expected):
    def configure(optimizer):
        return {"scheduler": torchs.ReduceLROnPlateau(optimizer, mode), "monitor": "val_acc"}

    assert told(in_lightning(configure)) == expected
    theirs = keras.callbacks.ReduceLROnPlateau("val_accuracy", mode=mode)
    assert told(in_keras(0.1, [theirs])) == expected


@pytest.mark.parametrize(
    ("metric", "right", "wrong"),
    [("dice_loss1", "min", "max"), ("val_acc1", "max", "min"), ("val_f1", "max", "min")],
)
@pytest.mark.filterwarnings("ignore:Learning rate reduction is conditioned")
def test_a_digit_in_a_metrics_name_does_not_hide_its_mode(metric, right, wrong):
    def findings(mode):
        return told(in_keras(0.1, [keras.callbacks.ReduceLROnPlateau(metric, mode=mode)]))

    assert (findings(right), findings(wrong)) == ([], [("plateau", "plateau-mode")])


def test_lightning_with_an_uneven_frequency_or_an_early_stop_is_quiet():
    uneven = {"interval": "step", "frequency": 5}
    ours = in_lightning(
        lambda it: {"scheduler": annealing(8)(it), **uneven}, options={"plan": True}
    )
    assert ours.findings == lrlog.read(ours.journal, plan=True) == []
    stop = lightning.pytorch.callbacks.EarlyStopping("val_acc", patience=1)
    assert told(in_lightning(annealing(10), callbacks=[stop], max_epochs=100)) == []


def in_trainer(rate=0.1, stop=None, checkpoint=None, **arguments):
    ours = for_trainer.LearningRateLoggingCallback()
    settings = {"lr_scheduler_type": "linear", "max_steps": 48, "learning_rate": rate} | arguments
    given = trainer_for(CONSTANT, [], **settings)
    model = Ledger(Situation("long", "constant", accumulation=4))
    trainer = Trainer(
        model, given.args, train_dataset=given.train_dataset, callbacks=[ours, StopAt(stop)]
    )
    trainer.train(checkpoint)
    return ours


def test_the_trainers_warmup_that_is_longer_than_the_run():
    (finding,) = in_trainer(warmup_steps=500, stop=1).findings
    assert (finding.code, finding.cause) == ("unfinished", "too-long")
    assert "has warmup_steps=500, but" in finding.message
    assert finding.message.endswith("Set warmup_steps=5.")
    assert in_trainer(warmup_steps=5).findings == []


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {}, []),
        ({}, {"rate": 0.01}, [("overridden", "checkpoint")]),
        ({"save_only_model": True}, {}, [("jump", "not-restored")]),
        ({}, {"max_steps": 96}, [("jump", None)]),
    ],
)
def test_the_trainers_resumes(first, second, expected):
    in_trainer(stop=20, **first)
    assert told(in_trainer(checkpoint="output/checkpoint-20", **second)) == expected


def test_weight_averagings_last_pass_is_no_part_of_the_run():
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm1d(1)

        def training_step(self, batch, index):
            return self.norm(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    ours = for_lightning.LearningRateLoggingCallback(schedule=s.Cosine(0.1, 80))
    averaging = lightning.pytorch.callbacks.StochasticWeightAveraging(0.01)
    trainer = lightning.Trainer(max_epochs=4, logger=False, callbacks=[ours, averaging], **QUIET)
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(40, 1), 2))
    assert ours.findings == []


def test_optaxs_schedule_is_checked_before_the_first_update():
    import optax

    from lrlog.integrations.optax import StateRecorder

    for length, expected in ((20, [("zero", None)]), (100, [])):
        with StateRecorder([], rate=optax.linear_schedule(1, 0, length), total_steps=100) as log:
            assert log.flush() and told(log) == expected


def test_a_second_train_and_an_optimizer_with_a_rate_of_its_own_are_quiet():
    ours = for_trainer.LearningRateLoggingCallback()
    model = Ledger(Situation("long", "constant", accumulation=2))
    trainer = trainer_for(CONSTANT, [ours], model, lr_scheduler_type="cosine", learning_rate=1e-5)
    for _ in range(2):
        trainer.train()
        assert ours.findings == []


def in_keras(rate, callbacks=(), accumulation=None, **options):
    model, data = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), np.zeros((100, 1))
    model.compile(keras.optimizers.SGD(rate, gradient_accumulation_steps=accumulation), "mse")
    ours = for_keras.LearningRateLoggingCallback(**options)
    model.fit(data, data, batch_size=1, verbose=0, callbacks=[ours, *callbacks])
    return ours


def test_kerass_schedules():
    decay = keras.optimizers.schedules.CosineDecay
    assert told(in_keras(decay(0.01, 10, alpha=0.01))) == [("early", "too-short")]
    assert told(in_keras(decay(0.01, 50), accumulation=2)) == [("zero", "stepped-often")]
    assert (
        told(in_keras(decay(0.01, 100), accumulation=2)) == told(in_keras(decay(0.01, 100))) == []
    )
    with pytest.raises(lrlog.ScheduleError, match="Set decay_steps=100"):
        in_keras(decay(0.01, 10), checks="raise")


def test_raise_stops_a_run_early_but_never_at_its_last_update():
    with pytest.raises(lrlog.ScheduleError, match="4 times per update") as error:
        MISTAKES["by micro-batch"][0].run(checks={"zero": "raise", "default": "ignore"})
    assert pickle.loads(pickle.dumps(error.value)).finding.cause == "stepped-often"
    with lrlog.Recorder(checks="raise", total_steps=3) as log:
        for step, rate in enumerate([0.1, 0.1, -0.1]):
            log.record(step, rate)
    assert told(log) == [("negative", None)]


@pytest.mark.parametrize("checks", ["rasie", {"zero": "stop"}, {"zeros": "raise"}, 3])
def test_checks_of_another_form_are_refused(checks):
    with pytest.raises(ValueError, match=r"There is no|checks"):
        lrlog.Recorder(checks=checks)


ACCELERATE = """
import sys, accelerate, torch, transformers, lrlog
accelerator = accelerate.Accelerator(cpu=True)
for length in (200, 100):
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler = transformers.get_cosine_schedule_with_warmup(optimizer, 0, length)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    try:
        with lrlog.attach(optimizer, [], total_steps=100, checks="raise", plan=True):
            for step in range(100):
                accelerator.backward(model(torch.ones(1)).sum())
                optimizer.step(), scheduler.step()
    except lrlog.ScheduleError as error:
        sys.stdout.write(f"{length} {step} {error.finding.cause} {error}\\n")
"""


def test_on_two_ranks_a_prepared_scheduler_is_judged_at_its_pace_and_both_stop_at_once():
    launch = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2
    first, second = run(
        *launch, "--local-addr", "127.0.0.1", script(ACCELERATE)
    ).stdout.splitlines()
    assert first == second and first.startswith("100 12 stepped-often [rebound]")
    assert first.endswith("once for each process. Set num_training_steps=200.")


def test_a_finding_reaches_each_tracker_and_the_command(mlflow_store, command):
    with wandb.init() as theirs, mlflow.start_run() as active:
        sinks = [lrlog.TensorBoardSink("tb"), lrlog.MLflowSink(), lrlog.WandbSink()]
        with lrlog.Recorder(sinks, schedule=s.Cosine(0.1, 20), total_steps=50, end_step=2) as log:
            log.record(0)
        (finding,) = log.findings
        assert theirs.summary["lrlog/finding/zero"] == finding.message
    assert (
        mlflow_store.get_run(active.info.run_id).data.tags["lrlog.finding.zero"] == finding.message
    )
    (text,) = EventAccumulator("tb").Reload().Tensors("lrlog/finding/zero")
    assert text.tensor_proto.string_val[0].decode().split() == finding.message.split()
    for source in ("tb", log.journal, f"mlflow:{active.info.run_id}"):
        (printed,) = json.loads(command("check", source, "--json", status=1))
        assert printed == finding._asdict() and printed["cause"] == "too-short"


def test_check_says_what_it_could_not_check():
    with lrlog.attach(torch.optim.SGD([parameter()], 0.1), journal="run.jsonl") as log:
        log.record(0, 0.1)
    said = run(sys.executable, "-m", "lrlog", "check", "run.jsonl").stderr
    assert "not checked: early, unfinished" in said and "--total-steps" in said
