"""Each cause's advice, followed to the letter, gives the curve that was meant."""

import copy
import math
import re
from pathlib import Path

import keras
import lightning
import numpy as np
import pytest
import torch
import transformers
from torch.optim import lr_scheduler as torchs
from transformers import get_linear_schedule_with_warmup as linear

import lrlog
from lrlog.integrations import keras as for_keras
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import close_to, values
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.torch_training import Ledger, one_weight, update
from support.trainer_training import StopAt, Trainer, trainer_for

pytestmark = pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")

CONSTANT = Situation("constant", "constant")  # 4 epochs of 12 updates


def only(log, code, cause):
    """The message of the one finding."""
    assert [(finding.code, finding.cause) for finding in log.findings] == [(code, cause)]
    return log.findings[0].message


def settings_in(message):
    """The arguments that the sentence "Set ..." names."""
    advice = message.rpartition(" Set ")[2]
    return {name: int(value) for name, value in re.findall(r"(\w+)=\[?(\d+)", advice)}


def line(total, warmup=0, peak=0.1):
    return [
        peak * (step / warmup if step < warmup else (total - step) / (total - warmup))
        for step in range(total)
    ]


def cosine(total, peak=0.1):
    return [peak * (1 + math.cos(math.pi * step / total)) / 2 for step in range(total)]


def loop(make, times=1, by_epoch=False, updates=300, **options):
    """The logger, and how far the weight moved in each update of 15 epochs of 20."""
    weight, optimizer = one_weight()
    scheduler, moves = make(optimizer), []
    options = {"total_steps": 300, "steps_per_epoch": 20} | options
    with lrlog.attach(optimizer, [], **options) as log:
        for step in range(updates):
            moves += update(weight, optimizer)
            for _ in range(step % 20 == 19 if by_epoch else times):
                scheduler.step()
    return log, moves


