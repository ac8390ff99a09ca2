"""The rate is in the trainer's own TensorBoard run."""

import json
import time
from pathlib import Path

import keras
import lightning
import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch import loggers
from transformers.integrations import TensorBoardCallback

import lrlog
from lrlog.integrations import keras as for_keras
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import close_to, pairs, wait_until
from support.lightning_training import QUIET, module_for
from support.servers import Server, request
from support.situations import Situation
from support.trackers import tensorboard_pairs
from support.trainer_training import trainer_for

SMOOTH = Situation("smooth", "smooth")  # 4 epochs of 12 updates
KEY = "lrlog/learning_rate"


def in_lightning(each_epoch, is_resumed):
    """Each of these logs 4 epochs to `logs/a/train`, or the last 2 again. Gives the callback."""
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


@pytest.mark.parametrize("fit", LOSSES, ids=lambda it: it.__name__)
def test_both_of_tensorboards_readers_show_the_loss_and_the_rate_live_and_after_a_resume(
    fit, warned
):
    def served(server, tag):
        status, body = request(
            server.port, "GET", f"/data/plugin/scalars/scalars?run=a/train&tag={tag}"
        )
        return [(step, value) for _, step, value in json.loads(body)] if status == 200 else []

    def look():
        if len(looks) == 2:  # at the start of the third epoch
            for server in servers:
                wait_until(lambda it=server: len(served(it, KEY)) == 24)
                wait_until(lambda it=server: served(it, LOSSES[fit]))
        looks.append(None)

    looks, arguments = [], ("tensorboard.main", "--logdir=logs", "--reload_interval=1")
    Path("logs").mkdir()
    with (
        Server(*arguments, "--load_fast=true") as fast,
        Server(*arguments, "--load_fast=false") as in_python,
    ):
        servers = fast, in_python
        first = pairs(lrlog.read(fit(look, False).journal))
        for server in servers:
            wait_until(lambda it=server: len(served(it, LOSSES[fit])) == 4)
        losses = served(fast, LOSSES[fit])
        time.sleep(1)  # the files are named by the second
        fit(look, True)
        expected = [(step, close_to(rate)) for step, rate in first]
        wait_until(lambda: len(served(in_python, LOSSES[fit])) == 6)  # it keeps both attempts
        for server in servers:
            wait_until(lambda it=server: served(it, KEY) == expected)
            assert dict(served(server, LOSSES[fit])).keys() == dict(losses).keys()
    assert pairs(lrlog.read("logs")) == expected and len(expected) == 48
    assert [it.parent.name for it in Path("logs").rglob("*tfevents*")] == ["train"] * 2
    assert warned() == []


@pytest.mark.parametrize(
    "fit", [*LOSSES, lambda *it: in_the_trainer(*it, "tensorboardX")], ids=lambda it: it.__name__
)
def test_the_rate_goes_into_the_trainers_own_file(fit, warned):
    expected = [
        (step, close_to(rate)) for step, rate in pairs(lrlog.read(fit(lambda: None, False).journal))
    ]
    assert tensorboard_pairs("logs/a/train", KEY) == pairs(lrlog.read("logs")) == expected
    assert (len(expected), len(list(Path("logs").rglob("*tfevents*"))), warned()) == (48, 1, [])


def test_a_run_with_the_subfolder_of_earlier_versions_still_opens():
    with (
        torch.utils.tensorboard.SummaryWriter("tb") as writer,
        lrlog.Recorder(lrlog.TensorBoardSink("tb/lrlog")) as log,
    ):
        writer.add_scalar("train/learning_rate", 7, 1)
        log.record(0, 0.5)
    assert pairs(lrlog.read("tb")) == [(0, 0.5)]


@pytest.mark.parametrize("is_given", [False, True])
def test_another_model_gets_a_subfolder_of_a_followed_folder_but_not_of_a_given_writers(is_given):
    with torch.utils.tensorboard.SummaryWriter("tb/train") as writer:
        ours = for_keras.LearningRateLoggingCallback(writer if is_given else None)
        for rate in (0.5, 0.25):
            model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(rate), "mse")
            boards = [] if is_given else [keras.callbacks.TensorBoard("tb", write_graph=False)]
            model.fit(np.zeros((1, 1)), np.zeros((1, 1)), verbose=0, callbacks=[ours, *boards])
    folders = {path.parent.name: path.parent for path in Path("tb").rglob("*tfevents*")}
    found = {name: tensorboard_pairs(folder, KEY) for name, folder in folders.items()}
    assert found == (
        {"train": [(0, 0.25)]} if is_given else {"train": [(0, 0.5)], "run-2": [(0, 0.25)]}
    )
