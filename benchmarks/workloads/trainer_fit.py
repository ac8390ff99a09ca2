"""A fit with the Hugging Face Trainer. Its destinations are "sink", and "writer" for its own."""

import lrlog
from lrlog.integrations.transformers import LearningRateLoggingCallback
from workloads.torch_model import batch_of, network
from workloads.trainer_setup import make_trainer


def fit(request, stopwatch):
    """Run one fit."""
    trainer = make_trainer(network(), {"inputs": batch_of(request.batch_size)}, request, stopwatch)
    with stopwatch.timing(request):
        if request.is_logged:
            sink = lrlog.TensorBoardSink("tensorboard") if request.destination == "sink" else None
            trainer.add_callback(LearningRateLoggingCallback(sink))
        trainer.train()
