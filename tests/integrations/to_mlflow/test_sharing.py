"""lrlog beside the script's MLflow runs: which run gets the points, and the status it ends with."""

import random
import subprocess
import sys
import time

import lightning
import mlflow
import pytest

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from lrlog.schedules import Linear
from support import pairs, script, values
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.torch_training import one_weight, update
from support.trackers import mlflow_pairs
from support.trainer_training import trainer_for

SMOOTH = Situation("smooth", "smooth")
CURVE = [(step, 1 - step / 8) for step in range(4)]


def train(sinks=None, updates=4, **options):
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, sinks, schedule=Linear(1, 8), **options) as log:
        for _ in range(updates):
            update(weight, optimizer)
    return log


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", "FAILED"), ("signal.raise_signal(2)", "KILLED")],
)
def test_an_uncaught_exception_marks_the_run_too(ending, status, mlflow_store):
    source = f"""
    import signal, lrlog
    sink = lrlog.MLflowSink()
    (log := lrlog.Recorder(sink)).record(0, 0.5)
    log.flush()
    print(sink.run_id)
    {ending}
    """
    done = subprocess.run([sys.executable, script(source)], capture_output=True, text=True)
    assert mlflow_store.get_run(done.stdout.strip()).info.status == status


@pytest.mark.parametrize("trainer", ["Lightning", "the Trainer"])
def test_a_fit_that_crashes_marks_the_run_through_the_callback(trainer, mlflow_store):
    def crash(*arguments, **objects):
        raise RuntimeError("out of memory")

    sink = lrlog.MLflowSink()
    with pytest.raises(RuntimeError, match="out of memory"):
        if trainer == "Lightning":
            ours = for_lightning.LearningRateLoggingCallback(sink)
            hook = lightning.pytorch.callbacks.LambdaCallback(on_train_batch_end=crash)
            lightning.Trainer(logger=False, callbacks=[ours, hook], **QUIET).fit(module_for(SMOOTH))
        else:
            ours, hook = (
                for_trainer.LearningRateLoggingCallback(sink),
                for_trainer.TrainerCallback(),
            )
            hook.on_step_end = crash
            trainer_for(SMOOTH, [ours, hook]).train()
    ours.close()  # as the end of the program would
    assert mlflow_store.get_run(sink.run_id).info.status == "FAILED"


def test_training_inside_an_except_block_has_not_failed(mlflow_store):
    try:
        raise MemoryError
    except MemoryError:
        train(sink := lrlog.MLflowSink())
    assert mlflow_store.get_run(sink.run_id).info.status == "FINISHED"


def test_each_trial_of_a_sweep_gets_its_own_run_and_a_resume_stays(mlflow_store):
    sinks, runs = [lrlog.MLflowSink(), lrlog.WandbSink(project="test")], []
    for options in ({}, {}, {}, {"step": 4}):
        train(sinks, **options)
        runs.append((sinks[0].run_id, sinks[1].run.id))
    assert [len(set(ids)) for ids in zip(*runs, strict=True)] == [3, 3] and runs[2] == runs[3]
    assert [len(mlflow_pairs(mlflow_store, run_id)) for run_id, _ in runs] == [4, 4, 8, 8]


def test_another_model_in_a_borrowed_run_is_mentioned(mlflow_store, warned):
    sink = lrlog.MLflowSink(mlflow.start_run().info.run_id)
    train(sink), train(sink)
    assert ["start a run for each" in warning for warning in warned()] == [True]


@pytest.mark.parametrize("how", ["MLFLOW_RUN_ID", "start_run after attach"])
@pytest.mark.parametrize("sinks", [lambda: None, lrlog.MLflowSink], ids=["followed", "given"])
def test_the_users_mlflow_run_is_the_one_written_to(sinks, how, mlflow_store, monkeypatch):
    run_id = mlflow_store.create_run("0").info.run_id
    before = len(mlflow_store.search_runs(["0"]))
    if how == "MLFLOW_RUN_ID":
        monkeypatch.setenv(how, run_id)
    with lrlog.Recorder(sinks()) as log:
        if how != "MLFLOW_RUN_ID":
            mlflow.start_run(run_id)
        log.record(0, 0.5)
    assert mlflow_pairs(mlflow_store, run_id, "lrlog/learning_rate") == [(0, 0.5)]
    assert mlflow_store.get_run(run_id).info.status == "RUNNING"
    assert len(mlflow_store.search_runs(["0"])) == before


def test_starting_an_mlflow_run_uses_none_of_the_programs_random_numbers(mlflow_store):
    before = random.getstate()
    train(lrlog.MLflowSink())
    assert random.getstate() == before


def test_mlflow_keeps_every_point_when_the_clock_steps_back(mlflow_store, monkeypatch):
    real = time.time
    with lrlog.Recorder(sink := lrlog.MLflowSink()) as log:
        for (step, rate), lag in zip(CURVE, (0, 0, 400, 400), strict=True):
            monkeypatch.setattr(time, "time", lambda lag=lag: real() - lag)
            log.record(step, rate)
    assert pairs(lrlog.read(sink)) == CURVE


def test_a_resume_into_mlflow_from_a_clock_that_is_behind_is_read_whole(mlflow_store, monkeypatch):
    run_id, real = mlflow.start_run().info.run_id, time.time
    for span, rate, lag in ((range(6), 0.5, 0), (range(4, 9), 0.25, 3600)):
        monkeypatch.setattr(time, "time", lambda lag=lag: real() - lag)
        with lrlog.Recorder(update_freq="batch") as log:
            for step in span:
                log.record(step, rate)
    assert values(lrlog.read(f"mlflow:{run_id}")) == [0.5] * 4 + [0.25] * 5
