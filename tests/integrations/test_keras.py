import copy
import pickle

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, schedules

import lrlog
from lrlog.integrations.keras import (
    LearningRateLoggingCallback,
    LearningRateSchedule,
    LRModifierCallback,
)
from lrlog.schedules import Linear
from support import close_to, keras_training, pairs, steps, values
from support.keras_training import fit, model_for
from support.situations import FOR_KERAS, RECIPE, SCHEDULE, check, each

pytestmark = pytest.mark.keras


def every_update(**options):
    sink = lrlog.MemorySink(update_freq="batch")
    return sink, LearningRateLoggingCallback(sink, **options)


class SetEachBatch(keras.callbacks.Callback):
    def set(self, batch, logs=None):
        self.model.optimizer.learning_rate = float(self.model.optimizer.learning_rate) * 0.9


class SetBefore(SetEachBatch):
    on_train_batch_begin = SetEachBatch.set


class SetAfter(SetEachBatch):
    on_train_batch_end = SetEachBatch.set


@each(FOR_KERAS)
def test_keras_logs_what_moved_the_weights(situation, warned):
    check(situation, keras_training.train)
    assert warned() == []


@pytest.mark.parametrize("ours_first", [True, False])
@pytest.mark.parametrize(
    "setter",
    [
        lambda: keras.callbacks.LearningRateScheduler(lambda epoch, lr: lr / 2),
        lambda: keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=0, min_delta=9),
        SetBefore,
        SetAfter,
    ],
)
def test_the_order_of_callbacks_does_not_matter(setter, ours_first):
    model, (sink, ours) = model_for(SGD(0.1), 9), every_update()
    fit(model, 3, [ours, setter()] if ours_first else [setter(), ours], epochs=3)
    assert values(sink.points) == close_to(model.moves())
    assert len(set(model.moves())) > 1


class Forwarding(keras.callbacks.Callback):
    def __init__(self, inner):
        super().__init__()
        for name in dir(inner):
            if name.startswith(("on_", "set_")):
                setattr(self, name, getattr(inner, name))


@pytest.mark.parametrize(
    "around",
    [
        lambda ours: [SetAfter(), ours, SetBefore()],
        lambda ours: [SetBefore(), ours, SetBefore()],
        lambda ours: [Forwarding(ours), SetBefore()],
    ],
)
def test_a_rate_that_callbacks_on_both_sides_set_is_logged_as_applied(around, warned):
    model, (sink, ours) = model_for(SGD(0.1), 4), every_update()
    fit(model, 4, around(ours))
    assert values(sink.points) == close_to(model.moves())
    assert warned() == []


class UsersSchedule(schedules.LearningRateSchedule):
    def __call__(self, step):
        step = keras.ops.cast(step, "float32")
        return keras.ops.cond(step < 3, lambda: 0.1 + step * 0, lambda: 0.1 / step)


@pytest.mark.parametrize(
    "schedule",
    [
        schedules.ExponentialDecay(0.1, 3, 0.5, staircase=True),
        schedules.PolynomialDecay(0.1, 4, cycle=True),
        schedules.InverseTimeDecay(0.1, 2, 0.5),
        schedules.CosineDecay(0.1, 7, alpha=0.1),
        schedules.CosineDecayRestarts(0.1, 3),
        UsersSchedule(),
    ],
    ids=lambda schedule: type(schedule).__name__,
)
def test_every_kind_of_schedule_object_is_logged_as_applied(schedule):
    model, (sink, ours) = model_for(SGD(schedule), 10), every_update()
    fit(model, 10, [ours])
    assert values(sink.points) == close_to(model.moves())


def test_a_schedule_object_is_right_far_into_a_run():
    model, (sink, ours) = model_for(SGD(schedules.PolynomialDecay(0.1, 5000)), 6), every_update()
    model.optimizer.iterations.assign(4093)
    fit(model, 6, [ours])
    assert steps(sink.points) == list(range(4093, 4099))
    assert values(sink.points) == close_to(model.moves())


def test_a_halving_schedule_is_logged_at_its_drops():
    sink = lrlog.MemorySink()
    model = model_for(SGD(schedules.ExponentialDecay(0.1, 100, 0.5, staircase=True)), 201)
    fit(model, 201, [LearningRateLoggingCallback(sink)])
    assert steps(sink.points) == [0, 100, 200]
    assert values(sink.points) == close_to([0.1, 0.05, 0.025])


def test_executions_of_8_give_a_point_for_each_of_100_updates():
    sink, ours = every_update()
    fit(model_for(SGD(0.1), 100, steps_per_execution=8), 50, [ours], epochs=2)
    assert steps(sink.points) == list(range(100))


def test_a_callback_serves_a_second_fit_in_the_same_journal():
    model, ours = model_for(SGD(0.1), 8), LearningRateLoggingCallback(lrlog.TensorBoardSink("tb"))
    fit(model, 4, [ours])
    fit(model, 4, [ours])
    assert steps(lrlog.read("tb")) == steps(lrlog.read(ours.journal)) == list(range(8))
    assert (ours.step, ours.last) == (8, {"learning_rate": pytest.approx(0.1)})


