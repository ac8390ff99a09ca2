import copy
import sys

import numpy as np
import pytest
import tensorflow as tf

import lrlog
from lrlog.integrations.tf_keras import (
    LearningRateLoggingCallback,
    LearningRateSchedule,
    LRModifierCallback,
)
from support import pairs, python, steps, values
from support.keras_fitting import fit, keras_2, own_rate
from support.situations import EPOCHS, FOR_KERAS_2, SCHEDULE, check, each

tf_keras = keras_2()


class Ledger(tf_keras.Model):
    def __init__(self, batches, skipped=()):
        super().__init__()
        self.sizes = np.where(np.isin(np.arange(batches), skipped), np.inf, 1).astype("float32")
        self.entries = tf.Variable(tf.zeros(batches))
        self.seen = tf.Variable(0, trainable=False)

    def call(self, x):
        is_current = tf.range(len(self.sizes)) == self.seen.assign_add(1) - 1
        return x * 0 + tf.reduce_sum(tf.where(is_current, self.sizes, 0.0) * self.entries)


def model_for(optimizer, batches, skipped=(), **compile_arguments):
    if skipped:
        optimizer = tf_keras.mixed_precision.LossScaleOptimizer(optimizer, dynamic_growth_steps=7)
    model = Ledger(batches, skipped)
    model.compile(optimizer, lambda target, output: output, **compile_arguments)
    return model


def moves(model):
    return pytest.approx([-entry for entry in model.entries.numpy().tolist() if entry], rel=3e-6)


@pytest.mark.parametrize(
    "family", [tf_keras.optimizers, tf_keras.optimizers.legacy], ids=["new", "legacy"]
)
@each(FOR_KERAS_2)
def test_keras_2_logs_what_moved_the_weights(situation, family, warned):
    def train(situation, logger_arguments):
        rate, callbacks = own_rate(situation, tf_keras)

        def fresh():
            return model_for(
                family.SGD(LearningRateSchedule(SCHEDULE) if situation.rate == "native" else rate),
                situation.batches,
                situation.skipped,
                steps_per_execution=situation.steps_per_execution,
            )

        def run(first, last):
            ours = [LearningRateLoggingCallback(**logger_arguments())] if logger_arguments else []
            fit(model, situation.batches_per_epoch, [*callbacks, *ours], last, initial_epoch=first)

        model, again = fresh(), situation.second_fit_after or 0
        if first := situation.resume_after or situation.compiled_again_after or 0:
            run(0, first)
            model.save_weights("weights")
            (model := fresh()).load_weights("weights").expect_partial()
        if again:
            run(0, again)
        if situation.compiled_again_after or situation.new_optimizer:
            model.compile(family.SGD(0.1), lambda target, output: output)
        run(first, EPOCHS - again)
        return [model.entries.numpy().tolist()]

    check(situation, train)
    assert warned() == []


def test_a_legacy_optimizers_hidden_decay_is_logged():
    sink, model = lrlog.MemorySink(), model_for(tf_keras.optimizers.legacy.SGD(0.1, decay=0.5), 6)
    fit(model, 6, [LearningRateLoggingCallback(sink)])
    assert values(sink.points) == moves(model)
    assert sink.points[2].value == pytest.approx(0.05)


def test_skips_stay_out_of_the_count_in_executions_and_in_a_second_fit():
    model = model_for(tf_keras.optimizers.SGD(0.1), 24, (1, 2, 9), steps_per_execution=4)
    sink = lrlog.MemorySink(update_freq="batch")
    for _ in range(2):
        fit(model, 12, [LearningRateLoggingCallback(sink)])
    assert steps(sink.points) == list(range(21))
    assert values(sink.points) == moves(model)


def test_executions_that_grow_in_mid_fit_lose_no_update():
    class Tune(tf_keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            self.model.steps_per_execution = 4

    model = model_for(tf_keras.optimizers.SGD(0.1), 16, steps_per_execution=2)
    sink = lrlog.MemorySink(update_freq="batch")
    fit(model, 8, [LearningRateLoggingCallback(sink), Tune()], epochs=2)
    assert values(sink.points) == moves(model)


def test_the_modifier_callback_counts_updates():
    model = model_for(tf_keras.optimizers.SGD(0.5), 6, skipped=(1,))
    fit(model, 6, [LRModifierCallback(lambda step: 0.1 / (step + 1), 2, 4)])
    assert moves(model) == [0.5, 0.5, 0.1, 0.05, 0.05]


def test_a_skip_that_ends_an_epoch_does_not_shift_the_modifier_callback():
    model = model_for(tf_keras.optimizers.SGD(0.5), 6, skipped=(1,))
    fit(model, 2, [LRModifierCallback(lambda step: 0.1 / (step + 1), 2, 4)], epochs=3)
    assert moves(model) == [0.5, 0.5, 0.1, 0.05, 0.05]


def test_without_the_private_names_no_point_is_false(monkeypatch, warned):
    monkeypatch.setattr("lrlog.integrations.keras._compat._RATE_SOURCE", "_renamed")
    schedule = tf_keras.optimizers.schedules.PolynomialDecay(0.1, 8)
    for family, count in ((tf_keras.optimizers.legacy, 4), (tf_keras.optimizers, 0)):
        sink, model = lrlog.MemorySink(), model_for(family.SGD(schedule), 4)
        ours = LearningRateLoggingCallback(sink)
        del ours._supports_tf_logs
        fit(model, 4, [ours])
        assert values(sink.points) == (moves(model) if count else [])
    assert ["this version of Keras" in warning for warning in warned()] == [True]


def test_the_native_form_survives_saving():
    """In its own process, where no other test has loaded a second Keras 2."""
    source = """
    import lrlog
    from lrlog.integrations.tf_keras import LearningRateLoggingCallback, LearningRateSchedule
    from support.keras_fitting import fit, keras_2
    from support.situations import SCHEDULE

    keras = keras_2()
    model = keras.Sequential([keras.layers.Dense(1, input_shape=(1,))])
    model.compile(keras.optimizers.SGD(LearningRateSchedule(SCHEDULE)), "mse")
    fit(model, 3, [])
    model.save("model.keras")
    fit(keras.models.load_model("model.keras"), 2, [LearningRateLoggingCallback([], journal="run")])
    """
    python(source)
    assert pairs(lrlog.read("run")) == [(3, SCHEDULE(3)), (4, SCHEDULE(4))]


@pytest.mark.parametrize("step", [0, tf.constant(0)], ids=["a number", "a tensor"])
def test_recording_inside_a_traced_function_names_the_way_out(step):
    with lrlog.Recorder() as log, pytest.raises(TypeError, match="record them outside"):
        tf.function(lambda step: log.record(step, 0.1))(step)


def test_attaching_to_a_keras_optimizer_names_the_callback_and_the_recorder():
    with pytest.raises(TypeError, match=r"keras\.LearningRateLoggingCallback.*record\(step"):
        lrlog.attach(tf_keras.optimizers.SGD())


def test_a_logged_model_can_still_be_exported_and_copied():
    model = tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(1,))])
    model.compile(tf_keras.optimizers.SGD(), "mse")
    fit(model, 2, [LearningRateLoggingCallback([])])
    model.save("exported", save_format="tf")
    exported, copied = tf.saved_model.load("exported"), copy.deepcopy(model)
    assert exported.variables[0].numpy() == model.variables[0].numpy()
    # On TensorFlow 2.15, any copy loses its weights once the separate tf_keras has been imported.
    if tf_keras.__name__ == "tf_keras" or "tf_keras" not in sys.modules:
        assert copied.variables[0].numpy() == model.variables[0].numpy()
