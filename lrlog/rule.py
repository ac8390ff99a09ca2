"""The rule that decides which updates a sink records. docs/rule.md says the same in words."""

import math
from collections.abc import Callable, Sequence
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
    """Applies the rule to one series, and hands what it records to `outputs`.

    A `sampled` series changes at every update by nature, so only multiples and epoch ends count.
    """

    def __init__(
        self,
        cadence: Cadence,
        window: range,
        outputs: Sequence[Callable[[Point], None]],
        sampled: bool = False,
    ) -> None:
        self._every = cadence.every
        self._tolerance = None if sampled else cadence.tolerance
        self._corners = cadence.corners
        self._start, self._end = window.start, window.stop
        self._outputs = outputs
        self._sampled = sampled
        self._recorded: Point | None = None  # the latest point that was recorded
        self._held: Point | None = None  # the latest update, if it was not

    def offer(self, point: Point) -> None:
        step, last, held = point.step, self._recorded, self._held
        if last is not None and step <= (held or last).step:
            if step == last.step and held is None:
                return  # no update gets two points
            if step < (held or last).step:
                last = self._recorded = None  # the count went back: a resume
        if not self._start <= step < self._end:
            self._held = None
        elif last is None and not self._sampled:
            self._record(point)
        elif last is not None and _changed(last.value, point.value, self._tolerance):
            if self._corners and held is not None and held.step == step - 1:
                self._record(held)
            self._record(point)
        elif self._every and step % self._every == 0:
            self._record(point)
        else:
            self._held = point

    def keep_latest(self) -> None:
        """Record the latest update if nothing else did: it ended an epoch."""
        if self._held is not None:
            self._record(self._held)

    def _record(self, point: Point) -> None:
        self._recorded, self._held = point, None
        for output in self._outputs:
            output(point)


def _changed(old: float, new: float, tolerance: float | None) -> bool:
    if tolerance is None or new == old:
        return False
    if math.isfinite(distance := abs(new - old)):
        return distance > tolerance * abs(old)
    return not (math.isnan(old) and math.isnan(new))
