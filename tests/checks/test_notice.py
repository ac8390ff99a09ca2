"""lrlog says so when it does not check something, and names what the user can pass."""

import sys

import keras
import numpy as np
import optax
import pytest

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback
from lrlog.integrations.optax import StateRecorder
from support import run
from support.runs import file


class Halving(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 * 0.5 ** (keras.ops.cast(step, "float32") / 4)


def in_keras(is_users, **options):
    schedule = Halving() if is_users else keras.optimizers.schedules.ExponentialDecay(0.1, 4, 0.5)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(schedule), "mse")
    callbacks = [LearningRateLoggingCallback([], **options)]
    model.fit(np.zeros((4, 1)), np.zeros(4), batch_size=1, callbacks=callbacks, verbose=0)


def in_optax(is_users, **options):
    built_in = optax.exponential_decay(0.1, 4, 0.5)
    rate = (lambda step: built_in(step)) if is_users else built_in
    optimizer, weights = optax.sgd(rate), np.zeros(1)
    state = optimizer.init(weights)
    with StateRecorder([], rate=rate, total_steps=4, **options) as log:
        for _ in range(4):
            _, state = optimizer.update(weights, state)
            log.observe(state)


def under_schedule(is_users, **options):
    built_in = lrlog.schedules.Linear(0.1, 4)
    schedule = (lambda step: built_in(step)) if is_users else built_in
    with lrlog.Recorder([], schedule=schedule, total_steps=4, **options) as log:
        for step in range(4):
            log.record(step)


@pytest.mark.parametrize("train", [in_keras, in_optax, under_schedule])
def test_the_notice_names_plan_and_comes_only_where_that_would_help(train, warned):
    train(is_users=False)
    train(is_users=True, plan=True)
    train(is_users=True, checks=False)
    assert warned() == []
    train(is_users=True)
    (notice,) = warned()
    assert "runs your own code" in notice and "plan=True" in notice


def test_a_plain_number_is_not_the_users_code(warned):
    optimizer, weights = optax.adam(0.1), np.zeros(1)
    state = optimizer.init(weights)
    with StateRecorder([], rate=0.1, total_steps=100) as log:
        for _ in range(100):
            _, state = optimizer.update(weights, state)
            log.observe(state)
    with lrlog.Recorder([], schedule=0.1, total_steps=100) as log:
        log.record(0)
    assert warned() == []


def test_a_total_that_cannot_be_compared_with_epochs_is_not_dropped_in_silence():
    log = file("a.csv", "epoch,lr\n1,0.1\n2,0.09\n3,0.08\n")
    printed = run(sys.executable, "-m", "lrlog", "check", log, "--total-steps", "200").stderr
    assert "unfinished" in printed and "this log counts epochs" in printed
