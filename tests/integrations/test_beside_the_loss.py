"""lrlog's key and the script's own `learning_rate` share a run without harm."""

import lightning
import wandb
from lightning.pytorch import loggers

import lrlog
from lrlog.integrations import lightning as for_lightning
from support import close_to, values
from support.lightning_training import QUIET, module_for
from support.situations import Situation
from support.trackers import mlflow_pairs, tensorboard_pairs, wandb_rows

SMOOTH = Situation("smooth", "smooth")  # 4 epochs of 12 updates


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
