"""What torch's distributed checkpointing does to an optimizer, and demands of a checkpoint.

Before it saves or loads a fresh optimizer, it steps that once at rate 0 to create its state. That
empty step is no update.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from lrlog.integrations.torch import _compat, devices
from lrlog.integrations.torch.rates import as_number, first_group

_PACKAGE = "torch.distributed.checkpoint"


def is_calling() -> bool:
    """Return whether distributed checkpointing is among the callers."""
    return _compat.is_called_from(_PACKAGE)


def is_empty_step(rate: object) -> bool:
    """Return whether a step at this rate is the empty one. Its rate of 0 is never on a device."""
    return not devices.is_remote(rate) and not as_number(rate) and is_calling()


def has_only_empty_step(optimizer: torch.optim.Optimizer, count: int | None) -> bool:
    """Return whether an optimizer, whose state has this `count`, has made only the empty step.

    That step has gradients of zero, so it leaves the moments at zero.
    """
    if _PACKAGE not in sys.modules or count not in (None, 1):
        return False
    group = first_group(optimizer.param_groups)
    weights = (weight for weight in group.get("params", ()) if weight in optimizer.state)
    weight = next(weights, None)
    if weight is None:
        return False
    is_decoupled = group.get("decoupled_weight_decay") or isinstance(optimizer, torch.optim.AdamW)
    if count and group.get("weight_decay") and not is_decoupled:
        # A decay that is added to the gradient fills the moments even in the empty step. The only
        # sign that is left is that this step removes its gradients afterwards.
        return weight.grad is None
    for name, value in optimizer.state[weight].items():
        if name != "step" and torch.is_tensor(value):
            moment = value.to_local() if hasattr(value, "to_local") else value
            if moment.numel() and not moment.any():
                return True
    return False


class IfSaved(list[Any]):
    """A placeholder for a key that a load should ask the checkpoint for only if that has it.

    A load demands each key that the fresh optimizer shows, and fills in no other. To find the keys
    it walks through the values. There an empty list counts as one key, and a list of an empty dict
    as none, so this list decides what it holds when it is walked through.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __iter__(self) -> Iterator[Any]:
        keys = _compat.keys_being_loaded(_PACKAGE)
        is_missing = keys is not None and not any(key.endswith(self._name) for key in keys)
        return iter([{}] if is_missing else [])

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Be saved as a value that loads without lrlog, and with `weights_only`."""
        return OrderedDict, ()