def is_cured(result, curve):
    log, rates = result
    return log.findings == [] and rates == pytest.approx(curve, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize(
    ("wrong", "code", "cause", "warmup"),
    [
        ((120, 1200), "unfinished", "too-long", 30),
        ((10, 1200), "unfinished", "too-long", 10),
        ((500, 400), "unfinished", "too-long", 30),
        ((10, 100), "zero", "too-short", 10),
        ((1, 15), "zero", "too-short", 20),  # Both count epochs.
    ],
)
def test_a_wrong_length_and_its_warmup(wrong, code, cause, warmup):
    arguments = dict(zip(["num_warmup_steps", "num_training_steps"], wrong, strict=True))
    log, _ = loop(lambda optimizer: linear(optimizer, **arguments))
    arguments |= settings_in(only(log, code, cause))
    assert is_cured(loop(lambda optimizer: linear(optimizer, **arguments)), line(300, warmup))


@pytest.mark.parametrize(
    ("warmup", "length", "code", "cause", "meant"),
    [(120, 1080, "unfinished", "too-long", 30), (10, 50, "rebound", "too-short", 10)],
)
def test_a_sequence_of_the_wrong_length(warmup, length, code, cause, meant):
    arguments = {"total_iters": warmup, "T_max": length, "milestones": warmup}

    def make(optimizer):
        first = torchs.LinearLR(optimizer, 1e-9, total_iters=arguments["total_iters"])
        last = torchs.CosineAnnealingLR(optimizer, arguments["T_max"])
        return torchs.SequentialLR(optimizer, [first, last], [arguments["milestones"]])

    arguments |= settings_in(only(loop(make)[0], code, cause))
    assert is_cured(loop(make), line(300, meant)[:meant] + cosine(300 - meant))


def test_a_length_in_epochs_has_two_cures():
    log, _ = loop(lambda optimizer: torchs.CosineAnnealingLR(optimizer, 15))
    message = only(log, "rebound", "too-short")
    cured = loop(lambda optimizer: torchs.CosineAnnealingLR(optimizer, **settings_in(message)))
    assert is_cured(cured, cosine(300)) and message.endswith("or step it once per epoch.")
    by_epoch = loop(lambda optimizer: torchs.CosineAnnealingLR(optimizer, 15), by_epoch=True)
    assert is_cured(by_epoch, np.repeat(cosine(15), 20))


def test_drops_that_count_epochs():
    def make(optimizer):
        return torchs.StepLR(optimizer, 5)

    assert "step it once per epoch" in only(loop(make)[0], "vanished", "too-short")
    assert is_cured(loop(make, by_epoch=True), np.repeat([0.1, 0.01, 0.001], 100))


def test_a_run_that_has_passed_its_stated_length_is_given_no_length():
    def make(optimizer):
        return torchs.PolynomialLR(optimizer, 100)

    message = only(loop(make, updates=400, total_steps=100)[0], "zero", "too-short")
    assert "has gone past total_steps=100" in message and " Set " not in message
    assert "raise both total_iters and total_steps" in message
    cured = loop(lambda new: torchs.PolynomialLR(new, 400), updates=400, total_steps=400)
    assert is_cured(cured, line(400))


def test_stepping_too_often_too_rarely_or_never():
    def make(optimizer):
        return torchs.CosineAnnealingLR(optimizer, 300)

    assert "Step it only once" in only(loop(make, times=4)[0], "rebound", "stepped-often")
    by_epoch = only(loop(make, by_epoch=True)[0], "flat", "stepped-by-epoch")
    assert "Step it after each update" in by_epoch and " Set " not in by_epoch
    assert "Call its step() after" in only(loop(make, times=0)[0], "idle", "not-stepped")
    assert is_cured(loop(make), cosine(300))


def test_stepping_by_epoch_with_a_wrong_length_too():
    log, _ = loop(lambda optimizer: torchs.CosineAnnealingLR(optimizer, 1200), by_epoch=True)
    arguments = settings_in(only(log, "flat", "stepped-by-epoch"))
    assert is_cured(loop(lambda new: torchs.CosineAnnealingLR(new, **arguments)), cosine(300))


def resume(rate=0.1, loads_scheduler=True, after_loading=None):
    weight, optimizer = one_weight()
    scheduler = linear(optimizer, 0, 100)
    with lrlog.attach(optimizer, [], total_steps=100):
        for _ in range(60):
            update(weight, optimizer), scheduler.step()
        saved = copy.deepcopy([optimizer.state_dict(), scheduler.state_dict()])
    weight, optimizer = one_weight(rate)
    scheduler, moves = linear(optimizer, 0, 100), []
    optimizer.load_state_dict(saved[0])
    if loads_scheduler:
        scheduler.load_state_dict(saved[1])
    if after_loading:
        after_loading(optimizer, scheduler)
    with lrlog.attach(optimizer, [], total_steps=100) as log:
        for _ in range(40):
            moves += update(weight, optimizer)
            scheduler.step()
    return log, moves


def test_a_scheduler_that_was_not_restored():
    assert "load both" in only(resume(loads_scheduler=False)[0], "jump", "not-restored")
    assert is_cured(resume(), line(100)[60:])


def test_a_rate_that_the_checkpoint_replaced():
    def multiply(optimizer, scheduler):
        for group in optimizer.param_groups:
            group["lr"] *= 0.01 / 0.1
            group["initial_lr"] *= 0.01 / 0.1
        scheduler.base_lrs = [rate * 0.01 / 0.1 for rate in scheduler.base_lrs]

    assert "by the new rate divided by" in only(resume(0.01)[0], "overridden", "checkpoint")
    assert is_cured(resume(0.01, after_loading=multiply), line(100, peak=0.01)[60:])


@pytest.mark.parametrize("decay", [line(400, peak=1), cosine(400, peak=1)], ids=["line", "cosine"])
@pytest.mark.parametrize("stride", [1, 20])
def test_a_logged_warmup_that_lasts_the_whole_run_times_a_decay(decay, stride, command):
    def check(warmup, status):
        rates = [0.1 * min((step + 1) / warmup, 1) * decay[step] for step in range(400)]
        rows = [f"{step},{rates[step]:.3g}\n" for step in range(stride - 1, 400, stride)]
        Path("log.csv").write_text("step,lr\n" + "".join(rows))
        return command("check", "log.csv", "--total-steps", 400, status=status)

    for warmup in (400, 2000):
        printed = check(warmup, status=1)
        assert printed.startswith("[unfinished]") and "such as 40 updates" in printed
    check(40, status=0)


# Plateau schedulers in a plain loop.


def on_plateau(rates, min_lr, warmup=None, done=0):
    groups = [{"params": [torch.zeros(1)], "lr": rate} for rate in rates]
    optimizer = torch.optim.SGD(groups, max(rates))
    scheduler = torchs.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, min_lr=min_lr)
    with lrlog.attach(optimizer, sink := lrlog.MemorySink(update_freq=1), step=done) as log:
        for step in range(4):
            if warmup:
                optimizer.param_groups[0]["lr"] = warmup[step]
            optimizer.step()
            scheduler.step(2 - min(step, 1))
    return log, values(sink.points)


