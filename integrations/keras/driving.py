"""Sets a Keras optimizer's rate before each batch, for `schedule=` and `LRModifierCallback`."""

import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrlog.common.packages import loaded
from lrlog.integrations import KERAS_CALLBACKS
from lrlog.integrations.keras.base import BatchCallback
from lrlog.integrations.keras.optimizers import OptimizerView
from lrlog.integrations.keras.variables import Snapshot, scalars_of
from lrlog.planning.binding import BoundSchedule, Rate

# Each optimizer's rate before `relative=True` first changed it.
_starting_rates: weakref.WeakKeyDictionary[object, float] = weakref.WeakKeyDictionary()


class _OwnerCheck(NamedTuple):
    """The rate that lrlog left in the variable, and what it found there a batch later."""

    left: float
    found: Snapshot


class Driver:
    """Says when to set an optimizer's plain rate, and writes it.

    Args:
        view: The optimizer.
        updates: Those whose rate is to be set, by the optimizer's own count.
        catches_up: Whether a fit that begins after those updates gets the rate of their last.
    """

    def __init__(self, view: OptimizerView, updates: range, catches_up: bool) -> None:
        self._view = view
        self._updates = updates
        self._catches_up = catches_up and len(updates) > 0
        self._counter = 0  # What the optimizer's counter will read before the next batch.

        self._variable = view.source
        self._scalars = scalars_of(view.model, [view.source])
        dtype = view.source.dtype  # Keras 3 gives a name, and TensorFlow an object that has one.
        self._number_type = np.dtype(getattr(dtype, "name", dtype)).type
        self._last_written: float | None = None
        self._checks: deque[_OwnerCheck] = deque()

    def begin_batch(self, starts_epoch: bool) -> int | None:
        """Return the update whose rate this batch should get, or None to leave the rate alone."""
        update = self._next_update(starts_epoch)
        catches_up = self._catches_up and update >= self._updates.stop
        self._catches_up = False
        if catches_up:
            return self._updates[-1]
        return update if update in self._updates else None

    def write(self, rate: float) -> bool:
        """Set the rate, and return whether something else is known to have set it meanwhile."""
        self._view.refresh_source()
        if self._view.source is not self._variable:
            return True  # A schedule has been assigned in place of the variable.
        has_other_owner = self._has_other_owner()
        self._scalars.assign(rate)
        self._last_written = float(self._number_type(rate))
        return has_other_owner

    def _next_update(self, starts_epoch: bool) -> int:
        """Count batches where that is enough, because to read the counter waits for the device."""
        view = self._view
        if starts_epoch:
            view.restart_skips()
        if starts_epoch or not view.is_regular:
            view.count_skips()
            self._counter = view.read_counter()
        update = view.updates_at(self._counter)
        self._counter += 1
        return update

    def _has_other_owner(self) -> bool:
        """Compare the variable with what was written. On a device, the answer comes later."""
        if self._last_written is not None and not self._scalars.is_out_of_reach():
            self._checks.append(_OwnerCheck(self._last_written, self._scalars.fetch()))
        differs = False
        while self._checks and self._checks[0].found.is_ready():
            check = self._checks.popleft()
            if check.found.result()[0] != check.left:
                differs = True
        return differs


def scheduled_rate(view: OptimizerView, schedule: BoundSchedule, step: int) -> tuple[Rate, float]:
    """Return the rate that a schedule gives an optimizer, and the optimizer's rate before it.

    Args:
        view: The optimizer, which has a plain rate.
        schedule: The schedule.
        step: The run's step of the next update.
    """
    start = view.read_plain_rate()
    rate = schedule.rate(start)
    if not schedule.relative:
        return rate, start

    is_resumed = view.optimizer not in _starting_rates and view.read_counter() > 0
    if is_resumed:
        # A checkpoint holds only the product of the starting rate and the schedule's last factor.
        last_factor = rate.curve(schedule.clock.at(step - 1))
        if not last_factor:
            raise ValueError(
                "relative=True cannot tell the starting rate of this run, because it was resumed "
                "where the schedule is 0. Use a schedule of absolute rates."
            )
        start /= last_factor
    start = _starting_rates.setdefault(view.optimizer, start)
    return replace(rate, factor=start), start


def has_last_word(updates: range, next_update: int, callbacks: Sequence[object]) -> bool:
    """Return whether no callback can have set the rate between `updates` and `next_update`.

    If none can, a fit that is resumed after `updates` should get the rate of the last of them, as
    an uninterrupted run would still have it.
    """
    keras_setters = (
        *loaded(KERAS_CALLBACKS, "LearningRateScheduler"),
        *loaded(KERAS_CALLBACKS, "ReduceLROnPlateau"),
    )
    if any(isinstance(callback, keras_setters) for callback in callbacks):
        return False
    ending_later = [steps for steps in driven_ranges(callbacks) if steps.stop > updates.stop]
    return all(steps.start > next_update for steps in ending_later)


def driven_ranges(callbacks: Sequence[object]) -> list[range]:
    """Return the updates of each of lrlog's callbacks that sets the rate."""
    from_lrlog = [callback for callback in callbacks if isinstance(callback, BatchCallback)]
    ranges = [callback.driven_steps() for callback in from_lrlog]
    return [steps for steps in ranges if steps]
