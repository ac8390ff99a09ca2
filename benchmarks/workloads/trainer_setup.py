"""Builds the Hugging Face Trainer for the small network and for the fine-tune."""

import transformers

from workloads import EPOCH_LENGTH, PEAK_RATE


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
