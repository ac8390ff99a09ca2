"""The rule that decides which updates a sink records. docs/rule.md says the same in words."""

import math
from bisect import bisect_left
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lrlog.common.arguments import FieldError, flag, is_number, numeric
from lrlog.common.messages import log

UpdateFreq = int | Literal["auto", "batch", "epoch"]
OnChange = bool | float | Literal["shape"]

SHAPE_ERROR = 0.01  # of the true value, at most, between the points of on_change="shape"

# update_freq="auto": below each step, the multiples of a number. Dashboards smooth and sample by
# point, so a flat stretch needs points too. An interval that went on growing fails after a warmup.
_AUTO = ((200, 1), (500, 2), (1000, 5), (math.inf, 10))


@dataclass(frozen=True)
class Cadence:
    """How often a sink records. `Cadence.of` checks the arguments."""

    update_freq: UpdateFreq = "epoch"
    on_change: OnChange = True
    corners: bool = False

    def __eq__(self, other: object) -> bool:
        """To Python the fraction 1.0 is True."""
        return isinstance(other, Cadence) and repr(self) == repr(other)

    @classmethod
    def of(cls, update_freq: Any, on_change: Any, corners: Any) -> "Cadence":
        """Sweeps and YAML give numbers as floats or text, and those are taken too."""
        freq, change = numeric(update_freq), numeric(on_change)
        if is_number(freq) and 1 <= freq < math.inf and freq == int(freq):
            freq = int(freq)
        elif freq not in ("auto", "batch", "epoch"):
            expected = '"auto", "batch", "epoch" or an integer of 1 or more'
            raise FieldError("update_freq", expected, update_freq)
        if is_number(change) and 0 <= change < math.inf:
            if change in (0, 1):
                meaning = "a change of more than 100%" if change else "every change"
                log.warning(
                    "on_change=%s is a fraction, and records %s; for %s, write on_change=%s",
                    *(on_change, meaning, "every change" if change else "none", bool(change)),
                )
            change = float(change) or True
        elif not isinstance(change, bool) and change != "shape":
            raise FieldError("on_change", 'True, False, "shape" or a fraction such as 0.01', change)
        return cls(freq, change, flag("corners", corners))

    def every(self, step: int) -> int:
        """The multiple at which to record around `step`, or 0 for none."""
        freq = self.update_freq
        if freq == "auto":
            return next(multiple for end, multiple in _AUTO if step < end)
        return 1 if freq == "batch" else 0 if freq == "epoch" else int(freq)

    def next_multiple(self, step: int) -> float:
        """The first step from `step` on that `update_freq` asks for."""
        every = self.every(step)
        return step + -step % every if every else math.inf

    @property
    def when_sampled(self) -> "Cadence":
        """For a series that changes at every update by nature, and is costly to read."""
        return Cadence("epoch" if self.update_freq == "auto" else self.update_freq, False)

    @property
    def tolerance(self) -> float | None:
        """The relative change that goes unrecorded, or None when a change alone is not recorded."""
        change = self.on_change
        return 0.0 if change is True else None if change in (False, "shape") else float(change)


class Rule:
    """Decides for one series.

    A `sampled` series changes at every update by nature, so only multiples and epoch ends count.
    """

    def __init__(self, cadence: Cadence, window: range, sampled: bool = False) -> None:
        self.changes = 0  # how often the change clause held
        self._cadence = cadence = cadence.when_sampled if sampled else cadence
        self._tolerance = cadence.tolerance
        self._line = _Line() if cadence.on_change == "shape" else None
        self._window, self._sampled = window, sampled
        self._step = -1  # of the latest update
        self._held: float | None = None  # its value, if it is in the window and not recorded
        self._value: float | None = None  # the latest that was recorded
        self._multiple: float = -1  # no step before it is one

    def offer(
        self, steps: Sequence[int], values: Sequence[float], ends: Container[int]
    ) -> bytearray:
        """A mark for the update before these, and one for each: whether it is recorded now.

        `steps` rise. `ends` has those that end an epoch, or that a recipe asks for.
        """
        if steps[0] < self._step:  # the count went back: a resume
            self._value, self._held, self._multiple = None, None, -1
        is_repeat = steps[0] == self._step and self._held is None  # no update gets two points
        start = max(bisect_left(steps, self._window.start), 1 if is_repeat else 0)
        end = bisect_left(steps, self._window.stop)
        tolerance, corners, line = self._tolerance, self._cadence.corners, self._line
        marks, before, held, last = bytearray(len(steps) + 1), self._step, self._held, self._value
        for index in range(start, end):
            step, value, is_due = steps[index], values[index], False
            if last is None:
                is_due = not self._sampled
            elif line:
                if not line.extend(step, value) and held is not None:
                    marks[index], last = True, held
                    line.start(before, held)
                    line.extend(step, value)
            elif (
                tolerance is not None
                and (value != last and (value == value or last == last))
                and not (tolerance and abs(value - last) <= tolerance * abs(last) < math.inf)
            ):
                is_due = True
                self.changes += 1
                if corners and held is not None and before == step - 1:
                    marks[index] = True
            if not is_due and step > self._multiple:
                self._multiple = self._cadence.next_multiple(step)
            before, held = step, value
            if is_due or step == self._multiple or step in ends:
                marks[index + 1], last, held = True, value, None
                if line:
                    line.start(step, value)
        self._step, self._held, self._value = before, held, last
        if end < len(steps):
            marks[end] |= self.end_line()
        self._step = steps[-1]
        return marks

    def keep_latest(self) -> bool:
        """Whether it records the latest update now, which it had not."""
        if self._held is None:
            return False
        self._value, self._held = self._held, None
        if self._line:
            self._line.start(self._step, self._value)
        return True

    def end_line(self) -> bool:
        """The same where no update follows the latest. A line that is under way ends there."""
        is_kept, self._held = bool(self._line) and self.keep_latest(), None
        return is_kept


class _Line:
    """The slopes, from the last recorded point, that pass close enough to every update since."""

    _MARGIN = 0.99 * SHAPE_ERROR  # which leaves room for a tracker's float32

    def start(self, step: int, value: float) -> None:
        self._step, self._value = step, value
        self._lowest, self._highest = -math.inf, math.inf

    def extend(self, step: int, value: float) -> bool:
        """Let the line end at this update, if it then still fits those before."""
        run, origin = step - self._step, self._value
        if run <= 0:
            return True
        is_level = value == origin or (value != value and origin != origin)
        slope = 0.0 if is_level else (value - origin) / run
        if not math.isfinite(slope):  # no line leads to NaN or infinity, or away from them
            self._lowest, self._highest = math.inf, -math.inf
            return False
        if not self._lowest <= slope <= self._highest:
            return False
        play = self._MARGIN * abs(value) / run if math.isfinite(value) else 0.0
        self._lowest = max(self._lowest, slope - play)
        self._highest = min(self._highest, slope + play)
        return True