def test_backup_and_restore_goes_on_from_the_restored_count():
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    sink, ours = every_update(schedule=SCHEDULE)
    with pytest.raises(KeyboardInterrupt):
        fit(model_for(SGD(0.1), 12), 3, [ours, keras.callbacks.BackupAndRestore("b"), Crash()], 4)
    model = model_for(SGD(0.1), 12)
    fit(model, 3, [ours, keras.callbacks.BackupAndRestore("b")], 4)
    assert steps(sink.points) == list(range(12))
    assert values(sink.points) == close_to(model.moves()) == [SCHEDULE(s) for s in range(12)]


def test_an_exception_in_an_earlier_callback_loses_no_update():
    class Crash(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2:
                raise KeyboardInterrupt

    model, (sink, ours) = model_for(SGD(0.1), 5), every_update()
    with pytest.raises(KeyboardInterrupt):
        fit(model, 5, [Crash(), ours])
    ours.close()  # as leaving the program would
    assert values(sink.points) == close_to([move for move in model.moves() if move])


def test_a_second_owner_is_overruled_with_one_warning(warned):
    model, (sink, ours) = model_for(SGD(0.1), 9), every_update(schedule=SCHEDULE)
    fit(model, 3, [ours, keras.callbacks.LearningRateScheduler(lambda epoch: 0.7)], epochs=3)
    assert model.moves() == close_to([SCHEDULE(s) for s in range(9)])
    assert values(sink.points) == close_to(model.moves())
    assert ["two owners" in warning for warning in warned()] == [True]


@pytest.mark.parametrize(
    "callback", [lambda: LRModifierCallback(0.1), lambda: LearningRateLoggingCallback(schedule=0.1)]
)
@pytest.mark.parametrize(
    ("rate", "execution"),
    [(0.1, 2), (schedules.CosineDecay(0.1, 5), 1)],
    ids=["execution", "object"],
)
def test_a_callback_that_cannot_set_each_rate_points_to_the_native_form(callback, rate, execution):
    model = model_for(SGD(rate), 4, steps_per_execution=execution)
    with pytest.raises(ValueError, match=r"lrlog\.integrations\.keras\.LearningRateSchedule"):
        fit(model, 4, [callback()])


@pytest.mark.parametrize("first", [0, 3, 7])
def test_the_modifier_callback_is_right_wherever_a_run_resumes(first):
    expected = [0.5, 0.5, 0.1, 0.08, 0.06, 0.04, 0.04, 0.04, 0.04, 0.04][first:]
    model, (sink, ours) = model_for(SGD(0.5), 10 - first), every_update()
    model.optimizer.iterations.assign(first)
    fit(model, 10 - first, [ours, LRModifierCallback(Linear(0.1, 5), 2, 6)])
    assert model.moves() == close_to(expected)
    assert values(sink.points) == close_to(expected)


@pytest.mark.parametrize("first", [0, 5])
def test_modifier_callbacks_take_turns_in_any_order(first, warned):
    model = model_for(SGD(0.5), 7 - first)
    model.optimizer.iterations.assign(first)
    fit(model, 7 - first, [LRModifierCallback(0.2, 2, 4), LRModifierCallback(0.1, 0, 2)])
    assert model.moves() == close_to([0.1, 0.1, 0.2, 0.2, 0.2, 0.2, 0.2][first:])
    assert warned() == []


@pytest.mark.parametrize(("window", "logged"), [({}, range(4, 9)), ({"start_step": 0}, range(12))])
def test_a_lone_modifier_acts_and_logs_over_its_own_range(window, logged, warned):
    modifier = lrlog.LearningRateFunctionModifier("linear", 0.1, 0.02, start_epoch=1, end_epoch=2)
    model, (sink, ours) = model_for(SGD(0.5), 12), every_update(schedule=modifier, **window)
    fit(model, 4, [ours], epochs=3)
    assert model.moves() == close_to([0.5] * 4 + [0.1, 0.08, 0.06, 0.04] + [0.02] * 4)
    assert steps(sink.points) == list(logged)
    assert warned() == []


@pytest.mark.parametrize("first", [0, 3])
def test_lone_modifiers_take_turns_in_any_order(first, warned):
    early = lrlog.LearningRateModifier("ExponentialLR", {"gamma": 0.5}, 0.4, 0, 2)
    late = lrlog.SetLearningRateModifier(0.05, start_epoch=2)
    model = model_for(SGD(0.5), 4 - first)
    model.optimizer.iterations.assign(first)
    callbacks = [LearningRateLoggingCallback(schedule=modifier) for modifier in (late, early)]
    fit(model, 1, callbacks, epochs=4 - first)
    assert model.moves() == close_to([0.4, 0.2, 0.05, 0.05][first:])
    assert warned() == []


def test_a_recipe_over_a_stream_asks_for_the_length_of_an_epoch():
    stream = ((np.zeros((1, 1), "float32"),) * 2 for _ in range(9))
    with pytest.raises(ValueError, match="pass steps_per_epoch="):
        model_for(SGD(0.1), 9).fit(stream, callbacks=[every_update(schedule=RECIPE)[1]], verbose=0)


def test_the_native_form_runs_in_a_compiled_step():
    # torch.compile would need a C++ compiler.
    jit = keras.backend.backend() != "torch"
    model = model_for(
        SGD(LearningRateSchedule(SCHEDULE)), 12, jit_compile=jit, steps_per_execution=4
    )
    fit(model, 12, [])
    assert model.moves() == close_to([SCHEDULE(s) for s in range(12)])


def test_a_native_form_that_ignores_accumulation_is_logged_as_applied_with_a_warning(warned):
    optimizer = SGD(LearningRateSchedule(SCHEDULE), gradient_accumulation_steps=2)
    model, (sink, ours) = model_for(optimizer, 8), every_update()
    fit(model, 8, [ours])
    assert values(sink.points) == close_to([2 * move for move in model.moves()[::2]])
    assert ["accumulation_steps=2" in warning for warning in warned()] == [True]


@pytest.mark.parametrize(
    ("optimizer", "why"),
    [(lambda: keras.optimizers.Adafactor(0.1), "size"), (lambda: SGD(lambda: 0.1), "function")],
)
def test_a_rate_that_cannot_be_known_is_left_out_with_one_warning(optimizer, why, warned):
    sink, ours = every_update()
    fit(model_for(optimizer(), 3), 3, [ours])
    assert sink.points == []
    assert [why in warning for warning in warned()] == [True]


def test_extras_and_a_reader_are_logged_under_the_same_rule():
    sink = lrlog.MemorySink()
    ours = LearningRateLoggingCallback(
        sink,
        extras=("momentum", "weight_decay"),
        rate_reader=lambda optimizer, group: group["step"] // 2,
    )
    fit(model_for(keras.optimizers.AdamW(0.1, weight_decay=0.25, beta_1=0.5), 4), 4, [ours])
    assert pairs(sink.points) == [(0, 0), (2, 1), (3, 1)]
    assert pairs(sink.points, "momentum") == [(0, 0.5), (3, 0.5)]
    assert pairs(sink.points, "weight_decay") == [(0, 0.25), (3, 0.25)]


def test_a_used_callback_can_be_pickled_and_copied():
    ours = LearningRateLoggingCallback(lrlog.TensorBoardSink("tb"), schedule=SCHEDULE)
    fit(model_for(SGD(0.1), 2), 2, [ours])
    for duplicate in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        fit(model_for(SGD(0.1), 3), 3, [duplicate])
        assert (duplicate.step, ours.step) == (3, 2)


def test_logging_changes_no_weight():
    def weights(callbacks):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.Input((1,)), keras.layers.Dense(4), keras.layers.Dropout(0.5)]
        )
        model.compile(keras.optimizers.Adam(schedules.CosineDecay(0.1, 9)), "mse")
        data = np.arange(8, dtype="float32")[:, None]
        model.fit(data, data, batch_size=2, epochs=2, callbacks=callbacks, verbose=0)
        return [weight.tolist() for weight in model.get_weights()]

    assert weights([every_update()[1]]) == weights([])


