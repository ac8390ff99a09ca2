"""The private names of torch and Accelerate, and the garbage-collector search, for diagnosis."""

import gc
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from torch.optim import Optimizer

from lrlog.integrations.torch.rates import Group

# A torch scheduler marks its optimizer's `step` with one of these: the first from torch 2.4 on.
_STEP_MARKS = ("_wrapped_by_lr_sched", "_with_counter")


def instances_of(classes: Sequence[type]) -> list[Any]:
    """Return the live objects of exactly these classes, except those that `gc.freeze` hides.

    Nothing leads from an optimizer to its schedulers, but every object refers to its class. One
    pass over memory finds them all. `gc.get_objects` must not be used for this: it would hold a
    tuple that another thread is still building, and that thread would die of a `SystemError`.
    """
    wanted = set(map(id, classes))
    return [found for found in gc.get_referrers(*classes) if id(type(found)) in wanted]


def has_had_scheduler(optimizer: Optimizer) -> bool:
    """Return whether this process has built a torch scheduler for the optimizer.

    The mark outlives a scheduler that was discarded. Without it, the answer is no.
    """
    return any(hasattr(optimizer.step, mark) for mark in _STEP_MARKS)


def stand_in_optimizer(groups: list[Group]) -> SimpleNamespace:
    """Return an optimizer for copies of schedulers to write to, which seems to have been stepped.

    Without these names, torch only warns once that a scheduler was stepped before its optimizer.
    """
    step = SimpleNamespace(**dict.fromkeys(_STEP_MARKS, True))
    return SimpleNamespace(
        param_groups=groups, defaults={}, step=step, _opt_called=True, _step_count=1
    )


def parts_of(scheduler: object) -> list[Any]:
    """Return the schedulers within a `SequentialLR` or a `ChainedScheduler`.

    Without this name there are none, and lrlog does not look ahead for such a scheduler.
    """
    return list(getattr(scheduler, "_schedulers", ()))


def milestones_of(scheduler: object) -> list[int]:
    """Return the steps at which a `SequentialLR` moves on to its next part.

    Without this name there are none, and the sequence's length is not known.
    """
    return list(getattr(scheduler, "_milestones", ()))


def closed_form_of(scheduler: object) -> Any:
    """Return the method that gives a scheduler's rates from its count alone, or None.

    The public way to it, `step(epoch)`, warns. Without this name, a copy is stepped one by one.
    """
    return getattr(scheduler, "_get_closed_form_lr", None)


def may_have_custom_scale(cyclic: object) -> bool:
    """Return whether a `CyclicLR` was given a `scale_fn`, which is the user's code.

    Without this name the answer is yes, so that such a function is never called ahead.
    """
    return getattr(cyclic, "_scale_fn_custom", True) is not None


def accelerate_processes() -> int | None:
    """Return the number of Accelerate's processes, or None if it is not in use or does not say."""
    return _accelerate_state("PartialState").get("num_processes")


def accelerate_accumulation() -> int | None:
    """Return the batches that Accelerate accumulates, or None if it does not say."""
    steps: int | None = _accelerate_state("GradientState").get("plugin_kwargs", {}).get("num_steps")
    return steps


def _accelerate_state(class_name: str) -> dict[str, Any]:
    """Return the values that all instances of the class share. To build one would set it up."""
    state_class = getattr(sys.modules.get("accelerate.state"), class_name, None)
    return getattr(state_class, "_shared_state", {})