def test_a_floor_that_allows_no_cut():
    for rates in ([0.1], [0.01], [0.1, 0.0]):
        assert "min_lr=0.1 is not below" in only(
            on_plateau(rates, 0.1)[0], "ignored", "configuration"
        )
    assert is_cured(on_plateau([0.1], 0.1 / 100), [0.1, 0.1, 0.1, 0.05])


@pytest.mark.parametrize(
    "arguments",
    [
        {"rates": [0.0], "warmup": [0, 0, 0.5, 1]},
        {"rates": [1e-6], "warmup": [1e-6, 0.3, 0.6, 1]},
        {"rates": [1.0], "warmup": [0.01, 0.01, 0.5, 1]},
        {"rates": [0.1], "done": 50},
        {"rates": [0.0, 1.0]},
    ],
    ids=["a warmup from 0", "from near 0", "by epoch", "a resume at the floor", "a frozen group"],
)
def test_a_floor_that_will_be_of_use_is_quiet(arguments):
    assert on_plateau(min_lr=0.1, **arguments)[0].findings == []


# Lightning.


def in_lightning(configure, on_batch_end=None):
    sink = lrlog.MemorySink(update_freq=1)
    module, callback = module_for(CONSTANT), for_lightning.LearningRateLoggingCallback(sink)
    module.configure_optimizers = lambda: configure(torch.optim.SGD(module.parameters(), 0.1))
    module.on_train_epoch_end = lambda: module.log("val_acc", float(module.current_epoch))
    if on_batch_end:
        module.on_train_batch_end = lambda *arguments: on_batch_end()
    lightning.Trainer(max_epochs=4, logger=False, callbacks=[callback], **QUIET).fit(module)
    return callback, values(sink.points)


def under_the_right_key(scheduler, **settings):
    settings = {"scheduler": scheduler, "interval": "step"} | settings
    return {"optimizer": scheduler.optimizer, "lr_scheduler": settings}


@pytest.mark.filterwarnings("ignore:Found unsupported keys")
@pytest.mark.parametrize(
    ("warmup", "is_kept", "code", "cause"),
    [
        (0, False, "idle", "not-stepped"),
        (0, True, "idle", "not-stepped"),
        (5, False, "zero", "not-stepped"),
        (5, True, "zero", None),  # The module might step it by hand, once per epoch.
    ],
)
def test_a_scheduler_under_the_wrong_key(warmup, is_kept, code, cause):
    kept = []

    def configure(optimizer):
        scheduler = linear(optimizer, warmup, 48)
        kept.append(scheduler if is_kept else None)
        return {"optimizer": optimizer, "scheduler": scheduler}

    message = only(in_lightning(configure)[0], code, cause)
    assert "Lightning was given none" in message and '"lr_scheduler"' in message
    cured = in_lightning(lambda optimizer: under_the_right_key(linear(optimizer, warmup, 48)))
    assert is_cured(cured, line(48, warmup))


