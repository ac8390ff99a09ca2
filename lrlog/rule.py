"""The rule that decides which updates a sink records. docs/rule.md says the same in words."""

import math
from array import array
from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

from lrlog.common.arguments import FieldError, flag, is_number, numeric
from lrlog.common.messages import log
from lrlog.points import Point

UpdateFreq = int | Literal["auto", "batch", "epoch"]
OnChange = bool | float | Literal["shape"]

# Under on_change="shape", straight lines between the points stay this close to each true value.
SHAPE_ERROR = 0.01

# The pairs of (end, interval) for update_freq="auto": below step 200 it records every update, below
# 500 every second one, and so on. Dashboards smooth and sample by point, so a flat stretch needs
# points too. An interval that went on growing would draw the end of a warmup badly
# (tests/test_default_chart.py).
_AUTO_INTERVALS = ((200, 1), (500, 2), (1000, 5), (math.inf, 10))


@dataclass(frozen=True)
class Cadence:
    """The options that say how often a sink records. `Cadence.of` checks a user's values."""

    update_freq: UpdateFreq = "epoch"
    on_change: OnChange = True
    corners: bool = False

    def __eq__(self, other: object) -> bool:
        """Compare as text, because to Python the fraction 1.0 equals True."""
        return isinstance(other, Cadence) and repr(self) == repr(other)

    @classmethod
    def of(cls, update_freq: object, on_change: object, corners: object) -> "Cadence":
        """Check the options. Numbers may come as floats or text, as sweeps and YAML give them."""
        return cls(
            cls.update_freq if update_freq is None else _as_update_freq(update_freq),
            cls.on_change if on_change is None else _as_on_change(on_change),
            flag("corners", corners),
        )

    def interval_at(self, step: int) -> int | None:
        """Return the number whose multiples are recorded around `step`, if there is one."""
        if self.update_freq == "auto":
            return next(interval for end, interval in _AUTO_INTERVALS if step < end)
        if self.update_freq == "batch":
            return 1
        if self.update_freq == "epoch":
            return None
        return self.update_freq

    def next_multiple(self, step: int) -> float:
        """Return the first step from `step` on that `update_freq` asks for, or infinity."""
        interval = self.interval_at(step)
        if interval is None:
            return math.inf
        steps_to_go = -step % interval
        return step + steps_to_go

    @property
    def when_sampled(self) -> "Cadence":
        """The cadence for a series that changes at every update, and is costly to read."""
        update_freq = "epoch" if self.update_freq == "auto" else self.update_freq
        return Cadence(update_freq, on_change=False)

    @property
    def tolerance(self) -> float | None:
        """The relative change that goes unrecorded, or None if a change alone is not recorded."""
        if self.on_change is True:
            return 0.0
        if self.on_change is False or self.on_change == "shape":
            return None
        return self.on_change


def _as_update_freq(given: object) -> UpdateFreq:
    value = numeric(given)
    if is_number(value) and 1 <= value < math.inf and value == int(value):
        return int(value)
    for word in ("auto", "batch", "epoch"):
        if value == word:
            return word
    raise FieldError("update_freq", '"auto", "batch", "epoch" or an integer of 1 or more', given)


def _as_on_change(given: object) -> OnChange:
    """Check `on_change`. The numbers 0 and 1 get a warning, because they look like flags."""
    value = numeric(given)
    if isinstance(value, bool):
        return value
    if value == "shape":
        return "shape"
    if not (is_number(value) and 0 <= value < math.inf):
        raise FieldError("on_change", 'True, False, "shape" or a fraction such as 0.01', given)
    if value == 0:
        log.warning(
            "on_change=%s is read as a fraction, so it records every change. To record none, "
            "write on_change=False.",
            given,
        )
        return True
    if value == 1:
        log.warning(
            "on_change=%s is read as a fraction, so it records only a change of more than 100%%. "
            "To record every change, write on_change=True.",
            given,
        )
    return float(value)


