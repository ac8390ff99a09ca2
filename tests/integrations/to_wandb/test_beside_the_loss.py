"""The rate is in the W&B row of its update's loss."""

import lightning
import pytest
import wandb
from lightning.pytorch import loggers

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import close_to, steps
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.trackers import wandb_rows
from support.trainer_training import trainer_for

KEY = "lrlog/learning_rate"
SMOOTH = Situation("smooth", "smooth")  # 4 epochs of 12 updates


@pytest.mark.parametrize("trainer", ["Lightning", "the Trainer"])
def test_each_of_a_trainers_wandb_rows_has_the_rate_of_its_update(trainer):
    if trainer == "Lightning":
        module, ours = module_for(SMOOTH), [for_lightning.LearningRateLoggingCallback()]
        step, model = module.training_step, module.ledger
        module.training_step = lambda *it: module.log("train/loss", 1.0) or step(*it)
        lightning.Trainer(
            max_epochs=4, logger=loggers.WandbLogger(), log_every_n_steps=5, callbacks=ours, **QUIET
        ).fit(module)
    else:
        ours = [for_trainer.LearningRateLoggingCallback()]
        (fitted := trainer_for(SMOOTH, ours, report_to="wandb", logging_steps=5)).train()
        model = fitted.model
    (run := wandb.run).finish()
    rates = [row.get(KEY) for row in wandb_rows(run) if "train/loss" in row]
    assert rates == close_to([-weight for weight in model.weights()[0][4::5]])


@pytest.mark.parametrize(("seconds", "is_handed_over"), [(0.1, True), (0.0, False)])
def test_the_training_thread_hands_a_point_over_only_where_that_costs_under_1_percent(
    seconds, is_handed_over, monkeypatch
):
    class Shared(lrlog.MemorySink):
        shares_rows, interval = True, 1000

        def write_newest(self, points, trainer_logs):
            clock[0] += 0.0009
            handed.extend(steps(points))

    clock, handed, in_time = [0.0], [], []
    monkeypatch.setattr(
        lrlog.delivery.handover, "time", type("Time", (), {"monotonic": lambda: clock[0]})
    )
    with lrlog.Recorder(Shared(), update_freq="batch") as log:
        for step in range(100):
            clock[0] += seconds
            log.record(step, 0.5)
            in_time.append(handed[-1:] == [step])
    assert all(in_time) if is_handed_over else sum(in_time) < 15
    assert handed[-1] == 99


def test_each_row_of_a_loop_that_can_afford_it_has_the_rate_of_its_update(monkeypatch):
    monkeypatch.setattr(lrlog.delivery.handover, "_MOST_SAVED", 1000.0)
    with wandb.init(project="test") as run, lrlog.Recorder() as log:
        for step in range(8):
            log.record(step, 1 / (step + 1))
            run.log({"loss": step})
    rows = [row for row in wandb_rows(run) if "loss" in row]
    assert [row.get(KEY) for row in rows] == [1 / n for n in range(1, 9)]
