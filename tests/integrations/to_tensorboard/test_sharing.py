"""lrlog beside what the program already logs: its writers, its loggers and its keys."""

import csv
import threading
import time
from pathlib import Path

import lightning
import pytest
from lightning.pytorch import loggers
from torch.utils.tensorboard import SummaryWriter

import lrlog
from lrlog.integrations import lightning as for_lightning
from lrlog.integrations import transformers as for_trainer
from support import close_to, pairs, values
from support.lightning_training import QUIET, module_for
from support.short_run import CURVE, train
from support.situations import Situation
from support.trackers import tensorboard_pairs
from support.trainer_training import trainer_for

SMOOTH = Situation("smooth", "smooth")
KEY = "lrlog/learning_rate"


@pytest.mark.parametrize("package", ["torch.utils.tensorboard", "tensorboardX"])
def test_a_summary_writer_is_written_through_and_left_open(package, warned):
    writer = pytest.importorskip(package).SummaryWriter("tb")
    train(writer, each=lambda step: writer.add_scalar("loss", step, step))
    writer.add_scalar("loss", 4, 4)
    writer.close()
    assert len(list(Path("tb").iterdir())) == 1
    assert tensorboard_pairs("tb", KEY) == pairs(lrlog.read("tb")) == CURVE
    assert (len(tensorboard_pairs("tb", "loss")), warned()) == (5, [])


def test_a_sink_beside_a_live_writer_names_the_cure(warned):
    with SummaryWriter("tb"):
        train(lrlog.TensorBoardSink("tb"))
    assert ["SummaryWriter as the sink" in warning for warning in warned()] == [True]
    train(lrlog.TensorBoardSink("tb"), step=4)
    assert len(warned()) == 1


def test_any_lightning_logger_is_called_on_the_training_thread():
    class Own(loggers.Logger):
        name, version, rows = "own", 0, ()

        def log_hyperparams(self, *arguments):
            pass

        def log_metrics(self, metrics, step=None):
            assert threading.current_thread() is threading.main_thread()
            self.rows += ((step, metrics[KEY]),)

    def wait_for_a_round(step):
        time.sleep(0.6 * (step == 1))
        assert step != 2 or len(own.rows) == 3  # with no flush

    board = loggers.TensorBoardLogger("tb")
    assert train([own := Own(), board], each=wait_for_a_round).close()
    assert list(own.rows) == tensorboard_pairs(board.log_dir, KEY) == CURVE


def test_lightnings_csv_logger_is_followed_and_keeps_its_own_rows(warned):
    def own_rows(callbacks):
        logger = loggers.CSVLogger("logs")
        lightning.Trainer(max_epochs=2, logger=logger, callbacks=callbacks, **QUIET).fit(
            module := module_for(SMOOTH)
        )
        rows = list(csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines()))
        assert rows == sorted(rows, key=lambda row: int(row["step"]))
        return [(row["step"], row["flat"]) for row in rows if row["flat"]], logger, module

    rows, logger, module = own_rows([for_lightning.LearningRateLoggingCallback(journal=False)])
    assert rows == own_rows([])[0] and len(rows) == 2
    rates = values(lrlog.read(logger.log_dir))
    assert rates == close_to([-w for w in module.ledger.weights()[0][:24]])
    assert warned() == []


@pytest.mark.parametrize("package", ["torch.utils.tensorboard", "tensorboardX"])
def test_the_trainers_tensorboard_callback_is_followed_wherever_it_stands(package):
    from transformers.integrations import TensorBoardCallback

    theirs = TensorBoardCallback(pytest.importorskip(package).SummaryWriter("tb"))
    trainer_for(SMOOTH, [for_trainer.LearningRateLoggingCallback(), theirs]).train()
    assert len(tensorboard_pairs("tb", KEY)) == 48


def csv_column(logger, key):
    rows = csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    return [(int(row["step"]), float(row[key])) for row in rows if row[key]]


def test_a_fabric_is_written_through_to_each_of_its_loggers_beside_the_scripts_rate(warned):
    board = lightning.fabric.loggers.TensorBoardLogger("tb")
    table = lightning.fabric.loggers.CSVLogger("csv")
    fabric = lightning.Fabric(accelerator="cpu", loggers=[board, table])
    train(fabric, each=lambda step: fabric.log("learning_rate", 7, step))
    board.finalize("success")
    table.finalize("success")
    assert tensorboard_pairs(board.log_dir, KEY) == csv_column(table, KEY) == CURVE
    scripts = [(step, 7) for step in range(4)]
    assert tensorboard_pairs(board.log_dir) == csv_column(table, "learning_rate") == scripts
    assert warned() == []


def test_a_fabric_without_a_logger_gets_a_warning(warned):
    train(lightning.Fabric(accelerator="cpu"))
    assert ["Fabric(loggers=...)" in warning for warning in warned()] == [True]


def test_a_logger_gets_a_given_tag_exactly():
    train(logger := loggers.CSVLogger("logs"), tag="learning_rate")
    assert csv_column(logger, "learning_rate") == CURVE
