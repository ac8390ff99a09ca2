"""The keys that lrlog keeps in a torch optimizer's param groups, so that a run can resume."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrlog.integrations.torch import distributed
from lrlog.integrations.torch.counting import COUNT, OFFSET
from lrlog.integrations.torch.rates import Group, as_number, first_group

LEFT = "lrlog_left_lr"  # In each group: its rate when the checkpoint was saved.
DEFAULT = "lrlog_default_lr"  # In the first group: the rate that the optimizer was built with.


@dataclass(frozen=True)
class LoadedState:
    """What a checkpoint held, for comparing with the first updates after it.

    Attributes:
        rates: Each group's rate.
        initial_rates: Each group's "initial_lr", which a scheduler leaves there.
        default_rate: The rate that the saved optimizer was built with.
    """

    rates: Sequence[float | None]
    initial_rates: Sequence[float | None]
    default_rate: float | None

    @classmethod
    def take_from(cls, groups: Sequence[Group], rates: Sequence[float | None]) -> "LoadedState":
        """Read the loaded groups, and remove lrlog's key that would soon be out of date."""
        initial_rates = [group.get("initial_lr") for group in groups]
        return cls(rates, initial_rates, first_group(groups).pop(DEFAULT, None))


def rates_of(groups: Sequence[Group]) -> list[float | None]:
    """Return each group's rate, where it is a number."""
    return [as_number(group.get("lr")) for group in groups]


def take_saved_rates(groups: Sequence[Group]) -> list[float | None]:
    """Return the rates that lrlog saved, and remove the key, which would soon be out of date."""
    return [group.pop(LEFT, None) for group in groups]


def store_count(groups: Sequence[Group], run_step: int, offset: int) -> None:
    """Put the optimizer's own count of updates into the groups, and its offset in the run."""
    group = first_group(groups)
    group[COUNT] = run_step - offset
    if offset:
        group[OFFSET] = offset


def store_rates(groups: Sequence[Group], default_rate: float | None) -> None:
    """Put the present rates into the groups, so that a resume can tell what has been set since."""
    if default_rate:
        first_group(groups)[DEFAULT] = default_rate
    for group, rate in zip(groups, rates_of(groups), strict=True):
        if rate is not None:
            group[LEFT] = rate


def store_no_updates(live: Sequence[Group], saved: Sequence[Group]) -> None:
    """Mark the state of a fresh optimizer. A distributed load takes it as the keys to ask for."""
    if distributed.is_calling():
        first_group(live)[COUNT] = 0  # A flattened state is put together by the live group's keys.
        first_group(saved)[COUNT] = distributed.IfSaved(COUNT)
    else:
        first_group(saved)[COUNT] = 0
