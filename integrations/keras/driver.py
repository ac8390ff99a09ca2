"""Sets a Keras optimizer's rate from a schedule."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lrlog.common.messages import Warnings
from lrlog.common.packages import loaded
from lrlog.integrations import KERAS_CALLBACKS
from lrlog.integrations.keras.optimizer import OptimizerView
from lrlog.integrations.keras.variables import Snapshot
from lrlog.planning.binding import BoundSchedule, Rate
from lrlog.recording.optimizer_adapter import TWO_OWNERS

_starts: "weakref.WeakKeyDictionary[Any, float]" = weakref.WeakKeyDictionary()  # by optimizer


class Driver:
    """Owns the rate over `steps` of the optimizer's own count, and leaves it alone otherwise.

    It does so too where `schedule` gives None. A fit that resumes past `steps` gets their last
    rate if it `catches_up`.
    """

    def __init__(
        self,
        view: OptimizerView,
        schedule: Callable[[int], float | None],
        steps: range,
        catches_up: bool,
    ) -> None:
        self._view = view
        self._schedule = schedule
        self._steps = steps
        self._catches_up = catches_up and bool(steps)
        self._warn = Warnings()
        self._batches = 0
        dtype = view.source.dtype
        self._rounded = np.dtype(getattr(dtype, "name", dtype)).type
        self._wanted: float | None = None  # as the variable rounds it
        self._looks: deque[tuple[int, float, Snapshot]] = deque()  # at what each update found

    def before_batch(self, starts_epoch: bool) -> None:
        view = self._view
        if starts_epoch or not view.is_regular:
            self._batches = view.batches(is_fresh=starts_epoch)
        count = view.updates(self._batches)
        self._batches += 1
        is_late = self._catches_up and count >= self._steps.stop
        step = self._steps[-1] if is_late else count
        if step in self._steps and (rate := self._schedule(step)) is not None:
            self._set(rate, is_intact=not is_late and self._is_intact(count))
        self._catches_up = False

    def _is_intact(self, count: int) -> bool:
        """Whether the rate is known to be as it was left. Warns once it is known not to be."""
        if self._wanted is None:
            return False
        is_intact = True
        if not self._view.rate.is_out_of_reach():
            self._looks.append((count, self._wanted, self._view.rate.fetch()))
        while self._looks and self._looks[0][2].is_ready():
            step, wanted, found = self._looks.popleft()
            if found.result()[0] != wanted:
                self._warn.once(TWO_OWNERS, step)
                is_intact = False
        return is_intact and not self._looks

    def _set(self, rate: float, is_intact: bool) -> None:
        if (rounded := float(self._rounded(rate))) != self._wanted or not is_intact:
            self._view.rate.assign(rate)
            self._wanted = rounded


def rate_for(view: OptimizerView, bound: BoundSchedule, step: int) -> tuple[Rate, float]:
    """What `bound` gives this optimizer from the run's `step` on, and its starting rate."""
    view.check_settable("schedule=")
    rate = bound.rate(start := view.plain_rate())
    if bound.relative:
        # The variable holds the last product, and a checkpoint does not hold its factor.
        if view.optimizer not in _starts and view.batches():
            if not (before := rate.curve(bound.clock.at(step - 1))):
                raise ValueError(
                    "relative=True cannot tell the starting rate of a run resumed at 0"
                )
            start /= before
        start = _starts.setdefault(view.optimizer, start)
        rate = replace(rate, factor=start)
    return rate, start


def is_last_word(own: range, count: int, callbacks: Sequence[Any]) -> bool:
    """Whether nothing else may have set the rate between the end of `own` and `count`."""
    others = (other.driven_steps() for other in callbacks if hasattr(other, "driven_steps"))
    later = (other for other in others if other and other.stop > own.stop)
    return not sets_rate_by_epoch(callbacks) and not any(other.start <= count for other in later)


def sets_rate_by_epoch(callbacks: Sequence[Any]) -> bool:
    """Keras's two callbacks that do so also put `learning_rate` into the logs."""
    kinds = (
        *loaded(KERAS_CALLBACKS, "LearningRateScheduler"),
        *loaded(KERAS_CALLBACKS, "ReduceLROnPlateau"),
    )
    return any(isinstance(other, kinds) for other in callbacks)
