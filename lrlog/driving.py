"""What `schedule=` takes, and the rate that it gives each group."""

from collections.abc import Callable

from lrlog.recipes.modifiers import Modifier
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule
from lrlog.schedules.curves import as_schedule

Plan = Schedule | Recipe

TWO_OWNERS = (
    "the learning rate has two owners: lrlog's schedule, and something else that set it before "
    "update %d. The log shows the rate that was applied; remove one of the two"
)


def as_plan(schedule: object) -> Plan:
    if isinstance(schedule, Modifier):
        return Recipe([schedule])
    return schedule if isinstance(schedule, Recipe) else as_schedule(schedule)


def rate_function(
    plan: Plan,
    steps_per_epoch: float | None,
    initial_lr: float | None = None,
    group: int = 0,
    lr_mult: float = 1.0,
) -> Callable[[int], float]:
    """The rate at each step, before `lr_mult`, of a group that starts at `initial_lr`."""
    if isinstance(plan, Schedule):
        return plan
    if initial_lr and lr_mult:
        initial_lr /= lr_mult  # so that it is itself again after the multiplier
    return plan.schedule(known_epoch_length(steps_per_epoch), initial_lr, group)


def known_epoch_length(steps_per_epoch: float | None) -> float:
    if not steps_per_epoch:
        raise ValueError(
            "a recipe counts in epochs, and the length of an epoch is not known here; "
            "pass steps_per_epoch=, in updates"
        )
    return steps_per_epoch


def constant_logging(plan: Plan | None, steps_per_epoch: float | None) -> list[range]:
    """The steps at which a recipe asks for a point at every update."""
    if isinstance(plan, Recipe) and steps_per_epoch:
        return plan._constant_logging(steps_per_epoch)
    return []
