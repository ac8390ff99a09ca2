"""A jitted optax loop. Its only destination is "sink"."""

import contextlib
import functools

import jax
import optax

import lrlog
from lrlog.integrations.optax import StateRecorder
from workloads import LAYERS, PEAK_RATE, WIDTH


def loss_of(layers, batch):
    """Return the loss of a stack of linear layers."""
    outputs = batch
    for layer in layers:
        outputs = outputs @ layer
    return optax.squared_error(outputs, batch).mean()


@functools.cache
def optimizer_and_update(schedule_length):
    """Return this process's optimizer, and the compiled function that makes one update."""
    schedule = optax.cosine_decay_schedule(PEAK_RATE, schedule_length)
    optimizer = optax.inject_hyperparams(optax.sgd)(learning_rate=schedule)

    @jax.jit
    def update(layers, state, batch):
        changes, state = optimizer.update(jax.grad(loss_of)(layers, batch), state)
        return optax.apply_updates(layers, changes), state

    return optimizer, update


def wait_for_device():
    """Wait for the updates so far."""
    jax.block_until_ready(jax.live_arrays())


def state_recorder():
    """Return lrlog's logger."""
    return StateRecorder(lrlog.TensorBoardSink("tensorboard"))


def fit(request, stopwatch):
    """Run one fit."""
    optimizer, update = optimizer_and_update(request.schedule_length)
    key = jax.random.key(0)
    layers = list(jax.random.normal(key, (LAYERS, WIDTH, WIDTH)) / WIDTH**0.5)
    batch = jax.random.normal(key, (request.batch_size, WIDTH))
    state = optimizer.init(layers)

    with stopwatch.timing(request, wait_for_device), contextlib.ExitStack() as stack:
        log = stack.enter_context(state_recorder()) if request.is_logged else None
        for _ in range(request.updates):
            stopwatch.begin_update()
            layers, state = update(layers, state, batch)
            if log is not None:
                log.observe(state)
