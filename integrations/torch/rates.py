"""Reads the rate that a param group's update really used, also where that is not its "lr"."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer

from lrlog.common.messages import SCALED_BY_PARAMETER, Unknown
from lrlog.integrations.torch.devices import is_remote

Group = dict[str, Any]
Reader = Callable[[Optimizer, Group], Any]

# transformers' Adafactor takes the smaller of these and 1 / sqrt(count) as its relative step.
_ADAFACTOR_WARMUP_SLOPE = 1e-6
_ADAFACTOR_LARGEST_STEP = 1e-2


class RateSource(NamedTuple):
    """How to read an optimizer's rate.

    Attributes:
        read: It returns one group's rate, or raises `Unknown`.
        is_before_update: Whether to call it before the update, and not after.
    """

    read: Reader
    is_before_update: bool = False


def first_group(groups: Sequence[Group]) -> Group:
    """Return the first param group, or an empty one if the optimizer has none."""
    return groups[0] if groups else {}


def as_number(rate: object) -> float | None:
    """Return a group's "lr" as a float, or None if it is a vector, a function or missing."""
    if isinstance(rate, torch.Tensor):
        return float(rate.item()) if rate.numel() == 1 else None
    return float(rate) if isinstance(rate, numbers.Real) else None


def default_rate(optimizer: Optimizer) -> float | None:
    """Return the rate that the optimizer was built with, which loading a state leaves alone."""
    rate = getattr(optimizer, "defaults", {}).get("lr")
    return rate if type(rate) is float else None


def rate_source_of(optimizer: Optimizer) -> RateSource:
    """Return how to read this optimizer's rate.

    Other packages' optimizers are known by their groups' keys, so that lrlog need not import them.
    """
    if isinstance(optimizer, torch.optim.ASGD):
        # The update uses the `eta` that it finds, and then works out the next.
        return RateSource(_asgd, is_before_update=True)
    if isinstance(optimizer, torch.optim.Rprop):
        return RateSource(_scaled_by_parameter)
    if isinstance(optimizer, torch.optim.LBFGS):
        return RateSource(_lbfgs, is_before_update=True)
    keys = first_group(optimizer.param_groups).keys()
    if {"lr_decay", "initial_accumulator_value"} <= keys:
        return RateSource(_adagrad)
    if {"d", "d0"} <= keys:
        # The update uses the `d` that it finds, and then learns the next.
        return RateSource(_prodigy, is_before_update=True)
    if {"scheduled_lr", "weight_lr_power"} <= keys:
        return RateSource(_schedule_free)
    if {"relative_step", "scale_parameter"} <= keys:
        return RateSource(_transformers_adafactor)
    if {"beta2_decay", "d"} <= keys:  # This is torch's own Adafactor.
        return RateSource(_scaled_by_parameter)
    return RateSource(plain_rate)


def plain_rate(optimizer: Optimizer, group: Group) -> Any:
    """Return the group's "lr", which is what most optimizers apply."""
    return group.get("lr")


def _prodigy(optimizer: Optimizer, group: Group) -> Any:
    return group["d"] * group["lr"]


def _schedule_free(optimizer: Optimizer, group: Group) -> Any:
    return group["scheduled_lr"]


def _transformers_adafactor(optimizer: Optimizer, group: Group) -> Any:
    if group["scale_parameter"]:
        raise Unknown(SCALED_BY_PARAMETER)
    if not group["relative_step"]:
        return group["lr"]
    count = int(_common_state(optimizer, group)["step"])
    limit = _ADAFACTOR_WARMUP_SLOPE * count if group["warmup_init"] else _ADAFACTOR_LARGEST_STEP
    return min(limit, 1 / math.sqrt(count))


def _scaled_by_parameter(optimizer: Optimizer, group: Group) -> Any:
    raise Unknown(SCALED_BY_PARAMETER)


def _adagrad(optimizer: Optimizer, group: Group) -> Any:
    if not group["lr_decay"]:
        return group["lr"]
    count = _common_state(optimizer, group)["step"]
    if not is_remote(count):
        count = int(count)
    return group["lr"] / (1 + (count - 1) * group["lr_decay"])


def _asgd(optimizer: Optimizer, group: Group) -> Any:
    rate = _common_state(optimizer, group).get("eta", group["lr"])
    return rate.clone() if isinstance(rate, torch.Tensor) else rate


def _lbfgs(optimizer: Optimizer, group: Group) -> Any:
    if group["line_search_fn"]:
        raise Unknown(
            "a line search chooses each step's length. To log a number, pass rate_reader="
        )
    if not optimizer.state.get(group["params"][0], {}).get("n_iter"):
        raise Unknown("in its first update only, LBFGS divides the rate by the gradient's size")
    return group["lr"]


def _common_state(optimizer: Optimizer, group: Group) -> Any:
    """Return one parameter's state, for a rate that depends on how often it has been updated."""
    updated = [weight for weight in group["params"] if weight.grad is not None] or group["params"]
    states = [optimizer.state.get(weight, {}) for weight in updated]
    counts = [state.get("step", 0) for state in states]
    # To compare counts that are on a device would mean a wait for each.
    if not any(map(is_remote, counts)) and len(set(map(int, counts))) != 1:
        raise Unknown("the group's parameters have different rates, as some had fewer updates")
    return states[0]
