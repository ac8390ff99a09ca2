"""Each group's multiplier on a schedule: what the user gave it, or else what its rate implies."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrlog.common.arguments import number
from lrlog.integrations.torch.rates import Group

# These keys are kept in each group, where they survive a checkpoint.
MULT = "lr_mult"
_START = "lrlog_start_lr"  # The group's rate before any schedule.
_IMPLIED = "lrlog_implied_mult"  # It is present if lrlog worked "lr_mult" out.


@dataclass
class Multiplier:
    """The factor between a schedule's rate and one group's.

    Attributes:
        start: The group's rate before any schedule.
        implied: The ratio of that to the first group's.
        given: The "lr_mult" that the user gave, which wins over `implied`.
    """

    start: float
    implied: float = 1.0
    given: float | None = None

    @property
    def mult(self) -> float:
        """The factor in use."""
        return self.implied if self.given is None else self.given

    def store(self, group: Group) -> None:
        """Put it into a group, which may be a checkpoint's."""
        group[_START] = self.start
        group[MULT] = self.mult
        if self.given is None:
            group[_IMPLIED] = True
        else:
            group.pop(_IMPLIED, None)


def is_marked(group: Group) -> bool:
    """Return whether a multiplier has been stored in this group."""
    return _START in group


def multipliers_of(
    groups: Sequence[Group], saved_rates: Sequence[float | None] = ()
) -> list[Multiplier]:
    """Return each group's multiplier.

    Args:
        groups: The optimizer's groups.
        saved_rates: The rates as lrlog last saw them, which shows what the user has set since.
    """
    multipliers = [_read(group) for group in groups]
    for group, multiplier in zip(groups, multipliers, strict=True):
        if MULT not in group:
            multiplier.implied = _ratio_to_first(multiplier.start, multipliers)
    pairs = enumerate(zip(groups, saved_rates, strict=False))
    changed = {index for index, (group, saved) in pairs if _was_set_by_hand(group, saved)}
    if changed:
        _follow_changes(groups, multipliers, changed)
    return multipliers


def multiplier_of_new(
    group: Group, groups: Sequence[Group], multipliers: Sequence[Multiplier]
) -> Multiplier:
    """Return the multiplier of a group that joins `groups`, whose own are `multipliers`."""
    multiplier = _read(group)
    if not is_marked(group):
        multiplier.implied = _ratio_to_first(multiplier.start, multipliers)
        return multiplier
    # It has lrlog's keys, so the user made it as a copy of another group, perhaps at another rate.
    for original_group, original in zip(groups, multipliers, strict=False):
        if (original.start, original.mult) == (multiplier.start, multiplier.mult):
            original_rate = float(original_group["lr"])
            ratio = 1.0  # This holds if both are at 0, as at the start of a warmup.
            if original_rate or group["lr"]:
                # If only the original is at 0, the copy is compared with its starting rate.
                ratio = float(group["lr"]) / (original_rate or original.start or 1)
            given = None if original.given is None else original.given * ratio
            return Multiplier(original.start * ratio, original.implied * ratio, given)
    return Multiplier(multiplier.start, given=multiplier.mult)


def _read(group: Group) -> Multiplier:
    if group.get("lr") is None:
        raise ValueError(
            "This optimizer sets its own rate (lr=None), so a schedule cannot. For Adafactor, pass "
            "a number as lr, and relative_step=False."
        )
    start = group[_START] if is_marked(group) else group.get("initial_lr") or group["lr"]
    multiplier = Multiplier(float(start))
    if MULT in group and _IMPLIED in group:
        multiplier.implied = number(MULT, group[MULT])
    elif MULT in group:
        multiplier.given = number(MULT, group[MULT])
    return multiplier


def _was_set_by_hand(group: Group, saved_rate: float | None) -> bool:
    has_scheduler = "initial_lr" in group
    return is_marked(group) and not has_scheduler and saved_rate not in (None, float(group["lr"]))


def _follow_changes(
    groups: Sequence[Group], multipliers: Sequence[Multiplier], changed: set[int]
) -> None:
    """Give the `changed` groups the multipliers that their new rates imply.

    A group that was left alone shows which rate a multiplier of 1 stands for. If there is none,
    the first rate above 0 does.
    """
    rates = [float(group["lr"]) for group in groups]
    unchanged = [index for index, rate in enumerate(rates) if rate and index not in changed]
    if unchanged:
        unit = rates[unchanged[0]] / (multipliers[unchanged[0]].mult or 1)
    else:
        unit = next(filter(None, rates), 1)
    for index in changed:
        multipliers[index].start = rates[index]
        multipliers[index].implied = rates[index] / unit


def _ratio_to_first(start: float, multipliers: Sequence[Multiplier]) -> float:
    """Compare with the first group above 0, because a group at 0 beside others is frozen."""
    first = next((multiplier.start for multiplier in multipliers if multiplier.start), None)
    return 1.0 if first is None else start / first