class Rule:
    """Takes the updates of one series, one at a time, and returns the points to record.

    Args:
        cadence: How often to record.
        window: The steps that are logged at all.
        is_sampled: Whether the series changes at every update by nature. Then only the multiples
            of `update_freq` and the ends of epochs are recorded.

    Attributes:
        changes: How many points were recorded because the value had changed.
    """

    def __init__(self, cadence: Cadence, window: range, is_sampled: bool = False) -> None:
        self.changes = 0
        self._cadence = cadence.when_sampled if is_sampled else cadence
        self._tolerance = self._cadence.tolerance
        self._window = window
        self._is_sampled = is_sampled
        self._line = _Line() if self._cadence.on_change == "shape" else None
        self._latest: Point | None = None  # The latest update in the window.
        self._recorded: Point | None = None  # The latest update that was recorded.
        self._next_multiple: float = -1

    def offer(self, update: Point, is_required: bool = False) -> list[Point]:
        """Return the points to record now: none, this update, the one before it, or both.

        Args:
            update: The next update of the series.
            is_required: Whether to record it whatever the cadence, as the last of an epoch is.
        """
        step = update.step
        points: list[Point] = []
        if self._latest is not None and step <= self._latest.step:
            if step == self._latest.step and _is_same(update.value, self._latest.value):
                return points
            points += self.restart(step)
        if step not in self._window:
            points += self.end_line()
            self._latest = None
            return points

        if self._recorded is None:
            is_due = not self._is_sampled
        elif self._line is not None:
            is_due = False
            if not self._line.extend_to(update):
                # The line ends at the update before, and this one is the first on a new line.
                points += self.record_latest()
                self._line.extend_to(update)
        else:
            is_due = self._is_change(self._recorded.value, update.value)
            if is_due:
                self.changes += 1
                if self._cadence.corners and self._latest and self._latest.step == step - 1:
                    points += self.record_latest()

        self._latest = update
        if is_due or is_required or self._is_multiple(step):
            self._recorded = update
            if self._line is not None:
                self._line.start_at(update)
            points.append(update)
        return points

    def record_latest(self) -> list[Point]:
        """Record the latest update unless it has a point, as at the end of an epoch."""
        latest = self._latest
        if latest is None or latest is self._recorded:
            return []
        self._recorded = latest
        if self._line is not None:
            self._line.start_at(latest)
        return [latest]

    def end_line(self) -> list[Point]:
        """Record the end of the straight line that `on_change="shape"` has under way."""
        return [] if self._line is None else self.record_latest()

    def restart(self, step: int) -> list[Point]:
        """Go on from `step` after a resume, and return what the chart needs of the time before."""
        points = []
        if self._latest is not None and self._latest.step < step:
            points += self.end_line()
        elif self._line is not None:
            # The point at which the line through `step` ended now belongs to an abandoned attempt.
            # So that line gets a new end at `step - 1`, unless that update has a point already.
            value = self._line.go_back_to(step)
            if value is not None:
                template = self._latest or self._line.start  # It gives the tag and the time.
                points.append(template._replace(step=step - 1, value=value, epoch=None))
        self._latest = None
        self._recorded = None
        self._next_multiple = -1
        return points

    def _is_change(self, recorded: float, value: float) -> bool:
        if self._tolerance is None or value == recorded:
            return False
        if math.isnan(value):
            return not math.isnan(recorded)
        if not self._tolerance or not math.isfinite(recorded):
            return True
        return abs(value - recorded) > self._tolerance * abs(recorded)

    def _is_multiple(self, step: int) -> bool:
        if step > self._next_multiple:
            self._next_multiple = self._cadence.next_multiple(step)
        return step == self._next_multiple


def _is_same(value: float, other: float) -> bool:
    return value == other or (math.isnan(value) and math.isnan(other))


class _Line:
    """The straight line from the last recorded point, under `on_change="shape"`.

    Each update allows a range of slopes: those that pass within `SHAPE_ERROR` of it. The line may
    end at an update if the slope to it lies within the ranges of all the updates before.

    Attributes:
        start: The recorded point at which it begins.
    """

    _ERROR = 0.99 * SHAPE_ERROR  # This leaves room for the rounding of a tracker's float32.
    # It keeps at least this many updates that got no point, for `go_back_to`. A resume rarely goes
    # back further in one process.
    _REMEMBERED = 20_000

    def __init__(self) -> None:
        self.start = Point(0, "", math.nan, 0.0, None)
        self._lowest_slope = -math.inf
        self._highest_slope = math.inf
        self._passed_steps = array("q")
        self._passed_values = array("d")

    def start_at(self, point: Point) -> None:
        """Begin a new line at a recorded point."""
        self.start = point
        self._lowest_slope = -math.inf
        self._highest_slope = math.inf
        # This update has a point now, so `go_back_to` must not give it a second one.
        if self._passed_steps and self._passed_steps[-1] == point.step:
            self._passed_steps.pop()
            self._passed_values.pop()

    def extend_to(self, update: Point) -> bool:
        """Let the line end at this update, and return whether it then still fits those before."""
        distance = update.step - self.start.step
        is_level = _is_same(update.value, self.start.value)
        slope = 0.0 if is_level else (update.value - self.start.value) / distance
        if not math.isfinite(slope):
            # No line leads to or from NaN or infinity, so the next update must start a new one.
            self._lowest_slope = math.inf
            self._highest_slope = -math.inf
            return False
        if not self._lowest_slope <= slope <= self._highest_slope:
            return False
        allowance = self._ERROR * abs(update.value) / distance if math.isfinite(update.value) else 0
        self._lowest_slope = max(self._lowest_slope, slope - allowance)
        self._highest_slope = min(self._highest_slope, slope + allowance)
        self._remember(update)
        return True

    def go_back_to(self, step: int) -> float | None:
        """Forget the updates from `step` on, and return the value at `step - 1` if unrecorded."""
        index = bisect_left(self._passed_steps, step - 1)
        is_known = index < len(self._passed_steps) and self._passed_steps[index] == step - 1
        value = self._passed_values[index] if is_known else None
        del self._passed_steps[index:]
        del self._passed_values[index:]
        return value

    def _remember(self, update: Point) -> None:
        self._passed_steps.append(update.step)
        self._passed_values.append(update.value)
        if len(self._passed_steps) > 2 * self._REMEMBERED:
            del self._passed_steps[: -self._REMEMBERED]
            del self._passed_values[: -self._REMEMBERED]
