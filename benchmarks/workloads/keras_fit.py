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


def training_data(batch_size, epoch_length):
    """Return the arguments of `fit` that give it its batches."""
    shape = (epoch_length * batch_size, WIDTH)
    inputs = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    if keras.backend.backend() != "tensorflow":
        return {"x": inputs, "y": inputs, "batch_size": batch_size}

    # For arrays, TensorFlow builds a pipeline in each epoch and tunes it in the background. The
    # time for that varies by far more than lrlog costs, so this one is endless and is not tuned.
    import tensorflow as tf

    batch = inputs[:batch_size]
    options = tf.data.Options()
    options.autotune.enabled = False
    endless = tf.data.Dataset.from_tensors((batch, batch)).repeat().with_options(options)
    return {"x": endless, "steps_per_epoch": epoch_length}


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
    data = training_data(request.batch_size, epoch_length)
    callbacks = [StopwatchCallback(stopwatch)]
    if request.destination == "writer":
        callbacks.append(keras.callbacks.TensorBoard(tempfile.mkdtemp(dir="."), write_graph=False))

    with stopwatch.timing(request, wait_for_device):
        if request.is_logged:
            callbacks.append(lrlog_callback(request.destination))
        epochs = request.updates // epoch_length
        model.fit(**data, epochs=epochs, shuffle=False, callbacks=callbacks, verbose=0)
