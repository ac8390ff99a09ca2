"""Reports settings that the user gave and that have no effect.

The configuration alone proves this, so diagnosis decides it, and this module only words it.
"""

from collections.abc import Iterator

from lrlog.analysis.causes import Cause
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom

_NO_WARMUP = (
    '{setting}={value} has no effect, because lr_scheduler_type="{because_of}" has no warmup.',
    'Use lr_scheduler_type="constant_with_warmup", or remove {setting}.',
)

# For each setting, a sentence that says why it has no effect, and one that says what to do.
_TEXTS = {
    "warmup_steps": _NO_WARMUP,
    "warmup_ratio": _NO_WARMUP,
    "lr_scheduler_kwargs": (
        'lr_scheduler_kwargs has no effect, because lr_scheduler_type="{because_of}" takes none.',
        "Choose the lr_scheduler_type that they are meant for, or remove them.",
    ),
    "resume_from_checkpoint": (
        "resume_from_checkpoint in TrainingArguments has no effect, because the Trainer does not "
        "read it. The run starts at step 0, and not from {value}.",
        "Call trainer.train(resume_from_checkpoint=args.resume_from_checkpoint).",
    ),
    "min_lr": (
        "ReduceLROnPlateau can never cut the learning rate, because min_lr={value} is not below "
        "the rate of {because_of}.",
        "Set min_lr to the lowest rate that you want, such as a hundredth of that.",
    ),
    "frequency": (
        'The scheduler is never stepped, because its "frequency" is {value}, and Lightning counts '
        "that from the start of each epoch, which has only {because_of} batches.",
        'Use "interval": "epoch" with a "frequency" in epochs, or a "frequency" of at most '
        "{because_of}.",
    ),
}


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield one symptom for all such settings, because a tracker shows one finding per code."""
    sentences = [
        text.format(**ignored._asdict())
        for ignored in run.evidence.ignored
        for text in _TEXTS.get(ignored.setting, ())  # A later version may know other settings.
    ]
    if sentences and not run.is_planned:
        # A message is the symptom and then the cause, so this keeps the sentences in order.
        cause = Cause("configuration", " ".join(sentences[1:]))
        yield Symptom(run.tags[0], run.latest_settings.first_step, sentences[0], cause)
