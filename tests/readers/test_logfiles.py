"""Runs that never used lrlog, as the real tools write them."""

import json
from pathlib import Path

import keras
import lightning
import mlflow
import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch import callbacks, loggers

import lrlog
from lrlog.schedules import Linear
from support import close_to, steps, values
from support.lightning_training import QUIET, module_for
from support.runs import file, journal
from support.situations import Situation, applied
from support.trainer_training import StopAt, trainer_for

IS_OLD = int(transformers.__version__ < "4.50")  # that Trainer logs the next update's rate


def rates_of(situation, ledger):
    return [rate for rate, _ in applied(situation, ledger.weights()[0])]


def test_the_trainers_state_its_tensorboard_folder_and_its_mlflow_run(
    command, mlflow_store, monkeypatch
):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", "tb")
    situation = Situation("constant", "constant")
    arguments = {
        "logging_steps": 2,
        "eval_strategy": "epoch",
        "save_strategy": "steps",
        "save_steps": 8,
    }
    trainer = trainer_for(
        situation, [], lr_scheduler_type="linear", report_to=["tensorboard", "mlflow"], **arguments
    )
    trainer.args.logging_dir = "tb"
    trainer.train()
    rates = rates_of(situation, trainer.model)
    for source in ("output", "output/checkpoint-48/trainer_state.json"):
        points = lrlog.read(source)
        assert steps(points) == list(range(1, 48, 2))
        shown = command(
            "diff", source, file("plan.json", json.dumps(Linear(0.1, 48).to_dict())), status=IS_OLD
        )
        assert ("B is late" if IS_OLD else "the same") in shown
    assert IS_OLD or values(points) == close_to(rates[1::2])
    assert "no findings" in command("check", "output") and "learning_rate" in command(
        "plot", "output"
    )
    assert values(lrlog.read("tb"), "train/learning_rate") == close_to(values(points))
    assert values(lrlog.read(f"mlflow:{mlflow.last_active_run().info.run_id}")) == values(points)


@pytest.mark.parametrize(("stop", "expected"), [(None, ["unfinished"]), (40, [])])
def test_the_trainers_state_says_whether_the_run_is_whole(stop, expected, warned):
    arguments = {"lr_scheduler_type": "linear", "warmup_steps": 500, "logging_steps": 5}
    trainer = trainer_for(Situation("constant", "constant"), [StopAt(stop)], **arguments)
    trainer.train()
    trainer.save_state()
    assert [finding.code for finding in lrlog.check("output")] == expected
    assert "early by one" in warned()[-1]


@pytest.fixture
def lightning_logs():
    """Two groups under accumulation, which repeats rows, and a cosine that rebounds."""
    situation = Situation("logs", "constant", accumulation=2, groups=2)
    module = module_for(situation)
    optimizer = torch.optim.Adam(
        [{"params": [w], "lr": 0.1 / 2**i} for i, w in enumerate(module.ledger.groups)]
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 24, 0.001)
    module.configure_optimizers = lambda: (
        [optimizer],
        [{"scheduler": scheduler, "interval": "step"}],
    )
    lightning.Trainer(
        max_epochs=4,
        accumulate_grad_batches=2,
        log_every_n_steps=1,
        logger=[loggers.CSVLogger("csv"), loggers.TensorBoardLogger("tb")],
        callbacks=[callbacks.LearningRateMonitor("step", log_momentum=True)],
        **QUIET,
    ).fit(module)
    return Path("csv/lightning_logs/version_0/metrics.csv")


def test_lightnings_table_and_its_tensorboard_folder(lightning_logs, command):
    for source in (lightning_logs, "csv", "tb"):
        points = lrlog.read(source)
        assert {point.tag for point in points} == {"lr-Adam/pg1", "lr-Adam/pg2"}
        assert steps(points, "lr-Adam/pg1") == list(range(48))
        assert values(points, "lr-Adam/pg1")[:25:24] == close_to([0.1, 0.001])
        shown = command("check", source, status=1)
        assert shown.startswith('[rebound] The learning rate "lr-Adam/pg')
    assert command("diff", "csv", "tb").count("the same") == 2


def test_lightnings_table_reads_the_same_however_it_is_saved(lightning_logs):
    text, clean = lightning_logs.read_text(), lrlog.read(lightning_logs)
    header, _, rows = text.partition("\n")
    for saved in (
        text.replace(",", ";"),
        text.replace(",", "\t"),
        text.replace(",", ", "),
        text.replace("\n", "\r"),
        "\ufeff\n" + text.replace("\n", "\r\n\r\n"),
        header.replace("step", "Step").replace("lr-", "LR-") + "\n" + rows,
    ):
        Path("copy.csv").write_bytes(saved.encode())
        assert lrlog.read("copy.csv") == clean


def test_kerass_table_and_its_tensorboard_folder_count_in_epochs(command, warned):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    own = keras.callbacks
    halving, data = own.LearningRateScheduler(lambda epoch: 0.5 / 2**epoch), np.ones((4, 1))
    everyone = [halving, own.CSVLogger("training.log"), own.TensorBoard("tb", write_graph=False)]
    model.fit(data, data, batch_size=1, epochs=3, callbacks=everyone, verbose=0)
    ours = journal("ours", lambda step: 0.5 / 2 ** (step // 4), range(12), steps_per_epoch=4)
    for source in ("training.log", "tb"):
        assert [point[:3:2] for point in lrlog.read(source)] == [(0, 0.5), (1, 0.25), (2, 0.125)]
    assert "epochs" in warned()[-1]
    for source in ("training.log", "tb"):
        assert "epoch" in command("plot", source) and "no findings" in command("check", source)
        assert "the same" in command("diff", source, ours)
        assert "give --epochs" in command("plot", source, ours, status=2)
        command("plot", source, ours, "--epochs")
