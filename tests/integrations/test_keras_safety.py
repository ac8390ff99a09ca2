"""In Keras, lrlog's own errors never reach training, and no point is a guess."""

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, schedules

import lrlog
from lrlog.integrations.callback import LoggingCallback
from lrlog.integrations.keras import (
    LearningRateLoggingCallback,
    LRModifierCallback,
    _compat,
    schedule_values,
)
from lrlog.integrations.keras.batches import Batches
from lrlog.integrations.keras.diagnosis import KerasDiagnosis
from lrlog.integrations.keras.driving import Driver
from lrlog.integrations.keras.fit import FitStart, KerasFit
from lrlog.integrations.keras.probe import KerasProbe
from lrlog.recording.recorder import Recorder
from lrlog.schedules import Linear
from support import close_to, steps, values
from support.keras_fitting import fit
from support.keras_training import model_for, output_as_loss

pytestmark = pytest.mark.keras

BACKEND = keras.backend.backend()
LINEAR = [1, 0.875, 0.75, 0.625]  # Linear(1, 8)


def every_update(**options):
    sink = lrlog.MemorySink(update_freq="batch")
    return sink, LearningRateLoggingCallback(sink, **options)


@pytest.fixture
def break_method(monkeypatch):
    monkeypatch.delenv("LRLOG_DEBUG")

    def fail(*arguments, **keywords):
        raise RuntimeError("injected")

    return lambda owner, name: monkeypatch.setattr(owner, name, fail)


