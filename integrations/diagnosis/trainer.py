"""What the Hugging Face Trainer's arguments say about its scheduler."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from lrlog.analysis.evidence import Evidence, Ignored
from lrlog.integrations.diagnosis.callbacks import stops_early
from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.schedulers import (
    Scheduler,
    Stepped,
    is_pure,
    keywords_of,
    warmup_of,
)

if TYPE_CHECKING:
    from transformers import TrainerState, TrainingArguments

# The `lr_scheduler_type` that each of DeepSpeed's schedulers corresponds to.
_DEEPSPEED_SHAPES = {
    "WarmupLR": "constant_with_warmup",
    "WarmupDecayLR": "linear",
    "WarmupCosineLR": "cosine",
}
_DEEPSPEED_PEAK = 0.001  # The default of their `warmup_max_lr`.
_DEFAULT_SHAPE = "linear"


def facts_of_trainer(
    args: "TrainingArguments",
    state: "TrainerState",
    scheduler: Scheduler,
    callbacks: Sequence[object],
) -> TrainerFacts:
    """Return what is known as `train()` begins."""
    schedulers = [Stepped(scheduler, metric=args.metric_for_best_model or "")] if scheduler else []
    unwrapped = schedulers[0].scheduler if schedulers else None
    warmup = warmup_of(unwrapped)
    has_warmup_from_args = warmup and warmup.steps == args.get_warmup_steps(state.max_steps)
    ignored = [
        _ignored_warmup(args, unwrapped),
        _ignored_keywords(args, unwrapped),
        _ignored_checkpoint(args, state),
    ]
    evidence = Evidence(
        may_stop_early=stops_early(callbacks),
        replaced=_replaced_by_deepspeed(args, unwrapped),
        warmup_argument="warmup_steps" if has_warmup_from_args else None,
        ignored=tuple(filter(None, ignored)),
    )
    return TrainerFacts(schedulers, evidence, state.global_step)


def _shape_of(args: "TrainingArguments") -> str:
    return str(getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type))


def _is_built_as_asked(args: "TrainingArguments", scheduler: Scheduler) -> bool:
    """Return whether the live scheduler is the one that a shape without any decay stands for.

    It may be another, through `optimizers=`, a subclass or DeepSpeed.
    """
    shape = _shape_of(args)
    if shape == "reduce_lr_on_plateau":
        return type(scheduler) is ReduceLROnPlateau
    if type(scheduler) is not LambdaLR or not is_pure(scheduler):
        return False
    # The arguments of each constant shape's function. Any other shape gives False.
    keywords = {"constant": set(), "constant_with_warmup": {"num_warmup_steps"}}
    return set(keywords_of(scheduler)) == keywords.get(shape)


def _ignored_warmup(args: "TrainingArguments", scheduler: Scheduler) -> Ignored | None:
    shape = _shape_of(args)
    if shape == "constant_with_warmup" or not _is_built_as_asked(args, scheduler):
        return None
    for name in ("warmup_steps", "warmup_ratio"):  # Version 5 has only the first.
        if value := getattr(args, name, None):
            return Ignored(name, f"{value:g}", shape)
    return None


def _ignored_keywords(args: "TrainingArguments", scheduler: Scheduler) -> Ignored | None:
    """Return the evidence if `lr_scheduler_kwargs` is given for a shape that never receives it."""
    shape = _shape_of(args)
    if args.lr_scheduler_kwargs and "constant" in shape and _is_built_as_asked(args, scheduler):
        return Ignored("lr_scheduler_kwargs", "", shape)
    return None


def _ignored_checkpoint(args: "TrainingArguments", state: "TrainerState") -> Ignored | None:
    """Return the evidence if the arguments name a checkpoint, which the Trainer never reads."""
    folder = args.resume_from_checkpoint
    if state.global_step or not isinstance(folder, str | os.PathLike):
        return None
    if not Path(folder, "trainer_state.json").is_file():
        return None
    return Ignored("resume_from_checkpoint", Path(folder).name, "")


def _replaced_by_deepspeed(
    args: "TrainingArguments", scheduler: Scheduler
) -> tuple[str, str, str, str] | None:
    """Return which argument a scheduler in DeepSpeed's configuration replaces, if any.

    The Trainer refuses a number there that contradicts its arguments, but not a shape or a default.
    """
    config = getattr(getattr(args, "hf_deepspeed_config", None), "config", {})
    section = config.get("scheduler", {})
    name = section.get("type")
    if name not in _DEEPSPEED_SHAPES:
        return None
    shape = _shape_of(args)
    if shape != _DEFAULT_SHAPE and not _DEEPSPEED_SHAPES[name].startswith(shape):
        return "deepspeed", '"scheduler.type"', f"a {shape} schedule", name

    has_no_peak = "warmup_max_lr" not in section.get("params", {})
    uses_default_peak = has_no_peak and set(getattr(scheduler, "max_lrs", ())) == {_DEEPSPEED_PEAK}
    if uses_default_peak and args.learning_rate != _DEEPSPEED_PEAK:
        asked = f"a peak of {args.learning_rate:g}"
        return "deepspeed", 'default "warmup_max_lr"', asked, f"{_DEEPSPEED_PEAK:g}"
    return None
