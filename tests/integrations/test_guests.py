"""lrlog beside what the program already logs: its rows, its writers and the status of its runs."""

import contextlib
import json

import mlflow
import pytest
import torch
from accelerate import Accelerator

import lrlog
from lrlog.schedules import Cosine, Linear
from support import close_to, pairs, steps
from support.short_run import CURVE, train
from support.situations import Situation
from support.torch_training import one_weight, parameter, update
from support.trackers import (
    HAS_WANDB_READER,
    mlflow_pairs,
    tensorboard_pairs,
    wandb_records,
)

SMOOTH = Situation("smooth", "smooth")


def exit_codes(run):
    return [record.get("exit_code", 0) for record in wandb_records(run, "exit")]


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [(ValueError, "FAILED", 1), (KeyboardInterrupt, "KILLED", 255), (SystemExit, "FINISHED", 0)],
)
@pytest.mark.parametrize("through", ["with", "finally"])
def test_a_run_that_a_sink_started_ends_as_training_did(through, error, status, code, mlflow_store):
    sinks = [lrlog.MLflowSink(), lrlog.WandbSink(project="test")]
    log = lrlog.Recorder(sinks)
    with pytest.raises(error), log if through == "with" else contextlib.nullcontext():
        try:
            log.record(0, 0.5)
            raise error
        finally:
            if through == "finally":
                log.close()
    assert mlflow_store.get_run(sinks[0].run_id).info.status == status
    assert exit_codes(sinks[1].run) == [code]


def test_a_tag_with_a_lone_surrogate_reaches_every_tracker(mlflow_store):
    sinks = [lrlog.TensorBoardSink("tb"), lrlog.MLflowSink(), lrlog.WandbSink(project="test")]
    with lrlog.Recorder(sinks) as log:
        log.record(0, {"a\udc80": 0.5})
    assert log.close()
    for source in (*sinks[:2], log.journal):
        assert [point[:3] for point in lrlog.read(source)] == [(0, "learning_rate/a\\udc80", 0.5)]


def test_an_accelerator_is_written_through_to_each_of_its_trackers(mlflow_store):
    from accelerate.tracking import GeneralTracker

    class Own(GeneralTracker):
        name, requires_logging_directory, tracker, rows = "own", False, None, ()

        def log(self, values, step=None):
            self.rows += ((step, values["lrlog/learning_rate"]),)

    accelerator = Accelerator(
        cpu=True, log_with=["tensorboard", "mlflow", own := Own()], project_dir="."
    )
    weight, optimizer = one_weight()
    with lrlog.attach(optimizer, accelerator, schedule=Linear(1, 8)):
        accelerator.init_trackers("tb")
        update(weight, optimizer, 4)
    found = (
        tensorboard_pairs("tb", "lrlog/learning_rate"),
        mlflow_pairs(mlflow_store, mlflow.active_run().info.run_id, "lrlog/learning_rate"),
    )
    assert (*found, list(own.rows)) == (CURVE,) * 3


def test_with_no_tracker_one_notice_says_where_the_journal_is(caplog):
    log = train()
    (notice,) = caplog.messages
    assert str(log.journal) in notice
    train([]), train(lrlog.MemorySink())
    assert len(caplog.messages) == 1


def test_the_schedule_and_the_plan_are_stored_in_every_tracker(mlflow_store):
    schedule = Cosine(0.1).with_warmup("3%")
    plain = schedule.resolve(1_000_000)
    sinks = [lrlog.TensorBoardSink("tb"), lrlog.MLflowSink(), lrlog.WandbSink(project="test")]
    with lrlog.Recorder(sinks, schedule=schedule, total_steps=1_000_000, plan=True) as log:
        assert log.flush() and tensorboard_pairs("tb/plan")  # before the first update
        log.record(0), log.record(1)
    tags = mlflow_store.get_run(sinks[1].run_id).data.tags
    assert lrlog.schedules.from_dict(json.loads(tags["lrlog.schedule"])) == plain
    assert sinks[2].run.config["lrlog_schedule"] == plain.to_dict()
    planned = pairs(lrlog.read(log.journal, plan=True))
    assert 20 < len(planned) <= 1000 and planned[-1][0] == 999_999
    assert planned == [(step, plain(step)) for step, _ in planned]
    assert mlflow_pairs(mlflow_store, sinks[1].run_id, "plan/learning_rate") == planned
    for source in sinks[: 2 + HAS_WANDB_READER]:
        assert pairs(lrlog.read(source, plan=True)) == [(s, close_to(v)) for s, v in planned]
        assert steps(lrlog.read(source)) == [0, 1]
        assert [it["schedule"] for it in source.read_settings()] == [plain.to_dict()]
    assert steps(lrlog.read("tb", "learning_rate")) == [0, 1]
    assert len(log.journal.read_text().splitlines()) == 2


@pytest.mark.parametrize("what", ["a long scheduler", "300 groups", "a slow scheduler"])
def test_a_run_that_ends_early_has_the_same_plan_everywhere(what, warned):
    groups = [
        {"params": [parameter()], "lr": 1 / (i + 1)} for i in range(300 * ("300" in what) or 1)
    ]
    optimizer, kinds = torch.optim.SGD(groups), torch.optim.lr_scheduler
    options = {
        "a long scheduler": lambda: {"plan": kinds.CosineAnnealingLR(optimizer, 500_000)},
        "300 groups": lambda: {"plan": True, "schedule": Cosine(1)},
        "a slow scheduler": lambda: {"plan": kinds.CosineAnnealingWarmRestarts(optimizer, 10**7)},
    }[what]()
    total = 10**7 if "slow" in what else 500_000
    with lrlog.attach(optimizer, lrlog.TensorBoardSink("tb"), total_steps=total, **options) as log:
        optimizer.step()
    planned = lrlog.read(log.journal, plan=True)
    assert [it[:2] for it in planned] == [it[:2] for it in lrlog.read("tb", plan=True)]
    assert len({point.tag for point in planned}) == len(groups)
    assert [point.value for point in planned if point.step == 0] == [it["lr"] for it in groups]
    assert (planned[-1].step < total - 1) == ("slow" in what) == bool(warned())
    assert steps(lrlog.read(log.journal)) == [0]
