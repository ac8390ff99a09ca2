"""DeepSpeed's ZeRO, which calls an optimizer's `step` several times for one update.

It steps one flat slice of the weights at a time, always in the same order. Stages 1 and 2 also
swap the optimizer's `param_groups` for a list of only that slice's group.
"""

from lrlog.integrations.torch import _compat
from lrlog.integrations.torch.rates import Group


def is_stepping() -> bool:
    """Return whether DeepSpeed is among the callers."""
    return _compat.is_called_from("deepspeed.runtime")


class Slices:
    """Learns the order of an optimizer's slices, to tell which call of `step` begins an update."""

    def __init__(self) -> None:
        self._order: list[int] = []  # The id of each slice.
        self._is_complete = False

    def begins_update(self, groups: list[Group]) -> bool:
        """Return whether the call of `step` with these groups is the first of its update."""
        stepped = [group["params"] for group in groups if group["params"]]
        is_one_tensor = len(stepped) == 1 and len(stepped[0]) == 1
        if not is_one_tensor or not is_stepping():
            return True
        slice_id = id(stepped[0][0])
        if slice_id not in self._order:
            if self._is_complete:  # The optimizer has been given other weights.
                self._order = []
                self._is_complete = False
            self._order.append(slice_id)
        elif slice_id == self._order[0]:
            self._is_complete = True
        return slice_id == self._order[0]
