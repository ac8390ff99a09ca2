"""What both of lrlog's Keras callbacks do in the same way."""

from typing import Any

import keras

from lrlog.common.messages import progress_bar_owners
from lrlog.integrations.keras._compat import CallbackForBothVersions

Logs = dict[str, Any] | None

_VERBOSE_WITH_BAR = (1, "auto")


class BatchCallback(CallbackForBothVersions):
    """A callback that acts as each batch begins.

    It has no hook for a batch's end, which would make `fit` wait for the device at every batch. It
    must never be marked `async_safe`, because its hooks have to run between the right two batches.
    """

    _epoch = 0
    _starts_epoch = True

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Note the epoch. Work waits for its first batch, when all other callbacks have acted."""
        self._epoch = epoch
        self._starts_epoch = True

    def driven_steps(self) -> range:
        """Return the updates whose rate this callback sets."""
        raise NotImplementedError

    def _begin_batch(self) -> bool:
        """Note that a batch begins, and return whether it is the first of its epoch."""
        if not self._starts_epoch:
            return False
        self._starts_epoch = False
        if (self.params or {}).get("verbose") in _VERBOSE_WITH_BAR:
            progress_bar_owners.add(self)
        return True


def state_without_model() -> dict[str, None]:
    """Return the attributes of a callback that has no model, whatever this Keras calls them."""
    blank = object.__new__(keras.callbacks.Callback)
    blank.set_model(None)
    return dict(vars(blank))
