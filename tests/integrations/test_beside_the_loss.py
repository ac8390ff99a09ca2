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
from support import close_to, values
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.trackers import mlflow_pairs, tensorboard_pairs, wandb_rows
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


def test_a_modules_own_learning_rate_keeps_its_name_in_every_tracker(mlflow_store):
    module = module_for(SMOOTH)
    step = module.training_step
    module.training_step = lambda *it: module.log("learning_rate", 7.0) or step(*it)
    board, run = loggers.TensorBoardLogger("tb"), loggers.WandbLogger(project="test")
    flow = loggers.MLFlowLogger(tracking_uri=mlflow_store.tracking_uri)
    callbacks = [for_lightning.LearningRateLoggingCallback()]
    lightning.Trainer(
        max_epochs=1, logger=[board, run, flow], log_every_n_steps=4, callbacks=callbacks, **QUIET
    ).fit(module)
    wandb.finish()
    theirs, ours = (
        [(3, 7), (7, 7), (11, 7)],
        close_to([-w for w in module.ledger.weights()[0][:12]]),
    )
    assert tensorboard_pairs(board.log_dir) == mlflow_pairs(mlflow_store, flow.run_id) == theirs
    assert [row.get("learning_rate") for row in wandb_rows(run.experiment)][:3] == [7] * 3
    assert [value for _, value in tensorboard_pairs(board.log_dir, "lrlog/learning_rate")] == ours
    for source in (board.log_dir, f"mlflow:{flow.run_id}", run.experiment):
        assert values(lrlog.read(source)) == ours
