"""A fit with the Hugging Face Trainer. Its destinations are "sink", and "writer" for its own."""

import transformers

from workloads import EPOCH_LENGTH, PEAK_RATE
from workloads.torch_model import batch_of, network


class StopwatchCallback(transformers.TrainerCallback):
    """Tells the stopwatch of each update."""

    def __init__(self, stopwatch):
        self.stopwatch = stopwatch

    def on_step_begin(self, args, state, control, **objects):
        """Count the update."""
        self.stopwatch.begin_update()


def make_trainer(model, batch, request, stopwatch):
    """Return a Trainer with its default optimizer and scheduler, that repeats one batch."""
    arguments = transformers.TrainingArguments(
        "trainer",
        use_cpu=True,
        max_steps=request.updates,
        learning_rate=PEAK_RATE,
        per_device_train_batch_size=1,  # The collator turns each item into the whole batch.
        remove_unused_columns=False,
        save_strategy="no",
        disable_tqdm=True,
        report_to="tensorboard" if request.destination == "writer" else "none",
    )
    return transformers.Trainer(
        model,
        arguments,
        train_dataset=range(EPOCH_LENGTH),
        data_collator=lambda items: batch,
        callbacks=[StopwatchCallback(stopwatch)],
    )


def lrlog_callback(destination):
    """Return lrlog's callback."""
    import lrlog
    from lrlog.integrations.transformers import LearningRateLoggingCallback

    sink = None if destination == "writer" else lrlog.TensorBoardSink("tensorboard")
    return LearningRateLoggingCallback(sink)


def fit(request, stopwatch):
    """Run one fit."""
    trainer = make_trainer(network(), {"inputs": batch_of(request.batch_size)}, request, stopwatch)
    with stopwatch.timing(request):
        if request.is_logged:
            trainer.add_callback(lrlog_callback(request.destination))
        trainer.train()
