"""Fine-tune a small pretrained model, interrupt it, resume, and get one clean curve.

It downloads distilbert/distilgpt2 (350 MB), unless you name another model or folder.
"""

import contextlib
import pydoc_data.topics
import sys
import tempfile

import transformers

import lrlog
from lrlog.integrations.transformers import LearningRateLoggingCallback

MODEL = sys.argv[1] if sys.argv[1:] else "distilbert/distilgpt2"
UPDATES, CHECKPOINT_EVERY, INTERRUPT_AT = 36, 16, 24

# Python's own help pages are text that every machine has.
text = pydoc_data.topics.topics["assignment"]
tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
data = [{"input_ids": tokens[i : i + 32], "labels": tokens[i : i + 32]} for i in range(0, 1152, 32)]


class Interrupt(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **objects):
        if state.global_step == INTERRUPT_AT:
            raise KeyboardInterrupt


def train(checkpoints, *others, resume):
    arguments = transformers.TrainingArguments(
        checkpoints,
        max_steps=UPDATES,
        per_device_train_batch_size=2,
        warmup_steps=6,
        lr_scheduler_type="cosine",
        save_steps=CHECKPOINT_EVERY,
        save_total_limit=1,
        report_to="none",
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    logger = LearningRateLoggingCallback(lrlog.TensorBoardSink("runs/finetune"))
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data, callbacks=[logger, *others]
    )
    with contextlib.closing(logger):  # a real interrupt ends the program, which closes it too
        trainer.train(resume_from_checkpoint=resume)


def logged_steps():
    return [point.step for point in lrlog.read("runs/finetune", "learning_rate")]


with tempfile.TemporaryDirectory() as checkpoints:
    with contextlib.suppress(KeyboardInterrupt):
        train(checkpoints, Interrupt(), resume=False)
    print(f"interrupted with {len(logged_steps())} points; resuming from update {CHECKPOINT_EVERY}")
    train(checkpoints, resume=True)
print(f"one point for each of {UPDATES} updates: {logged_steps() == list(range(UPDATES))}")
print("look at it: lrlog plot runs/finetune")
