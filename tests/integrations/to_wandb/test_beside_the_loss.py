"""The rate is in the trainer's own TensorBoard run, and in the W&B row of its update's loss."""

import keras
import lightning
import numpy as np
import pytest
import transformers
import wandb
from lightning.pytorch import loggers
from transformers.integrations import TensorBoardCallback

import lrlog
from lrlog.integrations import keras as for_keras
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import close_to, steps
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.trackers import wandb_rows
from support.trainer_training import trainer_for

SMOOTH = Situation("smooth", "smooth")  # 4 epochs of 12 updates


def in_lightning(each_epoch, is_resumed):
    """Each of these logs 4 epochs to `logs/a/train`, or the last 2 again. Gives the loss's tag."""
    hook = lightning.pytorch.callbacks.LambdaCallback(on_train_epoch_start=lambda *_: each_epoch())
    saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "{epoch}", save_top_k=-1)
    lightning.Trainer(
        max_epochs=4,
        logger=loggers.TensorBoardLogger("logs", "a", "train", max_queue=1, flush_secs=1),
        callbacks=[ours := for_lightning.LearningRateLoggingCallback(), hook, saver],
        **QUIET | {"enable_checkpointing": True},
    ).fit(module_for(SMOOTH), ckpt_path="epoch=1.ckpt" if is_resumed else None)
    return ours


def in_the_trainer(each_epoch, is_resumed, package="torch.utils.tensorboard"):
    hook, writer = transformers.TrainerCallback(), pytest.importorskip(package).SummaryWriter
    hook.on_epoch_begin = lambda *arguments, **objects: each_epoch()
    ours, theirs = (
        for_trainer.LearningRateLoggingCallback(),
        TensorBoardCallback(writer("logs/a/train")),
    )
    trainer = trainer_for(SMOOTH, [theirs, ours, hook], logging_steps=12, save_strategy="epoch")
    trainer.train(resume_from_checkpoint="output/checkpoint-24" if is_resumed else None)
    return ours


def in_keras(each_epoch, is_resumed):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 48)), "mse")
    model.optimizer.iterations.assign(24 * is_resumed)
    callbacks = [
        keras.callbacks.TensorBoard("logs/a", write_graph=False),
        ours := for_keras.LearningRateLoggingCallback(),
        keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: each_epoch()),
    ]
    data = np.zeros((12, 1))
    model.fit(data, data, 1, 4, 0, callbacks, initial_epoch=2 * is_resumed)
    return ours


LOSSES = {in_lightning: "flat", in_the_trainer: "train/loss", in_keras: "epoch_loss"}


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
    rates = [row.get("learning_rate") for row in wandb_rows(run) if "train/loss" in row]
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
    assert [row.get("learning_rate") for row in rows] == [None, *(1 / n for n in range(2, 9))]
