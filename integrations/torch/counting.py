"""Finds out how many updates a torch optimizer has made, from its state."""

import torch

from lrlog.integrations.torch import distributed
from lrlog.integrations.torch.rates import Group, first_group

# These keys are in the first param group. A key there survives `state_dict`, loading where lrlog
# is not installed, and distributed checkpoints. A key at the top level does not.
COUNT = "lrlog_step"  # The optimizer's updates.
OFFSET = "lrlog_offset"  # The updates that the model's earlier optimizers made.


def restored_count(
    optimizer: torch.optim.Optimizer, groups: list[Group], updates_since: int = 0
) -> int | None:
    """Return the count that a loaded state holds, or None if it holds none.

    Args:
        optimizer: The optimizer, whose own count is used if lrlog's is missing or out of date.
        groups: Its param groups.
        updates_since: The updates that it has made since the state was loaded.
    """
    group = first_group(groups)
    if isinstance(group.get(COUNT), list | dict):  # This is what is left of an `IfSaved`.
        del group[COUNT]
    optimizers_count = count_in_state(optimizer)
    if optimizers_count:
        optimizers_count -= updates_since
    if group.get(COUNT) is None:
        is_fresh = distributed.has_only_empty_step(optimizer, optimizers_count)
        return 0 if is_fresh else optimizers_count
    # The optimizer is ahead by one after an empty step, and by more if it went on without lrlog.
    if optimizers_count and optimizers_count > group[COUNT] + 1:
        return optimizers_count
    return int(group[COUNT])


def count_in_state(optimizer: torch.optim.Optimizer) -> int | None:
    """Return the count that the optimizer keeps itself. SGD and Muon keep none."""
    group = first_group(optimizer.param_groups)
    is_schedule_free = "scheduled_lr" in group and "k" in group
    if is_schedule_free:
        return int(group["k"])
    states = [state for state in optimizer.state.values() if isinstance(state, dict)]
    return max((int(state["step"]) for state in (*states, group) if "step" in state), default=None)


def has_past(optimizer: torch.optim.Optimizer) -> bool:
    """Return whether the optimizer has made updates, or has loaded a state.

    Plain SGD has no state to show it. But a saved group lists "params" after its settings, whereas
    a new group has the settings that it took from the defaults after "params". Nobody gives a group
    the setting "differentiable", so its place tells the two apart.
    """
    keys = list(first_group(optimizer.param_groups))
    was_loaded = "params" in keys and "differentiable" in keys[: keys.index("params")]
    return bool(optimizer.state) or was_loaded
