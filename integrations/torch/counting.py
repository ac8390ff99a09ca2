"""An optimizer's count of updates."""

import inspect
from typing import Any

import torch

from lrlog.integrations.torch import devices

# In the first param group. A key there survives `state_dict`, loading where lrlog is not
# installed, and distributed checkpoints; a top-level key does not.
COUNT = "lrlog_step"


def restored_count(optimizer: torch.optim.Optimizer, fallback: int = 0) -> int:
    """Our own count if the optimizer has one, else its parameters', else `fallback`."""
    group = optimizer.param_groups[0]
    ours = group.get(COUNT)
    states = [state for state in optimizer.state.values() if isinstance(state, dict)]
    theirs = max((int(state["step"]) for state in (*states, group) if "step" in state), default=0)
    if "scheduled_lr" in group:  # the schedule-free family; elsewhere `k` may be a setting
        theirs = group.get("k", theirs)
    if ours is None:
        return theirs or fallback
    # Theirs is ahead if training went on without lrlog, and by one after a phantom step.
    return theirs if theirs > ours + 1 else int(ours)


def is_phantom_step(rate: Any) -> bool:
    """Whether distributed checkpointing is stepping at rate 0, only to create the state.

    Nothing but the private name of the caller tells that from a warmup's first update.
    """
    if devices.is_remote(rate) or rate:  # its zero is always on the host
        return False
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_init_optim_state":
            return True
        frame = frame.f_back
    return False
