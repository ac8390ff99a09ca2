"""What a param group's update really used."""

import math
from collections.abc import Callable
from typing import Any

import torch

from lrlog.messages import SCALED_BY_PARAMETER, Unknown

Group = dict[str, Any]
Reader = Callable[[Any, Group], Any]


def reader_for(optimizer: torch.optim.Optimizer) -> tuple[Reader | None, bool]:
    """The reader of an optimizer that tunes itself, and whether to call it before the update.

    None stands for the group's own "lr". Optimizers are known by their groups' keys, so that
    their packages need not be imported and their copies in other packages are known too.
    """
    keys = optimizer.param_groups[0].keys()
    if {"d", "d0"} <= keys:
        return _prodigy, True  # the update uses the `d` that it found, then learns the next
    if {"scheduled_lr", "weight_lr_power"} <= keys:
        return _schedule_free, False
    if {"relative_step", "scale_parameter"} <= keys:
        return _adafactor, False
    if {"beta2_decay", "d"} <= keys:  # torch.optim.Adafactor
        return _scaled_by_parameter, False
    return None, False


def _prodigy(optimizer: Any, group: Group) -> Any:
    return group["d"] * group["lr"]


def _schedule_free(optimizer: Any, group: Group) -> Any:
    return group["scheduled_lr"]


def _adafactor(optimizer: Any, group: Group) -> Any:
    if group["scale_parameter"]:
        _scaled_by_parameter(optimizer, group)
    if not group["relative_step"]:
        return group["lr"]
    counts = {int(optimizer.state[p]["step"]) for p in group["params"] if p.grad is not None}
    if len(counts) != 1:
        raise Unknown("Adafactor has not updated all of the group's parameters equally often")
    count = counts.pop()
    return min(1e-6 * count if group["warmup_init"] else 1e-2, 1 / math.sqrt(count))


def _scaled_by_parameter(optimizer: Any, group: Group) -> Any:
    raise Unknown(SCALED_BY_PARAMETER)


def read_extra(name: str, optimizer: Any, group: Group) -> Any:
    """A group's `momentum` or `weight_decay`. Adam's first beta is its momentum."""
    if name == "momentum" and name not in group:
        value = group["betas"][0] if "betas" in group else group.get("beta1")
    else:
        value = group.get(name)
    if value is None:
        raise Unknown(f"the optimizer has no {name}")
    return value
