"""Sets the rate of each param group from a schedule.

A pickled `LRScheduler` holds a `Driver`, so the names of its attributes are stored data.
"""

from collections.abc import Sequence

import torch

from lrlog.common.arguments import number
from lrlog.integrations.torch import _compat
from lrlog.integrations.torch.multipliers import (
    MULT,
    Multiplier,
    is_marked,
    multiplier_of_new,
    multipliers_of,
)
from lrlog.integrations.torch.rates import Group
from lrlog.planning.binding import BoundSchedule, Rate


class Driver:
    """Scales one schedule to each of an optimizer's groups, and writes the rates into them.

    Attributes:
        bound: The schedule.
        multipliers: Each group's multiplier.
        group_rates: Each group's rate, as a function of the step.
    """

    def __init__(self, bound: BoundSchedule) -> None:
        self.bound = bound
        self.multipliers: list[Multiplier] = []
        self.group_rates: list[Rate] = []
        self._mults: list[float | None] = []  # Each group's "lr_mult", as it was last seen.
        self._marks: list[object] = []  # The `_fingerprint` of each rate that it wrote, or None.
        self._sharing: dict[int, int] = {}  # From a group to an earlier one with the same tensor.

    def adopt(self, groups: Sequence[Group], saved_rates: Sequence[float | None] = ()) -> None:
        """Take these groups on as they are: at the start, or after a state was loaded."""
        self.bound.check_groups(len(groups))
        # A distributed checkpoint brings back no key that a fresh optimizer lacks. The multipliers
        # so far then stay, unless the loaded rates can tell the right ones.
        has_lost_keys = len(groups) == len(self.multipliers) and not any(map(is_marked, groups))
        rates_tell_nothing = self.bound.relative or not any(group["lr"] for group in groups)
        keeps_multipliers = has_lost_keys and rates_tell_nothing
        if not keeps_multipliers:
            self.multipliers = multipliers_of(groups, saved_rates)
        if any(map(is_marked, groups)):
            self.store(groups)
        self._build_rates(groups)
        self._mults = [group.get(MULT) for group in groups]
        self.accept_any_rates()

    def accept_any_rates(self) -> None:
        """Have the next `write` report no second owner, whatever rates it finds."""
        self._marks = [None] * len(self.multipliers)

    def store(self, groups: Sequence[Group]) -> None:
        """Put the multipliers into these groups, which may be those of a checkpoint."""
        for group, multiplier in zip(groups, self.multipliers, strict=False):
            multiplier.store(group)

    def refresh(self, groups: Sequence[Group]) -> bool:
        """Follow groups that were added or removed, and multipliers that were set by hand.

        Returns:
            Whether there were any.
        """
        mults = [group.get(MULT) for group in groups]
        if mults == self._mults:
            return False
        if len(groups) < len(self.multipliers):
            self.adopt(groups)
            return True
        before = [multiplier.mult for multiplier in self.multipliers]
        for group, multiplier in zip(groups, self.multipliers, strict=False):
            if group.get(MULT, multiplier.mult) != multiplier.mult:
                multiplier.given = number(MULT, group[MULT])
        for group in groups[len(self.multipliers) :]:
            self._add_group(group, groups)
        if before != [multiplier.mult for multiplier in self.multipliers]:
            self._build_rates(groups)
        self._mults = [group.get(MULT) for group in groups]
        return True

    def write(self, groups: Sequence[Group], rates: Sequence[float]) -> bool:
        """Set each group's rate, and return whether something else had changed any."""
        is_contested = False
        for index, (group, rate) in enumerate(zip(groups, rates, strict=False)):
            current = group["lr"]
            is_tensor = type(current) is not float and isinstance(current, torch.Tensor)
            if is_tensor and self._shares_tensor(groups, index):
                # The earlier group has filled it. This one needs its own only for another rate.
                if self.group_rates[index] != self.group_rates[self._sharing[index]]:
                    group["lr"] = current.clone().fill_(rate)
                continue
            if self._marks[index] is not None and _fingerprint(current) != self._marks[index]:
                is_contested = True
            if is_tensor:
                current.fill_(rate)  # A compiled step reads this very tensor.
            else:
                group["lr"] = rate
            self._marks[index] = _fingerprint(group["lr"])
        return is_contested

    def _shares_tensor(self, groups: Sequence[Group], index: int) -> bool:
        return index in self._sharing and groups[self._sharing[index]]["lr"] is groups[index]["lr"]

    def _add_group(self, group: Group, groups: Sequence[Group]) -> None:
        multiplier = multiplier_of_new(group, groups, self.multipliers)
        self.multipliers.append(multiplier)
        self._marks.append(None)
        if is_marked(groups[0]):
            multiplier.store(group)

    def _build_rates(self, groups: Sequence[Group]) -> None:
        self.group_rates = []
        for index, (group, multiplier) in enumerate(zip(groups, self.multipliers, strict=True)):
            start = multiplier.start
            given = multiplier.given
            if "lr_scale" in group and multiplier.mult:  # This is timm's layer decay.
                scale = number("lr_scale", group["lr_scale"])
                start *= scale
                given = scale if given is None else scale * given
            self.group_rates.append(self.bound.rate(start, index, given, multiplier.implied))
        # All the groups that took the optimizer's default rate hold one and the same tensor.
        first_holders: dict[int, int] = {}
        self._sharing = {}
        for index, group in enumerate(groups):
            first = first_holders.setdefault(id(group["lr"]), index)
            if first != index:
                self._sharing[index] = first


def _fingerprint(rate: float | torch.Tensor) -> object:
    """Return something that changes when the rate does, without a wait for its device."""
    if type(rate) is float or not isinstance(rate, torch.Tensor):
        return rate
    return rate.item() if rate.is_cpu else (id(rate), _compat.count_of_changes(rate))
