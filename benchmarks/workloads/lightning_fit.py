"""A Lightning fit. Its destinations are "sink", and "writer" for its own TensorBoard logger."""

import lightning
import torch
from lightning.pytorch.loggers import TensorBoardLogger

import lrlog
from lrlog.integrations.lightning import LearningRateLoggingCallback
from workloads import EPOCH_LENGTH, PEAK_RATE
from workloads.torch_model import batch_of, network


class Module(lightning.LightningModule):
    """Trains the small network, and tells the stopwatch of each update."""

    def __init__(self, schedule_length, stopwatch):
        super().__init__()
        self.network = network()
        self.schedule_length = schedule_length
        self.stopwatch = stopwatch

    def training_step(self, batch):
        """Log the loss too, as nearly every module does."""
        self.stopwatch.begin_update()
        loss = self.network(batch)["loss"]
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        """Decay the rate at every update."""
        optimizer = torch.optim.SGD(self.parameters(), lr=PEAK_RATE)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.schedule_length)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


def lrlog_callback(destination):
    """Return lrlog's callback."""
    sink = lrlog.TensorBoardSink("tensorboard") if destination == "sink" else None
    return LearningRateLoggingCallback(sink)


def fit(request, stopwatch):
    """Run one fit."""
    module = Module(request.schedule_length, stopwatch)
    batches = [batch_of(request.batch_size)] * EPOCH_LENGTH
    logger = TensorBoardLogger("lightning") if request.destination == "writer" else False

    with stopwatch.timing(request):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_steps=request.updates,
            logger=logger,
            callbacks=[lrlog_callback(request.destination)] if request.is_logged else [],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(module, torch.utils.data.DataLoader(batches, batch_size=None))
