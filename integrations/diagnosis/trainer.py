"""What the Hugging Face Trainer's arguments say about its scheduler."""

from collections.abc import Sequence
from typing import Any

from lrlog.analysis.evidence import Evidence
from lrlog.integrations.diagnosis.callbacks import stops_early
from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.schedulers import Stepped

_DEEPSPEED_SHAPES = {
    "WarmupLR": "constant_with_warmup",
    "WarmupDecayLR": "linear",
    "WarmupCosineLR": "cosine",
}
_DEEPSPEED_PEAK = 0.001


def facts_of_trainer(
    args: Any, state: Any, scheduler: Any, callbacks: Sequence[Any]
) -> TrainerFacts:
    """Return what is known as `train()` begins."""
    schedulers = [Stepped(scheduler, metric=args.metric_for_best_model or "")] if scheduler else []
    evidence = Evidence(may_stop_early=stops_early(callbacks), replaced=_replaced(args, scheduler))
    return TrainerFacts(schedulers, evidence, state.global_step)


def _replaced(args: Any, scheduler: Any) -> tuple[str, str, str, str] | None:
    """What a scheduler in DeepSpeed's configuration does to the arguments.

    The Trainer refuses a number there that contradicts them, but not a shape or a default.
    """
    config = getattr(getattr(args, "hf_deepspeed_config", None), "config", {})
    if (name := (own := config.get("scheduler", {})).get("type")) not in _DEEPSPEED_SHAPES:
        return None
    shape = getattr(args.lr_scheduler_type, "value", args.lr_scheduler_type)
    if shape != "linear" and not _DEEPSPEED_SHAPES[name].startswith(shape):  # that is the default
        return "deepspeed", '"scheduler.type"', f"a {shape} schedule", name
    peaks = set(getattr(getattr(scheduler, "scheduler", scheduler), "max_lrs", ()))
    is_default = "warmup_max_lr" not in own.get("params", {}) and peaks == {_DEEPSPEED_PEAK}
    if is_default and args.learning_rate != _DEEPSPEED_PEAK:
        asked = f"a peak of {args.learning_rate:g}"
        return "deepspeed", 'default "warmup_max_lr"', asked, f"{_DEEPSPEED_PEAK:g}"
    return None
