"""Fine-tune a small pretrained model, interrupt it, resume it, and get one clean curve.

It downloads distilbert/distilgpt2 (350 MB), unless you name another model or a folder.
"""

import argparse
import pydoc_data.topics
import tempfile

import transformers

import lrlog
from lrlog.integrations.transformers import LearningRateLoggingCallback

LOG_FOLDER = "runs/finetune"
TOTAL_UPDATES = 36
CHECKPOINT_EVERY = 16
INTERRUPT_AT = 24  # So the resumed run repeats 8 updates, which the curve must show only once.
SEQUENCES = 36
SEQUENCE_LENGTH = 32


class Interrupt(transformers.TrainerCallback):
    """Stops training as Ctrl-C would."""

    def on_step_end(self, args, state, control, **objects):
        """Interrupt the run between two checkpoints."""
        if state.global_step == INTERRUPT_AT:
            raise KeyboardInterrupt


def load_dataset(model_name):
    """Return short sequences from Python's own help pages, which every machine has."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    tokens = tokenizer(pydoc_data.topics.topics["assignment"], verbose=False).input_ids
    dataset = []
    for start in range(0, SEQUENCES * SEQUENCE_LENGTH, SEQUENCE_LENGTH):
        sequence = tokens[start : start + SEQUENCE_LENGTH]
        dataset.append({"input_ids": sequence, "labels": sequence})
    return dataset


def make_trainer(model_name, checkpoint_folder, callbacks):
    """Return a new Trainer with a freshly loaded model, as a new process would have."""
    arguments = transformers.TrainingArguments(
        checkpoint_folder,
        max_steps=TOTAL_UPDATES,
        per_device_train_batch_size=2,
        warmup_steps=6,
        lr_scheduler_type="cosine",
        save_steps=CHECKPOINT_EVERY,
        save_total_limit=1,
        report_to="none",
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(model_name)
    dataset = load_dataset(model_name)
    return transformers.Trainer(model, arguments, train_dataset=dataset, callbacks=callbacks)


def logged_steps():
    """Return the step of each point in the log."""
    return [point.step for point in lrlog.read(LOG_FOLDER, "learning_rate")]


def main():
    """Train until the interrupt, resume from the checkpoint, and read the curve back."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="distilbert/distilgpt2")
    model_name = parser.parse_args().model

    with tempfile.TemporaryDirectory() as checkpoint_folder:
        callback = LearningRateLoggingCallback(lrlog.TensorBoardSink(LOG_FOLDER))
        try:
            make_trainer(model_name, checkpoint_folder, [callback, Interrupt()]).train()
        except KeyboardInterrupt:
            callback.close()  # A real interrupt ends the program, which closes the logger too.
        print(f"The run was interrupted with {len(logged_steps())} points in its log.")

        print(f"It resumes from update {CHECKPOINT_EVERY}, and logs to the same folder.")
        callback = LearningRateLoggingCallback(lrlog.TensorBoardSink(LOG_FOLDER))
        make_trainer(model_name, checkpoint_folder, [callback]).train(resume_from_checkpoint=True)

    print(f"The log has {len(logged_steps())} points for {TOTAL_UPDATES} updates.")
    print(f"To see the curve, run: lrlog plot {LOG_FOLDER}")


if __name__ == "__main__":
    main()