def test_no_scheduler_or_one_that_the_module_steps_is_quiet():
    kept = []

    def configure(optimizer):
        kept.append(linear(optimizer, 5, 48))
        return optimizer

    assert is_cured(in_lightning(configure, lambda: kept[0].step()), line(48, 5))
    assert is_cured(in_lightning(lambda optimizer: optimizer), [0.1] * 48)


def test_a_frequency_that_no_epoch_reaches():
    def with_frequency(**settings):
        return in_lightning(lambda new: under_the_right_key(torchs.StepLR(new, 1), **settings))

    callback, rates = with_frequency(frequency=24)
    assert "only 12 batches" in only(callback, "ignored", "configuration") and set(rates) == {0.1}
    assert is_cured(with_frequency(frequency=2, interval="epoch"), np.repeat([0.1, 0.01], 24))
    assert with_frequency(frequency=12)[0].findings == []


def test_a_mode_that_the_metric_contradicts():
    def with_mode(mode):
        def configure(optimizer):
            plateau = torchs.ReduceLROnPlateau(optimizer, mode, patience=0)
            return under_the_right_key(plateau, interval="epoch", monitor="val_acc")

        return in_lightning(configure)

    (mode,) = re.findall(r'Set mode="(\w+)"', only(with_mode("min")[0], "plateau", "plateau-mode"))
    assert is_cured(with_mode(mode), [0.1] * 48)


# The Trainer.


