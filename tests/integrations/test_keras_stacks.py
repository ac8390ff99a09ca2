"""Several optimizers, several fits, and all that Keras's callback does beside logging."""

import csv
import pickle
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, schedules

import lrlog
from lrlog.integrations.keras import LearningRateLoggingCallback, LearningRateSchedule
from lrlog.schedules import Cosine, Linear, LinearWarmup
from support import FIXTURES, close_to, codes, pairs, steps, values
from support.keras_fitting import fit
from support.keras_training import Ledger, model_for, output_as_loss
from support.situations import RECIPE
from support.trackers import mlflow_pairs, tensorboard_pairs

pytestmark = pytest.mark.keras

BACKEND = keras.backend.backend()


def every_update(**options):
    sink = lrlog.MemorySink(update_freq="batch")
    return sink, LearningRateLoggingCallback(sink, **options)


class Gan(keras.Model):
    def __init__(self):
        super().__init__()
        self.own = [self.add_weight(shape=(), initializer="zeros") for _ in range(2)]
        self.built = True

    def compile(self, generator, critic):
        super().compile()
        self.generator, self.critic = generator, critic

    def train_step(self, data):
        for optimizer, weight in ((self.critic, self.own[1]),) * 2 + (
            (self.generator, self.own[0]),
        ):
            optimizer.apply([keras.ops.ones(())], [weight])
        return {"loss": 0.0}