def at_batch(index, action):
    class Act(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == index:
                action(self.model.optimizer)

    return Act()


SETTING_UP = [(FitStart, "of"), (KerasFit, "make_adapters")]
LOGGING = [
    (KerasDiagnosis, "_schedule_info"),
    (LoggingCallback, "_begin_epoch"),
    (Batches, "_before_step"),
    (Batches, "_after_step"),
    (KerasProbe, "_observe"),
    (KerasProbe, "_updates_in_batch"),
    (Recorder, "report_all"),
    (LoggingCallback, "_end_epoch"),
    (LoggingCallback, "_end_fit"),
]


@pytest.mark.parametrize(("owner", "name"), SETTING_UP + LOGGING)
def test_an_error_at_any_entry_costs_one_warning(owner, name, break_method, warned):
    break_method(owner, name)
    model, (_, ours) = model_for(SGD(0.5), 4), every_update()
    fit(model, 2, [ours], epochs=2)
    ours.close()
    assert model.moves() == [0.5] * 4
    assert ["injected" in warning for warning in warned()] == [True]


@pytest.mark.parametrize(("owner", "name"), LOGGING[1:])
def test_a_schedule_is_still_applied_when_logging_fails(owner, name, break_method, warned):
    break_method(owner, name)
    model, (_, ours) = model_for(SGD(0.5), 4), every_update(schedule=Linear(1, 8))
    fit(model, 2, [ours], epochs=2)
    ours.close()
    assert model.moves() == LINEAR
    assert ["injected" in warning for warning in warned()] == [True]


@pytest.mark.parametrize(
    ("owner", "name", "is_modifier"),
    [(*entry, False) for entry in SETTING_UP] + [(Driver, "write", False), (Driver, "write", True)],
)
def test_a_failure_to_set_the_rate_reaches_the_user(owner, name, is_modifier, break_method):
    break_method(owner, name)
    ours = LRModifierCallback(0.1) if is_modifier else every_update(schedule=0.1)[1]
    with pytest.raises(RuntimeError, match="injected"):
        fit(model_for(SGD(0.5), 2), 2, [ours])
    if not is_modifier:
        ours.close()


def test_an_error_of_the_step_or_in_the_arguments_reaches_the_user(monkeypatch):
    monkeypatch.delenv("LRLOG_DEBUG")
    with pytest.raises(ValueError, match="LARS"):
        fit(model_for(SGD(0.5), 2), 2, [every_update(extras=["layer_rates"])[1]])

    def failing_step(*arguments):
        raise RuntimeError("the user's")

    model, (_, ours) = model_for(SGD(0.5), 2), every_update()
    model.train_function = failing_step
    with pytest.raises(RuntimeError, match="the user's"):
        fit(model, 2, [ours])
    ours.close()


def test_a_model_that_a_check_has_stopped_keeps_its_weights():
    model, (sink, ours) = model_for(SGD(0.5), 400), every_update(checks="raise")
    negative = at_batch(2, lambda optimizer: optimizer.learning_rate.assign(-0.5))
    with pytest.raises(lrlog.ScheduleError, match="negative"):
        fit(model, 400, [ours, negative])
    ours.close()
    assert values(sink.points) == [move for move in model.moves() if move]


@pytest.mark.parametrize(("verbose", "has_new_line"), [("auto", True), (1, True), (2, False)])
def test_a_warning_begins_on_a_new_line_beside_the_bar(verbose, has_new_line, capsys, warned):
    model, data = model_for(SGD(lambda: 0.1), 3), np.zeros((3, 1), "float32")
    ours = every_update()[1]
    model.fit(data, data, batch_size=1, verbose=verbose, callbacks=[ours])
    assert len(warned()) == 1
    assert ("" in capsys.readouterr().err.splitlines()) == has_new_line
    assert ours not in lrlog.common.messages.progress_bar_owners


def test_without_the_private_rate_a_variable_is_logged_and_a_schedule_is_not(monkeypatch, warned):
    monkeypatch.setattr(_compat, "_RATE_SOURCE", "_renamed")
    model, (sink, ours) = model_for(SGD(0.5), 4), every_update(schedule=Linear(1, 8))
    fit(model, 4, [ours])
    assert (values(sink.points), model.moves(), warned()) == (LINEAR, LINEAR, [])

    model, (sink, ours) = model_for(SGD(schedules.PolynomialDecay(1.0, 8, 0)), 4), every_update()
    fit(model, 4, [ours])
    assert (sink.points, model.moves()) == ([], LINEAR)
    assert ["this version of Keras" in warning for warning in warned()] == [True]


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX keeps its state outside the variables")
@pytest.mark.parametrize("name", ["_JAX_STATE", "_IS_JAX_STATE_SYNCED"])
def test_without_the_private_state_on_jax_the_rate_is_still_set_and_logged(name, monkeypatch):
    monkeypatch.setattr(_compat, name, "_renamed")
    model, (sink, ours) = model_for(SGD(0.5), 4), every_update(schedule=Linear(1, 8))
    fit(model, 4, [ours])
    assert values(sink.points) == model.moves() == LINEAR


class Flat(schedules.LearningRateSchedule):
    initial_learning_rate = 0.5

    def __call__(self, step):
        return keras.ops.cast(step, "float32") * 0 + self.initial_learning_rate

    def get_config(self):
        return {}


def flat_built_in(rate=0.5):
    return schedules.ExponentialDecay(rate, 10, 1.0)


def is_compiled(model):
    return BACKEND != "torch" and not model.run_eagerly


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize("change", ["built in", "the user's", "schedule", "plain"])
def test_a_schedule_that_changes_in_mid_fit_is_logged_as_applied_or_left_out(
    change, run_eagerly, warned
):
    if (change, BACKEND) == ("plain", "jax"):
        pytest.skip("Keras itself fails, as the optimizer has a variable less")
    rate = {"the user's": Flat(), "plain": 0.5}.get(change) or flat_built_in()

    def act(optimizer):
        if change in ("schedule", "plain"):
            optimizer.learning_rate = flat_built_in(0.125)
        else:
            rate.initial_learning_rate = 0.125

    model, (sink, ours) = model_for(SGD(rate), 4, run_eagerly=run_eagerly), every_update()
    fit(model, 4, [ours, at_batch(2, act)])
    warnings = warned()
    if change == "the user's":
        assert "not checked ahead" in warnings.pop(0)
    if is_compiled(model):
        assert values(sink.points) == model.moves()[:2]
        assert ["compile() again" in warning for warning in warnings] == [True]
    else:
        assert values(sink.points) == model.moves() == [0.5, 0.5, 0.125, 0.125]
        assert warnings == []


def test_a_schedule_that_changes_between_fits_is_logged_after_compiling_again():
    schedule = flat_built_in()
    model, (sink, ours) = model_for(SGD(schedule), 3), every_update()
    fit(model, 1, [ours])
    schedule.initial_learning_rate = 0.125
    fit(model, 1, [ours])
    model.compile(model.optimizer, output_as_loss)
    fit(model, 1, [ours])
    assert steps(sink.points) == ([0, 2] if is_compiled(model) else [0, 1, 2])
    assert values(sink.points) == [model.moves()[step] for step in steps(sink.points)]


def test_a_momentum_that_changes_under_a_compiled_step_is_left_out(warned):
    model, (sink, ours) = model_for(SGD(0.5, 0.5), 4), every_update(extras=["momentum"])
    fit(model, 4, [ours, at_batch(2, lambda optimizer: setattr(optimizer, "momentum", 0.25))])
    expected = [0.5, 0.5] if is_compiled(model) else [0.5, 0.5, 0.25, 0.25]
    assert values(sink.points, "momentum") == expected
    assert (len(values(sink.points)), len(warned())) == (4, int(is_compiled(model)))


def test_a_schedule_that_counts_its_own_calls_is_neither_disturbed_nor_guessed(warned):
    class Counting(Flat):
        def __init__(self):
            self.calls = 0

        def __call__(self, step):
            self.calls += 1
            return super().__call__(step) / self.calls

    def moves(callbacks):
        fit(model := model_for(SGD(Counting()), 3, run_eagerly=True), 3, callbacks)
        return model.moves()

    sink, ours = every_update()
    assert (moves([ours]), sink.points) == (moves([]), [])
    notice, warning = warned()
    assert "not checked ahead" in notice and "its own attributes" in warning


@pytest.mark.parametrize(("loaded", "expected"), [(50, [0, 1, 50, 51]), (0, [0, 1, 0, 1])])
def test_a_count_that_is_loaded_in_mid_epoch_adds_no_updates(loaded, expected):
    model, (sink, ours) = model_for(SGD(schedules.PolynomialDecay(1.0, 64)), 4), every_update()
    fit(model, 4, [ours, at_batch(2, lambda optimizer: optimizer.iterations.assign(loaded))])
    assert (steps(sink.points), values(sink.points)) == (expected, close_to(model.moves()))


def test_repeated_fits_evaluate_the_schedule_once(monkeypatch):
    made, values_of = [], schedule_values.values_of
    monkeypatch.setattr(
        "lrlog.integrations.keras.formula.values_of",
        lambda *arguments: made.append(1) or values_of(*arguments),
    )
    model, sink = model_for(SGD(schedules.PolynomialDecay(1.0, 64)), 3), lrlog.MemorySink()
    for _ in range(3):
        fit(model, 1, [LearningRateLoggingCallback(sink)])
    assert (len(made), values(sink.points)) == (1, close_to(model.moves()))