def test_reading_the_rate_on_jax_never_copies_the_models_state(monkeypatch):
    if keras.backend.backend() != "jax":
        pytest.skip("only JAX keeps its state outside the variables")
    model, (sink, ours) = model_for(SGD(0.1), 40), every_update()
    fetch, fetches = model._get_jax_state, []
    monkeypatch.setattr(model, "_get_jax_state", lambda **kw: fetches.append(1) or fetch(**kw))
    fit(model, 40, [ours])
    assert (len(fetches), len(sink.points)) == (1, 40)


def test_with_no_sinks_it_follows_the_other_callbacks(mlflow_store):
    import mlflow
    import wandb
    from wandb.integration.keras import WandbMetricsLogger

    from support.trackers import mlflow_pairs, tensorboard_pairs, wandb_rows

    run, theirs = wandb.init(project="test"), mlflow.start_run()
    callbacks = [
        LearningRateLoggingCallback(),
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.5 / 2**epoch),
        mlflow.keras.MlflowCallback(),
        WandbMetricsLogger(),
        keras.callbacks.TensorBoard("tb"),
    ]
    fit(model_for(SGD(0.1), 6), 3, callbacks, epochs=2)
    assert wandb.run is run and mlflow.active_run().info.run_id == theirs.info.run_id
    run.finish()
    mlflow.flush_async_logging()

    expected = list(enumerate([0.5] * 3 + [0.25] * 3))
    assert tensorboard_pairs("tb/train", "lrlog/learning_rate") == expected
    assert mlflow_pairs(mlflow_store, theirs.info.run_id, "lrlog/learning_rate") == expected
    assert mlflow_pairs(mlflow_store, theirs.info.run_id) == [(0, 0.5), (1, 0.25)]  # Keras's own
    assert pairs(lrlog.read(run)) == expected
    rows = [row for row in wandb_rows(run) if "epoch/loss" in row]
    assert [(row["_step"], row["lrlog/learning_rate"]) for row in rows] == [(0, 0.5), (1, 0.25)]
