"""Logs the rate in optax and Flax, from the optimizer's state.

`states` finds the count and the rate among the state's leaves, and `picking` takes those leaves
from each later state. `probe` works out which updates lie between two states.
"""

from lrlog.common.packages import needs_extra

with needs_extra("optax"):
    from lrlog.integrations.optax.recorder import StateRecorder

__all__ = ["StateRecorder"]
