"""Sets each param group's rate from a schedule."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lrlog.checks import number
from lrlog.driving import Plan, rate_function
from lrlog.recipes.recipe import Recipe

Group = dict[str, Any]

# Kept in each group, where they survive a checkpoint.
_START = "lrlog_start_lr"  # its rate before any schedule
_IMPLIED = "lrlog_implied_mult"  # whether its "lr_mult" was worked out from that, not given


class Driver:
    def __init__(self, plan: Plan, steps_per_epoch: float | None) -> None:
        self._plan = plan
        self._steps_per_epoch = steps_per_epoch
        self._rates: list[tuple[Callable[[int], float], bool]] = []  # and whether lr_mult applies
        self._marks: list[object] = []  # each group's rate as it was left

    def adopt(self, groups: Sequence[Group]) -> None:
        """Take these groups on as they are: at the start, after a load, or when one is added."""
        if isinstance(self._plan, Recipe):
            self._plan._check_groups(len(groups))
        for group in groups:
            if group.get("lr") is None:
                raise ValueError(
                    "this optimizer sets its own rate (lr=None), so a schedule cannot; "
                    "for Adafactor, pass a number as lr, and relative_step=False"
                )
            group.setdefault(_START, float(group.get("initial_lr") or group["lr"]))
            if "lr_mult" not in group:
                group["lr_mult"] = _implied_mult(group[_START], groups[0][_START])
                group[_IMPLIED] = True
            group["lr_mult"] = number("lr_mult", group["lr_mult"])
        self._rates = []
        for index, group in enumerate(groups):
            # A recipe's rates are absolute: only a multiplier that the user gave scales them.
            scaled = not (_IMPLIED in group and isinstance(self._plan, Recipe))
            mult = group["lr_mult"] if scaled else 1.0
            function = rate_function(self._plan, self._steps_per_epoch, group[_START], index, mult)
            self._rates.append((function, scaled))
        self._marks = [_mark(group["lr"]) for group in groups]

    def rates(self, groups: Sequence[Group], step: int) -> list[float]:
        """The rates of update `step`, without setting them."""
        if len(groups) != len(self._rates) or _START not in groups[0]:
            self.adopt(groups)
        return [
            function(step) * (group["lr_mult"] if scaled else 1.0)
            for group, (function, scaled) in zip(groups, self._rates, strict=True)
        ]

    def drive(self, groups: Sequence[Group], step: int) -> bool:
        """Set the rates of update `step`. Returns whether something else had changed any."""
        if len(groups) != len(self._rates):
            self.adopt(groups)
        contested, marks = False, self._marks
        for index, (function, scaled) in enumerate(self._rates):
            group = groups[index]
            current, rate = group["lr"], function(step) * (group["lr_mult"] if scaled else 1.0)
            if type(current) is float or not isinstance(current, torch.Tensor):
                contested |= current != marks[index]
                marks[index] = group["lr"] = rate
            else:
                contested |= _mark(current) != marks[index]
                marks[index] = _mark(current.fill_(rate))
        return contested


def _implied_mult(start: float, first_start: float) -> float:
    if start == first_start:
        return 1.0
    if not first_start:
        raise ValueError(
            "the first group starts at rate 0, so the others' rates are no multiple of it; "
            'give each group its "lr_mult"'
        )
    return start / first_start


def _mark(rate: Any) -> object:
    """Something that changes when `rate` does, without a wait for its device.

    `_version` is private, but it is how autograd itself notices a change in place.
    """
    if not isinstance(rate, torch.Tensor):
        return rate
    return rate.item() if rate.is_cpu else (id(rate), rate._version)
