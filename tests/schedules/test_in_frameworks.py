"""Our schedules as traced code, and beside the frameworks' own."""

import jax
import keras
import numpy as np
import optax
import pytest
import tensorflow as tf
import torch
from torch.optim import lr_scheduler

import lrlog
from lrlog import schedules as s
from support import values
from support.shapes import SHAPES
from support.torch_training import one_weight, update

TRACERS = {
    "torch": lambda schedule, steps: schedule(torch.tensor(steps)),
    "jax.jit": lambda schedule, steps: jax.jit(schedule)(np.int32(steps)),
    "tf.function": lambda schedule, steps: tf.function(schedule)(tf.constant(steps)),
    "xla": lambda schedule, steps: tf.function(schedule, jit_compile=True)(tf.constant(steps)),
}
TRAPS = {
    "past 2**24": (s.Piecewise([2**24], [1, 2]), [2**24, 2**24 + 1]),
    "the end of a long cosine": (s.Cosine(1, 10**6), [10**6 - 100, 10**6 - 1]),
    "a long slow decay": (s.Exponential(1, 1, 0.9999999), [10**7, 5 * 10**7]),
    "late restarts": (s.CosineRestarts(1, 41, cycle_mult=2), [41 * (2**n - 1) for n in range(25)]),
}
CASES = {name: (schedule, list(range(170))) for name, schedule in SHAPES.items()} | TRAPS


@pytest.mark.parametrize("tracer", TRACERS.values(), ids=TRACERS)
@pytest.mark.parametrize(("schedule", "steps"), CASES.values(), ids=CASES)
def test_traced_float32_values_equal_the_plain_ones(schedule, steps, tracer):
    expected = [schedule(step) for step in steps]
    assert np.array(
        tracer(schedule, steps).tolist() if tracer is TRACERS["torch"] else tracer(schedule, steps)
    ) == pytest.approx(expected, rel=2e-6, abs=0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (s.Cosine(0.1, 100, 0.01), lambda o: lr_scheduler.CosineAnnealingLR(o, 100, 0.01)),
        (s.Polynomial(0.1, 60, power=3), lambda o: lr_scheduler.PolynomialLR(o, 60, 3)),
        (s.Exponential(0.1, 7, 0.5, True), lambda o: lr_scheduler.StepLR(o, 7, 0.5)),
        (s.Linear(0.01, 20, 0.1), lambda o: lr_scheduler.LinearLR(o, 0.1, total_iters=20)),
        (
            s.OneCycle(0.1, 100),
            lambda o: lr_scheduler.OneCycleLR(o, 0.1, 100, cycle_momentum=False),
        ),
        (
            s.Triangular(0.01, 9, 0.1),
            lambda o: lr_scheduler.CyclicLR(o, 0.01, 0.1, 9, cycle_momentum=False),
        ),
        (
            s.CosineRestarts(0.1, 9, 0.01, 2),
            lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 9, 2, 0.01),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_same_curves_as_torchs(ours, theirs):
    weight, optimizer = one_weight(0.1)
    scheduler = theirs(optimizer)
    for step in range(100):
        assert update(weight, optimizer) == pytest.approx([ours(step)], rel=1e-6)
        scheduler.step()


K = keras.optimizers.schedules


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (s.Cosine(0.1, 50, 0.01), K.CosineDecay(0.1, 50, 0.1)),
        (s.Polynomial(0.1, 50, 0.01, 2), K.PolynomialDecay(0.1, 50, 0.01, 2)),
        (s.Exponential(0.1, 7, 0.5), K.ExponentialDecay(0.1, 7, 0.5)),
        (s.InverseTime(0.1, 7, 0.5, True), K.InverseTimeDecay(0.1, 7, 0.5, True)),
        (s.Piecewise([5, 9], [3, 2, 1]), K.PiecewiseConstantDecay([5, 9], [3.0, 2.0, 1.0])),
        (s.CosineRestarts(0.1, 8, 0.01, 2, 0.5), K.CosineDecayRestarts(0.1, 8, 2.0, 0.5, 0.1)),
        (s.Linear(0.1, 50, 0.01), optax.linear_schedule(0.1, 0.01, 50)),
        (s.Exponential(0.1, 7, 0.5, True), optax.exponential_decay(0.1, 7, 0.5, staircase=True)),
        (
            s.Chain([s.LinearWarmup(0.1, 10), s.Cosine(0.1, 40, 0.01)], [10]),
            optax.warmup_cosine_decay_schedule(0, 0.1, 10, 50, 0.01),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_same_curves_as_keras_and_optax(ours, theirs):
    assert [float(theirs(step)) for step in range(70)] == pytest.approx(
        list(map(ours, range(70))), rel=1e-5
    )


def test_a_schedule_drives_optax():
    schedule, sink = SHAPES["chain"], lrlog.MemorySink(update_freq="batch")
    optimizer = optax.sgd(schedule)
    state, step_once, moves = optimizer.init(0.0), jax.jit(optimizer.update), []
    with lrlog.Recorder(sink, schedule=schedule) as log:
        for step in range(40):
            change, state = step_once(1.0, state)
            moves.append(-float(change))
            log.record(step)
    assert values(sink.points) == pytest.approx(moves, rel=1e-6)
