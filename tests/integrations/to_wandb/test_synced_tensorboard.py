"""With `sync_tensorboard=True`, W&B makes a row of each event in the program's writers.

Each case is a program of its own, because W&B patches TensorBoard for good.
"""

import sys
from pathlib import Path

import pytest
import wandb
from torch.utils.tensorboard import SummaryWriter

import lrlog
from support import close_to, pairs, python, run, script, steps, values
from support.trackers import HAS_WANDB_READER, tensorboard_pairs, wandb_file, wandb_rows

PLAIN_LOOP = """
import torch, lrlog, wandb
from torch.utils.tensorboard import SummaryWriter
run = wandb.init(project="test", sync_tensorboard=True)
optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
with SummaryWriter("tb") as writer:
    {attach}
    for step in range(12):
        optimizer.param_groups[0]["lr"] = 1 - step / 16
        optimizer.step()
        if step % 4 == 0:
            writer.add_scalar("loss", step, step)
run.finish()
"""

WITH_A_CALLBACK = """
import lightning, torch, wandb
from lrlog.integrations.lightning import LearningRateLoggingCallback
from support.lightning_training import QUIET

class Module(lightning.LightningModule):
    def configure_optimizers(self):
        self.weight = torch.nn.Parameter(torch.zeros(1))
        return torch.optim.SGD([self.weight], lr=1.0)

    def training_step(self, batch, step):
        self.trainer.optimizers[0].param_groups[0]["lr"] = 1 - step / 16
        if step % 4 == 0:
            self.logger.experiment.add_scalar("loss", step, step)
        return self.weight.sum()

run = wandb.init(project="test", sync_tensorboard=True)
logger = lightning.pytorch.loggers.TensorBoardLogger(".", "", "tb", default_hp_metric=False)
callbacks = [LearningRateLoggingCallback()]
trainer = lightning.Trainer(max_epochs=1, logger=logger, callbacks=callbacks, **QUIET)
trainer.fit(Module(), torch.utils.data.DataLoader(range(12)))
run.finish()
"""

RATES = [1 - step / 16 for step in range(12)]


@pytest.mark.skipif(not HAS_WANDB_READER, reason="lrlog cannot read the files of this W&B")
@pytest.mark.parametrize("how", ["attach", "lrlog run", "callback"])
def test_the_users_rows_stay_as_they_are_and_the_rate_still_arrives(how):
    if how == "lrlog run":
        run(sys.executable, "-m", "lrlog", "run", script(PLAIN_LOOP.format(attach="")))
    elif how == "attach":
        python(PLAIN_LOOP.format(attach="lrlog.attach(optimizer, writer)"))
    else:
        python(WITH_A_CALLBACK)

    rows = wandb_rows(wandb_file())
    # As in any shared run, lrlog's last charts may make up one more row after the user's last.
    assert len(rows) <= 4
    users = [(row["_step"], row["global_step"], row["loss"]) for row in rows if "loss" in row]
    assert users == [(0, 0, 0), (1, 4, 4), (2, 8, 8)]
    assert [step for step, _ in tensorboard_pairs("tb", "loss")] == [0, 4, 8]
    sources = ["lrlog_runs", "wandb"] if how == "lrlog run" else ["lrlog_runs", "wandb", "tb/lrlog"]
    for source in sources:
        assert values(lrlog.read(source)) == close_to(RATES)


@pytest.mark.skipif(not HAS_WANDB_READER, reason="lrlog cannot read the files of this W&B")
def test_wandb_gets_the_rate_that_goes_to_an_event_file_of_lrlogs_own():
    python("""
    import lrlog, wandb
    from torch.utils.tensorboard import SummaryWriter
    run = wandb.init(project="test", sync_tensorboard=True)
    with SummaryWriter("tb") as writer, lrlog.Recorder(lrlog.TensorBoardSink("tb/lrlog")) as log:
        for step in range(4):
            log.record(step, 1 - step / 16)
            writer.add_scalar("loss", step, step)
    run.finish()
    """)
    assert pairs(lrlog.read("wandb")) == list(enumerate(RATES[:4]))
    assert values(lrlog.read("wandb", "loss"), "loss") == [0, 1, 2, 3]


def test_beside_a_run_that_does_not_sync_the_writer_keeps_the_rate():
    wandb_run = wandb.init(project="test")
    with SummaryWriter("tb") as writer, lrlog.Recorder([writer, lrlog.WandbSink()]) as log:
        log.record(0, 0.5)
    wandb_run.finish()
    assert steps(lrlog.read("tb")) == [0]
    assert not Path("tb/lrlog").exists()
