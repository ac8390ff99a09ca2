"""A Keras fit. Its destinations are "sink", and "writer" for Keras's own TensorBoard callback."""

import functools
import tempfile

import keras
import numpy as np

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback
from workloads import EPOCH_LENGTH, LAYERS, PEAK_RATE, WIDTH


class StopwatchCallback(keras.callbacks.Callback):
    """Tells the stopwatch of each update."""

    def __init__(self, stopwatch):
        super().__init__()
        self.stopwatch = stopwatch

    def on_train_batch_begin(self, batch, logs=None):
        """Count the update. A hook at a batch's end would make the bare fit wait for its loss."""
        self.stopwatch.begin_update()


@functools.cache
def compiled_model(schedule_length):
    """Return this process's model."""
    layers = [keras.layers.Dense(WIDTH) for _ in range(LAYERS)]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    schedule = keras.optimizers.schedules.CosineDecay(PEAK_RATE, schedule_length)
    model.compile(keras.optimizers.SGD(schedule), "mse")
    return model


def wait_for_device():
    """Wait for the updates so far. On a CPU, only JAX computes asynchronously."""
    if keras.backend.backend() == "jax":
        import jax

        jax.block_until_ready(jax.live_arrays())


def lrlog_callback(destination):
    """Return lrlog's callback."""
    sink = lrlog.TensorBoardSink("tensorboard") if destination == "sink" else None
    return LearningRateLoggingCallback(sink)


def fit(request, stopwatch):
    """Run one fit."""
    model = compiled_model(request.schedule_length)
    model.optimizer.iterations.assign(0)
    epoch_length = min(EPOCH_LENGTH, request.updates)
    shape = (epoch_length * request.batch_size, WIDTH)
    inputs = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    callbacks = [StopwatchCallback(stopwatch)]
    if request.destination == "writer":
        callbacks.append(keras.callbacks.TensorBoard(tempfile.mkdtemp(dir="."), write_graph=False))

    with stopwatch.timing(request, wait_for_device):
        if request.is_logged:
            callbacks.append(lrlog_callback(request.destination))
        model.fit(
            inputs,
            inputs,
            batch_size=request.batch_size,
            epochs=request.updates // epoch_length,
            shuffle=False,
            callbacks=callbacks,
            verbose=0,
        )
