"""The rule that decides which updates a sink records. docs/rule.md says the same in words."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lrlog.checks import FieldError, flag, is_number, is_whole
from lrlog.points import Point

UpdateFreq = int | Literal["batch", "epoch"]


@dataclass(frozen=True, eq=False)
class Cadence:
    """How often a sink records."""

    update_freq: UpdateFreq = "epoch"
    on_change: bool | float = True
    corners: bool = False

    def __post_init__(self) -> None:
        freq, change = self.update_freq, self.on_change
        if freq not in ("batch", "epoch") and not (is_whole(freq) and int(freq) > 0):
            raise FieldError("update_freq", '"batch", "epoch" or an integer of 1 or more', freq)
        if not isinstance(change, bool) and not (is_number(change) and 0 <= change < math.inf):
            raise FieldError("on_change", "True, False or a fraction such as 0.01", change)
        flag("corners", self.corners)

    @property
    def every(self) -> int:
        """The multiple at which to record, or 0 for none."""
        freq = self.update_freq
        return 1 if freq == "batch" else 0 if freq == "epoch" else int(freq)

    @property
    def tolerance(self) -> float | None:
        """The relative change that goes unrecorded, or None when no change is recorded."""
        change = self.on_change
        return 0.0 if change is True else None if change is False else float(change)


class Rule:
    """Applies the rule to one series, and appends what it records to `buffers`.

    A `sampled` series changes at every update by nature, so only multiples and epoch ends count.
    """

    def __init__(
        self,
        cadence: Cadence,
        window: range,
        buffers: Sequence[deque[Point]],
        sampled: bool = False,
    ) -> None:
        self._every = cadence.every
        self._tolerance = None if sampled else cadence.tolerance
        self._corners = cadence.corners
        self._start, self._end = window.start, window.stop
        self._buffers = buffers
        self._sampled = sampled
        self._step = -1  # of the latest update
        self._held: Point | None = None  # that update, if it is in the window and not recorded
        self._value: float | None = None  # the latest value that was recorded

    def offer(self, point: Point, step: int, value: float) -> None:
        """`step` and `value` are the point's own: reading them from it costs more."""
        if step <= self._step:
            if step < self._step:
                self._value = self._held = None  # the count went back: a resume
            elif self._held is None:
                return  # no update gets two points
        self._step, last, tolerance = step, self._value, self._tolerance

        if step < self._start or step >= self._end:
            self._held = None
            return
        first = last is None and not self._sampled
        change = (
            last is not None
            and tolerance is not None
            and value != last
            and _is_change(last, value, tolerance)
        )
        if not (first or change or (self._every and step % self._every == 0)):
            self._held = point
            return

        if change and self._corners and self._held and self._held.step == step - 1:
            self.keep_latest()
        self._value, self._held = value, None
        for buffer in self._buffers:
            buffer.append(point)

    def keep_latest(self) -> None:
        """Record the latest update if nothing else did: it ended an epoch."""
        if point := self._held:
            self._value, self._held = point.value, None
            for buffer in self._buffers:
                buffer.append(point)


def _is_change(old: float, new: float, tolerance: float) -> bool:
    """For values that compare unequal, as NaN does even to itself."""
    if old != old:
        return new == new
    return not tolerance or not abs(new - old) <= tolerance * abs(old) < math.inf
