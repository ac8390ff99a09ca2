"""A fine-tune of distilgpt2 with the Trainer. The first use downloads the model, which is 350 MB.

Its destinations are "sink", through the callback, and "writer", which `lrlog run` follows.
"""

import contextlib
import os
import pydoc_data.topics

import transformers

import lrlog
from workloads.trainer_setup import make_trainer

MODEL_NAME = "distilbert/distilgpt2"
SEQUENCE_LENGTH = 16  # Short sequences make short updates, which is the harder case for a logger.
TEXT = pydoc_data.topics.topics["assignment"]  # Every machine has Python's own help pages.

IS_UNDER_LRLOG_RUN = "LRLOG_RUN" in os.environ  # That command passes its settings on in this.

model = transformers.AutoModelForCausalLM.from_pretrained(MODEL_NAME)
tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL_NAME)


def lrlog_callback():
    """Return lrlog's callback. Under `lrlog run` its import is part of the fit, so it is here."""
    from lrlog.integrations.transformers import LearningRateLoggingCallback

    return LearningRateLoggingCallback(lrlog.TensorBoardSink("tensorboard"))


def train_with_autolog(trainer):
    """Train under autologging, and turn that off afterwards, so that the workers can swap roles.

    The worker that `lrlog run` started logs first. The other worker logs second, by calling
    `lrlog.autolog`, which is what `lrlog run` does for a script.
    """
    if not IS_UNDER_LRLOG_RUN:
        lrlog.autolog()
    trainer.train()
    # `lrlog run` gives no handle to close, but a new call of `autolog` closes the one before.
    lrlog.autolog().close()


@contextlib.contextmanager
def short_turns(stopwatch):
    """End a turn at each block, in both passes. A machine's speed drifts within one update."""

    def end_turn(*hook_arguments):
        stopwatch.end_turn()

    with contextlib.ExitStack() as hooks:
        for block in [*model.transformer.h, model.transformer.ln_f]:
            first_weight = next(block.parameters())
            hooks.enter_context(block.register_forward_pre_hook(end_turn))
            hooks.enter_context(first_weight.register_post_accumulate_grad_hook(end_turn))
        yield


def fit(request, stopwatch):
    """Run one fit."""
    texts = [TEXT] * request.batch_size
    tokens = tokenizer(texts, max_length=SEQUENCE_LENGTH, truncation=True, return_tensors="pt")
    batch = {"input_ids": tokens.input_ids, "labels": tokens.input_ids}
    trainer = make_trainer(model, batch, request, stopwatch)

    with short_turns(stopwatch), stopwatch.timing(request):
        if not request.is_logged:
            trainer.train()
        elif request.destination == "writer":
            train_with_autolog(trainer)
        else:
            trainer.add_callback(lrlog_callback())
            trainer.train()