def in_trainer(stop=None, checkpoint=None, make=None, **arguments):
    sink = lrlog.MemorySink(update_freq=1)
    callback = for_trainer.LearningRateLoggingCallback(sink)
    settings = {"lr_scheduler_type": "linear", "max_steps": 48, "learning_rate": 0.1} | arguments
    given = trainer_for(CONSTANT, [], **settings)
    model = Ledger(Situation("long", "constant", accumulation=4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = Trainer(
        model,
        given.args,
        train_dataset=given.train_dataset,
        eval_dataset=given.train_dataset,
        callbacks=[callback, StopAt(stop)],
        optimizers=(optimizer, make(optimizer)) if make else (None, None),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(checkpoint)
    return callback, values(sink.points)


def test_the_trainers_warmup_that_outlasts_the_run():
    message = only(in_trainer(warmup_steps=500, stop=1)[0], "unfinished", "too-long")
    assert is_cured(in_trainer(**settings_in(message)), line(48, 5))


def test_a_warmup_for_a_shape_that_has_none():
    callback, rates = in_trainer(lr_scheduler_type="constant", warmup_steps=8, stop=1)
    message = only(callback, "ignored", "configuration")
    assert message.startswith("warmup_steps=8 has no effect") and rates == [0.1]
    (shape,) = re.findall(r'Use lr_scheduler_type="(\w+)"', message)
    meant = line(48, 8)[:8] + [0.1] * 40
    assert is_cured(in_trainer(lr_scheduler_type=shape, warmup_steps=8), meant)

    def make(optimizer):
        return transformers.get_constant_schedule_with_warmup(optimizer, 8)

    assert is_cured(in_trainer(lr_scheduler_type="constant", warmup_steps=8, make=make), meant)


def test_a_warmup_for_the_trainers_plateau_scheduler():
    plateau = {"lr_scheduler_type": "reduce_lr_on_plateau", "eval_strategy": "epoch", "stop": 3}
    callback, rates = in_trainer(warmup_steps=8, **plateau)
    assert "has no warmup" in only(callback, "ignored", "configuration") and rates == [0.1] * 3
    assert in_trainer(**plateau)[0].findings == []


def test_keywords_that_the_shape_never_receives():
    keywords = {"lr_scheduler_kwargs": {"min_lr": 0.01}, "warmup_steps": 0}
    callback, _ = in_trainer(lr_scheduler_type="constant_with_warmup", stop=1, **keywords)
    assert only(callback, "ignored", "configuration").startswith("lr_scheduler_kwargs has no")
    cured = in_trainer(lr_scheduler_type="cosine_with_min_lr", **keywords)
    assert is_cured(cured, [0.01 + rate for rate in cosine(48, 0.09)])


def test_a_checkpoint_that_train_was_not_given():
    named = {"resume_from_checkpoint": "output/checkpoint-20"}
    assert is_cured(in_trainer(stop=20, **named), line(48)[:20])  # It does not exist yet.
    message = only(in_trainer(stop=1, **named)[0], "ignored", "configuration")
    assert "train(resume_from_checkpoint=args.resume_from_checkpoint)" in message
    assert is_cured(in_trainer(checkpoint="output/checkpoint-20", **named), line(48)[20:])


def test_a_resume_with_more_steps_says_that_the_schedule_was_stretched():
    in_trainer(stop=48)
    message = only(in_trainer(checkpoint="output/checkpoint-48", max_steps=96)[0], "jump", None)
    assert "from 0 to 0.05" in message
    assert "the run was made longer, so that the schedule was stretched to 96 steps" in message


# Keras.


def in_keras(rate, callbacks=(), accumulation=None, epochs=1, batches=100, model=None):
    if model is None:
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(rate, gradient_accumulation_steps=accumulation), "mse")
    sink, data = lrlog.MemorySink(update_freq=1), np.zeros((batches, 1))
    callback = for_keras.LearningRateLoggingCallback(sink)
    model.fit(data, data, batch_size=1, epochs=epochs, verbose=0, callbacks=[callback, *callbacks])
    return callback, values(sink.points)


def test_a_keras_schedule_that_counts_updates_under_accumulation():
    def decay(**arguments):
        return keras.optimizers.schedules.CosineDecay(0.0, warmup_target=0.1, **arguments)

    callback, _ = in_keras(decay(decay_steps=45, warmup_steps=5), accumulation=2)
    arguments = settings_in(only(callback, "zero", "stepped-often"))
    by_batch = line(100, 10)[:10] + cosine(90)
    callback, rates = in_keras(decay(**arguments), accumulation=2)
    assert callback.findings == [] and rates == pytest.approx(by_batch[1::2], abs=1e-7)


def test_a_keras_function_that_compounds():
    def with_function(function):
        return in_keras(0.1, [keras.callbacks.LearningRateScheduler(function)], None, 50, 2)

    callback, _ = with_function(lambda epoch, rate: rate * 0.9 ** (epoch // 5))
    assert "passes the current rate to your function" in only(callback, "vanished", None)
    callback, rates = with_function(lambda epoch, rate: 0.1 * 0.9 ** (epoch // 5))
    assert callback.findings == []
    assert rates == close_to([0.1 * 0.9 ** (step // 10) for step in range(100)])


def test_a_keras_floor_that_allows_no_cut():
    def plateau(min_lr):
        return keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_lr=min_lr)

    # As float32, the rate is a little above 0.001.
    callback, rates = in_keras(0.001, [plateau(0.001)], epochs=3, batches=1)
    assert "min_lr=0.001" in only(callback, "ignored", "configuration")
    assert rates == close_to([0.001] * 3)
    callback, rates = in_keras(0.001, [plateau(0.001 / 100)], epochs=3, batches=1)
    assert callback.findings == [] and rates == close_to([0.001, 0.001, 0.0005])
    at_the_floor = in_keras(None, [plateau(0.001)], batches=1, model=callback.model)
    assert at_the_floor[0].findings == []
    warmup = keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.001 * (epoch + 1))
    assert in_keras(0.001, [warmup, plateau(0.001)], epochs=3, batches=1)[0].findings == []