def two_weights(optimizer):
    """A kernel and a bias, each with a gradient of 1 for an input of 1."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizer, output_as_loss)
    return model


def moved(model, callback, updates=3):
    data = np.ones((updates, 1), "float32")
    model.fit(data, data, batch_size=1, callbacks=[callback], verbose=0)
    return close_to([-weight.item() / updates for weight in model.get_weights()])


@pytest.mark.parametrize("by_function", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.25, 0.125]),
        ({"schedule": 0.5, "relative": True}, [0.125, 0.0625]),
        ({"schedule": {"SGD-1": 0.5}}, [0.25, 0.5]),
    ],
    ids=str,
)
def test_each_optimizer_of_a_multi_optimizer_has_its_series(options, expected, by_function, warned):
    first, second = SGD(0.25), SGD(0.125)
    picker = keras.optimizers.OptimizerMap(second, {".*kernel": first})
    picker = (
        (lambda weight: first if "kernel" in weight.path else second) if by_function else picker
    )
    sink, ours = every_update(**options)
    assert moved(two_weights(keras.optimizers.MultiOptimizer(picker)), ours) == expected
    assert [values(sink.points, f"learning_rate/SGD-{i}") for i in (0, 1)] == [
        [r] * 3 for r in expected
    ]
    assert warned() == []


def test_a_multi_optimizer_of_one_is_driven():
    optimizer = keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(SGD(0.1)))
    sink, ours = every_update(schedule=0.5)
    assert moved(two_weights(optimizer), ours) == values(sink.points)[:2] == [0.5, 0.5]


@pytest.mark.skipif(BACKEND == "jax", reason="there a step has the state of one optimizer only")
@pytest.mark.parametrize("schedule", [None, {"critic": Linear(1, 8)}], ids=["logging", "driving"])
def test_a_gan_has_a_series_for_each_optimizer_at_its_own_pace(schedule, warned):
    (model := Gan()).compile(SGD(0.5), SGD(0.25))
    sink, ours = every_update(schedule=schedule)
    fit(model, 3, [ours])
    logged = [values(sink.points, f"learning_rate/{name}") for name in ("generator", "critic")]
    assert [-weight.item() for weight in model.get_weights()] == list(map(sum, logged))
    assert logged == [[0.5] * 3, [1, 1, 0.75, 0.75, 0.5, 0.5] if schedule else [0.25] * 6]
    assert (pairs(sink.points), warned()) == ([], [])


@pytest.mark.skipif(BACKEND == "jax", reason="there a step is a pure function")
@pytest.mark.parametrize("sets_rate", [True, False])
def test_a_step_of_the_users_that_hides_its_rate_or_makes_no_update_is_mentioned(sets_rate, warned):
    class Own(Ledger):
        def train_step(self, data):
            if not sets_rate:
                return {"loss": 0.0}
            logs = super().train_step(data)
            self.optimizer.learning_rate = self.optimizer.learning_rate / 2
            return logs

    (model := Own(8)).compile(SGD(0.1), output_as_loss)
    sink, ours = every_update()
    fit(model, 8, [ours])
    assert sink.points == []
    assert [("during the batch" if sets_rate else "no update") in it for it in warned()] == [True]


def test_a_loop_of_the_users_that_calls_the_hooks_is_logged():
    model, (sink, ours) = two_weights(SGD(0.5)), every_update(schedule=Linear(1, 4))
    callbacks = keras.callbacks.CallbackList([ours], model=model)
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    for batch in range(3):
        callbacks.on_train_batch_begin(batch)
        model.optimizer.apply([keras.ops.ones(w.shape) for w in model.weights], model.weights)
        callbacks.on_train_batch_end(batch)
    callbacks.on_train_end()
    assert (values(sink.points), model.get_weights()[1].item()) == ([1, 0.75, 0.5], -2.25)


@pytest.mark.parametrize(
    ("same_callback", "second_fit"),
    [
        (True, {"epochs": 1}),
        (True, {"epochs": 4, "initial_epoch": 3}),
        (False, {"epochs": 1}),
        (False, {"epochs": 4, "initial_epoch": 3}),
    ],
    ids=str,
)
def test_a_model_that_is_compiled_again_goes_on_along_the_axis(same_callback, second_fit):
    def callback():
        return LearningRateLoggingCallback(lrlog.TensorBoardSink("tb"), update_freq="batch")

    model, ours = model_for(SGD(0.1), 16), callback()
    fit(model, 4, [ours], epochs=3)
    model.compile(SGD(0.001), output_as_loss)
    fit(model, 4, [ours if same_callback else callback()], **second_fit)
    expected = list(enumerate(map(close_to, model.moves())))
    assert tensorboard_pairs("tb") == pairs(lrlog.read("tb")) == expected
    assert model.moves() == close_to([0.1] * 12 + [0.001] * 4)


def test_a_plain_schedule_counts_the_new_optimizers_own_updates():
    model, (sink, ours) = model_for(SGD(0.1), 4), every_update(schedule=Linear(1, 4))
    fit(model, 2, [ours])
    model.compile(SGD(0.1), output_as_loss)
    fit(model, 2, [ours])
    assert (
        pairs(sink.points)
        == list(enumerate(model.moves()))
        == [(0, 1), (1, 0.75), (2, 1), (3, 0.75)]
    )


@pytest.mark.parametrize("schedule", [RECIPE, Linear(0.1)], ids=["recipe", "to the end"])
def test_a_schedule_in_epochs_follows_the_epoch_when_a_resume_changes_the_batch_size(schedule):
    model, sink = model_for(SGD(0.1), 24), lrlog.MemorySink(update_freq="batch")
    fit(model, 8, [LearningRateLoggingCallback(sink, schedule=schedule, total_steps=32)], epochs=2)
    fit(model, 4, [LearningRateLoggingCallback(sink, schedule=schedule)], 4, initial_epoch=2)
    plain = schedule.schedule(4) if schedule is RECIPE else schedule.resolve(16)
    assert model.moves()[16:] == close_to([plain(step) for step in range(8, 16)])
    assert pairs(sink.points) == list(enumerate(map(close_to, model.moves())))


@pytest.mark.parametrize("journal", [True, "fold.jsonl"])
def test_each_fold_of_one_callback_can_be_read(journal, mlflow_store):
    sinks = [lrlog.TensorBoardSink("tb"), lrlog.MLflowSink()]
    ours, places = LearningRateLoggingCallback(sinks, journal=journal), []
    for rate in (0.5, 0.25, 0.125):
        fit(model_for(SGD(rate), 2), 2, [ours])
        places.append((rate, ours.journal, sinks[0].log_dir, sinks[1].run_id))
    for rate, journal, folder, run_id in places:
        found = (
            pairs(lrlog.read(journal)),
            tensorboard_pairs(folder),
            mlflow_pairs(mlflow_store, run_id),
        )
        assert found == ([(0, rate), (1, rate)],) * 3


def test_each_fold_can_be_read_in_a_followed_folder():
    ours = LearningRateLoggingCallback()
    for rate in (0.5, 0.25):
        fit(
            model_for(SGD(rate), 1), 1, [ours, keras.callbacks.TensorBoard("tb", write_graph=False)]
        )
    folders = ("tb/train", "tb/train/run-2")
    found = [tensorboard_pairs(folder, "lrlog/learning_rate") for folder in folders]
    assert found == [[(0, 0.5)], [(0, 0.25)]]


def test_a_fit_that_crashed_leaves_nothing_in_the_next(warned):
    class Crash(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if batch == 1:
                raise KeyboardInterrupt

    model, (sink, ours) = model_for(SGD(0.1), 4), every_update()
    with pytest.raises(KeyboardInterrupt):
        fit(model, 3, [ours, Crash()])
    fit(model, 3, [])
    ours.close()
    assert steps(sink.points) == [0]


def test_an_integer_of_keras_is_a_step():
    optimizer, sink = SGD(), lrlog.MemorySink()
    optimizer.iterations.assign(7)
    with lrlog.Recorder(sink) as log:
        log.record(optimizer.iterations, optimizer.learning_rate)
    assert steps(sink.points) == [7]


def test_a_schedule_in_the_wrong_form_names_the_right_one():
    with pytest.raises(TypeError, match=r"keras\.LearningRateSchedule\(schedule\)"):
        fit(model_for(SGD(Cosine(0.1, 100)), 1), 1, [])
    with pytest.raises(TypeError, match="LearningRateScheduler"):
        LearningRateLoggingCallback(schedule=lambda epoch, lr: lr)
    with pytest.raises(ValueError, match="total_steps"):
        LearningRateSchedule(Cosine(0.1))


def test_a_plateau_takes_over_after_the_warmup(warned):
    model, (sink, ours) = (
        model_for(SGD(0.1), 8),
        every_update(schedule=LinearWarmup(0.1, 2), drive_until=2),
    )
    plateau = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=0, min_delta=9)
    fit(model, 2, [ours, plateau], epochs=4)
    assert (
        values(sink.points)
        == close_to(model.moves())
        == [0, 0.05, 0.1, 0.1, 0.05, 0.05, 0.025, 0.025]
    )
    assert warned() == []


@pytest.mark.parametrize("ours_first", [True, False])
def test_progress_puts_the_applied_rate_in_the_history_the_csv_and_the_bar(ours_first, capsys):
    model, ours = (
        model_for(SGD(0.1), 6),
        LearningRateLoggingCallback(schedule=Linear(1, 8), progress=True),
    )
    callbacks = [ours, keras.callbacks.CSVLogger("log.csv")][:: 1 if ours_first else -1]
    data = np.zeros((3, 1), "float32")
    history = model.fit(data, data, batch_size=1, epochs=2, callbacks=callbacks).history
    table = [
        float(row["learning_rate"]) for row in csv.DictReader(Path("log.csv").read_text().split())
    ]
    assert history["learning_rate"] == table == model.moves()[2::3]
    assert "learning_rate: 0.3750" in capsys.readouterr().out


def test_fit_keeps_its_asynchronous_dispatch_with_our_callbacks():
    class Where(keras.callbacks.Callback):
        async_safe = True

        def on_train_batch_end(self, batch, logs=None):
            threads.add(threading.current_thread() is threading.main_thread())

    seen = []
    for callbacks in (
        [],
        [every_update(schedule=0.1)[1], lrlog.integrations.keras.LRModifierCallback(0.1, 9)],
    ):
        threads = set()
        fit(model_for(SGD(0.1), 3), 3, [*callbacks, Where()])
        seen.append(threads)
    assert seen[0] == seen[1] and (BACKEND != "jax" or seen[0] == {False})


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX keeps its state outside the variables")
def test_driving_on_jax_never_copies_the_models_state(monkeypatch):
    model, (sink, ours) = model_for(SGD(0.1), 40), every_update(schedule=Linear(1, 64))
    fetch, fetches = model._get_jax_state, []
    monkeypatch.setattr(model, "_get_jax_state", lambda **kw: fetches.append(1) or fetch(**kw))
    fit(model, 40, [ours])
    assert (len(fetches), values(sink.points)) == (1, model.moves())


class Unfloored(schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 - 0.004 * keras.ops.cast(step, "float32")

    def get_config(self):
        return {}


@pytest.mark.parametrize("plan", [False, True])
@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.CosineDecay(0.1, 20), ["zero"]),
        (schedules.CosineDecay(0.1, 160), ["unfinished"]),
        (Unfloored(), ["negative"]),
        (schedules.CosineDecay(0.0, 35, warmup_target=0.1, warmup_steps=5), []),
        (schedules.CosineDecayRestarts(0.1, 6), []),
        (schedules.ExponentialDecay(0.1, 1000, 0.9), []),
        (schedules.InverseTimeDecay(0.1, 10, 0.5, staircase=True), []),
        (schedules.PiecewiseConstantDecay([9, 29], [0.1, 0.01, 0.001]), []),
        (schedules.PolynomialDecay(0.1, 15, cycle=True), []),
    ],
    ids=lambda it: type(it).__name__,
)
def test_a_mistake_in_a_schedule_is_found_before_training(schedule, expected, plan, warned):
    class First(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            early.append(codes(warned()))

    early, model, (sink, ours) = [], model_for(SGD(schedule), 40), every_update(plan=plan)
    fit(model, 20, [ours, First()], epochs=2)
    assert codes(warned()) == [it.code for it in lrlog.check(ours.journal)] == expected
    assert early[0] == expected * (plan or type(schedule).__module__.startswith("keras"))
    planned = lrlog.read(sink, plan=True)
    assert values(planned) == close_to([model.moves()[step] for step in steps(planned)], 1e-5)
    assert bool(planned) == plan


def test_a_forgotten_initial_epoch_is_a_jump(warned):
    model, halving = (
        model_for(SGD(0.1), 9),
        keras.callbacks.LearningRateScheduler(lambda e: 0.5 / 2**e),
    )
    fit(model, 1, [halving], epochs=3)
    model.save("model.keras")
    for arguments, expected in (({"epochs": 4, "initial_epoch": 3}, []), ({}, ["jump"])):
        fit(keras.saving.load_model("model.keras"), 1, [every_update()[1], halving], **arguments)
        assert codes(warned()) == expected


def test_a_model_of_format_1_opens_and_goes_on():
    model, (sink, ours) = keras.saving.load_model(FIXTURES / "model-v1.keras"), every_update()
    fit(model, 2, [ours])
    assert pairs(sink.points) == [(3, close_to(0.075)), (4, 0.1)]


@pytest.mark.parametrize("version", [2, 3])
def test_a_model_of_a_later_format_opens_and_goes_on(version):
    model = keras.saving.load_model(FIXTURES / f"model-v{version}.keras")
    sink, callback = every_update()
    fit(model, 2, [callback])
    assert pairs(sink.points) == [(3, close_to(0.075)), (4, close_to(0.1))]


def test_pickled_callbacks_of_format_3_still_work():
    callbacks = pickle.loads((FIXTURES / "keras-callbacks-v3.pickle").read_bytes())
    fit(model := model_for(SGD(0.125), 6), 6, callbacks)
    assert model.moves() == [0.125, 0.125, 0.5, 0.375, 0.25, 0.25]
    assert values(lrlog.read(callbacks[0].journal)) == model.moves()


def test_pickled_callbacks_of_format_1_still_work():
    callbacks = pickle.loads((FIXTURES / "keras-callbacks-v1.pickle").read_bytes())
    fit(model := model_for(SGD(0.5), 12), 4, callbacks, epochs=3)
    assert model.moves() == close_to([0.25] * 4 + [0.1, 0.08, 0.06, 0.04] + [0.02] * 4)
    assert steps(lrlog.read(callbacks[0].journal)) == list(range(4, 9))


@pytest.mark.parametrize("epochs", [4, 5, 9])
def test_a_schedule_ends_with_a_fit_whose_epochs_run_out_of_data(epochs, warned):
    model, (sink, ours) = model_for(SGD(0.1), 60), every_update(schedule=Linear(1))
    fit(model, 11, [ours], epochs, steps_per_epoch=10)
    moves = [move for move in model.moves() if move]
    assert (
        values(sink.points) == close_to(moves)
        and len(moves) == 11 * (epochs // 2) + epochs % 2 * 10
    )
    assert moves == sorted(set(moves), reverse=True) and moves[-1] < 0.07 and warned() == []


@pytest.mark.skipif(BACKEND == "jax", reason="there a step has the state of one optimizer only")
def test_a_schedule_ends_with_the_fit_for_a_critic_that_updates_more_often():
    (model := Gan()).compile(SGD(0.5), SGD(0.5))
    sink, ours = every_update(schedule=Linear(1))
    fit(model, 20, [ours], epochs=2)
    for name, weight in zip(("generator", "critic"), model.get_weights(), strict=True):
        logged = values(sink.points, f"learning_rate/{name}")
        assert -weight.item() == close_to(sum(logged))
        assert logged[len(logged) // 2] == pytest.approx(0.5, abs=0.04) and 0 < logged[-1] < 0.03


def test_a_new_optimizer_in_the_middle_of_a_schedule_gets_a_notice(warned):
    model, (_, ours) = model_for(SGD(0.1), 20), every_update(schedule=Linear(1).with_warmup(4))
    fit(model, 2, [ours], epochs=5)
    assert warned() == []
    model.compile(SGD(0.1), output_as_loss)
    fit(model, 2, [ours], epochs=10, initial_epoch=5)
    assert ["A new optimizer begins at update 10" in warning for warning in warned()] == [True]
    assert model.moves()[10:] == close_to([(20 - step) / 16 for step in range(10, 20)])


def test_a_second_phase_with_another_batch_size_goes_on_along_the_axis():
    model, sink = model_for(SGD(0.1), 15), lrlog.MemorySink(update_freq="batch")
    fit(model, 4, [LearningRateLoggingCallback(sink)], epochs=3)
    model.compile(SGD(0.01), output_as_loss)
    fit(model, 1, [LearningRateLoggingCallback(sink)], epochs=6, initial_epoch=3)
    assert pairs(lrlog.read(sink)) == list(enumerate(map(close_to, model.moves())))


def test_a_second_phase_that_is_restored_from_a_backup_goes_on_along_the_axis():
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise KeyboardInterrupt

    def callbacks():
        ours = LearningRateLoggingCallback(lrlog.TensorBoardSink("tb"), update_freq="batch")
        return [ours, keras.callbacks.BackupAndRestore("backup")]

    fit(model := model_for(SGD(0.1), 16), 2, callbacks(), epochs=4)
    model.compile(SGD(0.01), output_as_loss)
    with pytest.raises(KeyboardInterrupt):
        fit(model, 2, [*(crashed := callbacks()), Crash()], epochs=4)
    crashed[0].close()
    fit(model := model_for(SGD(0.01), 16), 2, callbacks(), epochs=4)  # as in a new process
    assert tensorboard_pairs("tb") == list(enumerate(map(close_to, model.moves())))
    assert not Path("backup").exists()


@pytest.mark.parametrize(("min_lr", "expected"), [(0.1, ["ignored"]), (0.01, [])])
def test_a_plateau_that_cannot_cut_is_found_in_a_fresh_run_only(min_lr, expected):
    model, (_, ours) = model_for(SGD(0.1), 4), every_update()
    for found in (expected, []):
        fit(model, 2, [ours, keras.callbacks.ReduceLROnPlateau("loss", min_lr=min_lr)])
        assert [finding.code for finding in ours.findings] == found


def test_a_function_that_compounds_the_rate_is_named_as_the_cause(warned):
    compounding = keras.callbacks.LearningRateScheduler(lambda epoch, lr: lr * 0.5**epoch)
    fit(model_for(SGD(0.1), 24), 2, [every_update()[1], compounding], epochs=12)
    assert codes(warned()) == ["vanished"] and "current rate" in warned()[0]
