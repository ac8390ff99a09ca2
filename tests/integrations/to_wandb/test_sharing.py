"""lrlog beside the rows that the program logs to W&B, and beside its other runs."""

import time

import lightning
import pytest
import wandb
from lightning.pytorch import loggers

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from lrlog.schedules import Linear
from support import pairs, steps, values, wait_until
from support.lightning_training import QUIET, module_for
from support.short_run import CURVE, train
from support.situations import Situation
from support.torch_training import one_weight, update
from support.trackers import HAS_WANDB_READER, wandb_rows
from support.trainer_training import trainer_for

KEY = "lrlog/learning_rate"
AXIS = f"lrlog/step/{KEY}"
SMOOTH = Situation("smooth", "smooth")


@pytest.mark.parametrize("trainer", ["Lightning", "the Trainer"])
def test_rows_that_the_user_numbers_in_a_trainers_run_are_all_kept(trainer):
    def log_own(step):
        wandb.log({"mine": step}, step=10 * step)

    if trainer == "Lightning":
        hook = lightning.pytorch.callbacks.LambdaCallback(
            on_train_batch_end=lambda trainer, *rest: log_own(trainer.global_step)
        )
        callbacks, logger = (
            [for_lightning.LearningRateLoggingCallback(), hook],
            loggers.WandbLogger(),
        )
        lightning.Trainer(max_epochs=4, logger=logger, callbacks=callbacks, **QUIET).fit(
            module_for(SMOOTH)
        )
    else:
        hook = for_trainer.TrainerCallback()
        hook.on_step_end = lambda args, state, *rest, **objects: log_own(state.global_step)
        trainer_for(
            SMOOTH, [for_trainer.LearningRateLoggingCallback(), hook], report_to="wandb"
        ).train()
    (run := wandb.run).finish()
    mine = [(row["_step"], row["mine"]) for row in wandb_rows(run) if "mine" in row]
    assert mine == [(10 * step, step) for step in range(1, 49)]
    assert steps(lrlog.read(run)) == list(range(48))


def test_a_users_only_row_is_not_outrun_when_the_run_ends():
    run = wandb.init(project="test")
    train(each=lambda step: step or run.log({"mine": 1}, step=0))
    run.finish()
    assert [(row["_step"], row["mine"]) for row in wandb_rows(run)] == [(0, 1)]
    assert pairs(lrlog.read(run)) == CURVE


@pytest.mark.parametrize("user_logs", [True, False])
def test_all_arrives_when_the_program_finishes_wandb_and_never_closes_the_logger(user_logs, warned):
    run, (weight, optimizer) = wandb.init(project="test"), one_weight(0.5)
    log = lrlog.attach(optimizer)
    update(weight, optimizer, 5)
    if user_logs:
        run.log({"loss": 1})
    wandb.finish()
    assert pairs(lrlog.read(run)) == [(step, 0.5) for step in range(5)]
    assert (log.close(), warned()) == (True, [])


def test_the_rate_rides_in_the_users_rows_and_the_whole_curve_shows_while_training():
    run = wandb.init(project="test")

    def overview():
        return [key for key in run.summary.keys() if key.startswith("lrlog/overview")]  # noqa: SIM118

    with lrlog.Recorder() as log:
        for step in range(30):
            log.record(step, 1 / (step + 1))
            time.sleep(0.05)
            run.log({"loss": step})
        wait_until(overview)  # with no flush, and no further row
    run.finish()
    riding = [row for row in wandb_rows(run) if "loss" in row and KEY in row]
    assert len(riding) >= 15  # and not one a second; benchmarks/speed.py has the share
    assert all(row[KEY] == 1 / (row[AXIS] + 1) for row in riding)


def test_a_sink_that_asks_for_another_project_gets_it():
    first, second = lrlog.WandbSink(project="p"), lrlog.WandbSink(project="q")
    train([first, second])
    assert (first.run.project, second.run.project) == ("p", "q")
    assert pairs(lrlog.read(first.run)) == pairs(lrlog.read(second.run)) == CURVE


def test_a_forked_run_is_resumed_and_not_forked_again(monkeypatch):
    """Forking needs a server, so only what `init` is asked for can be seen."""
    asked, init = [], wandb.init
    sink = lrlog.WandbSink(project="test", fork_from="parent?_step=3")
    monkeypatch.setattr(
        wandb, "init", lambda **it: asked.append(it) or init(**it | {"fork_from": None})
    )
    train(sink), train(sink, step=4)
    assert [("fork_from" in it, it.get("resume")) for it in asked] == [
        (True, None),
        (False, "allow"),
    ]


@pytest.mark.skipif(not HAS_WANDB_READER, reason="this W&B has one run at a time")
def test_a_run_that_is_not_the_global_one_is_followed():
    run = wandb.init(project="test", reinit="create_new")
    train()
    run.finish()
    assert pairs(lrlog.read(run)) == CURVE


def test_a_script_keeps_its_numbered_rows_in_a_run_that_the_sink_started():
    sink = lrlog.WandbSink(project="test")
    train(sink, 100, lambda step: wandb.log({"loss": step}, step=step), checks=False)
    assert [(row["_step"], row["loss"]) for row in wandb_rows(sink.run)] == [
        (step, step) for step in range(100)
    ]
    assert steps(lrlog.read(sink.run))[:9] == list(range(9))


@pytest.mark.parametrize("how", ["step=", "no step", "before the update", "before attaching"])
def test_a_scripts_own_learning_rate_in_wandb_is_kept(how):
    run, (weight, optimizer) = wandb.init(project="test"), one_weight()
    if how == "before attaching":
        run.log({"learning_rate": 0})
    with lrlog.attach(optimizer, schedule=Linear(1, 64)) as log:
        for step in range(how == "before attaching", 20):
            if how == "before the update":
                run.log({"learning_rate": step}, commit=False)
            update(weight, optimizer), log.flush()
            row = {"loss": 1} if how == "before the update" else {"learning_rate": step}
            run.log(row, step=step if how == "step=" else None)
    run.finish()
    rows = wandb_rows(run)[:20]
    assert [row["learning_rate"] for row in rows] == list(range(20))
    assert sum("lrlog/learning_rate" in row for row in rows) >= 19
    assert values(lrlog.read(run))[:19] == [1 - step / 64 for step in range(19)]
