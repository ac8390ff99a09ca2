"""Curves that can say, for any step, between which bounds their value lies.

Two logs rarely have points at the same steps. Bounds let `lrlog diff` compare them anyway, using
what each log's settings promise about the updates between its points.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from lrlog.analysis.curves import LINE, UNKNOWN, Bools, Curve, Floats, Ints
from lrlog.rule import SHAPE_ERROR
from lrlog.schedules.base import Schedule

# Steps are compared in chunks of this many, so that a temporary array takes a few megabytes.
_CHUNK_SIZE = 100_000

# A longer schedule is sampled at this many steps, which takes seconds rather than minutes.
_MAX_SCHEDULE_STEPS = 20_000_000

# `on_change="shape"` promises an error relative to the true value. This is the same error,
# relative to the value on the line.
_LINE_TOLERANCE = SHAPE_ERROR / (1 - SHAPE_ERROR)


@dataclass
class Bounds:
    """What a curve says about some steps.

    Attributes:
        known: Whether it says anything about each step. If not, the other arrays mean nothing.
        value: The best estimate of the value.
        low: The lowest that the value can be.
        high: The highest that the value can be.
    """

    known: Bools
    value: Floats
    low: Floats
    high: Floats


class LoggedCurve:
    """A logged series, with what its log says about the updates between its points.

    Attributes:
        steps: The steps of its points.
        values: The values of its points.
        first: The first step to compare.
        last: The last step to compare.
        end: The last step at which the curve is known. For a log, that is `last`.
        peak: The largest finite magnitude of its values.
    """

    def __init__(self, curve: Curve) -> None:
        self.steps = curve.steps
        self.values = curve.values
        self.first = int(curve.steps[0])
        self.last = int(curve.steps[-1])
        self.end = self.last
        self.peak = float(np.abs(curve.values).max(where=np.isfinite(curve.values), initial=0))
        self._gaps = curve.gaps
        self._rounding = curve.rounding

    def at(self, steps: Ints) -> Bounds:
        """Return the bounds at `steps`, from the points on either side of each."""
        after = np.minimum(np.searchsorted(self.steps, steps), len(self.steps) - 1)
        has_point = self.steps[after] == steps
        if has_point.all():  # as in a dense log, which needs no interpolation
            value = self.values[after]
            margin = self._rounding[after]
            return Bounds(has_point, value, value - margin, value + margin)

        before = np.maximum(after - 1, 0)
        gap = self._gaps[after]
        is_in_known_gap = (steps > self.first) & (steps < self.last) & (gap != UNKNOWN)

        earlier = self.values[before]
        later = self.values[after]
        with np.errstate(all="ignore"):
            progress = (steps - self.steps[before]) / (self.steps[after] - self.steps[before])
            on_line = np.where(
                earlier == later, earlier, earlier * (1 - progress) + later * progress
            )
            value = np.where(has_point, later, np.where(gap == LINE, on_line, earlier))
            tolerance = np.where(gap == LINE, _LINE_TOLERANCE, gap)  # see `Curve.gaps`
            margin = tolerance * np.abs(value)
            margin[has_point | ~np.isfinite(margin)] = 0
            margin += self._rounding[after]
        return Bounds(has_point | is_in_known_gap, value, value - margin, value + margin)

    def steps_to_compare(self, first: int, last: int) -> Iterator[Ints]:
        """Yield chunks of the steps from `first` to `last` that have a point or are next to one.

        Between two points the bounds are straight, so a difference shows at one of the two ends.
        """
        for start in range(0, len(self.steps), _CHUNK_SIZE):
            steps = _with_neighbours(self.steps[start : start + _CHUNK_SIZE])
            yield steps[(steps >= first) & (steps <= last)]


def _with_neighbours(steps: Ints) -> Ints:
    """Return some rising steps together with the steps next to them, in order and each once."""
    if steps[-1] - steps[0] == len(steps) - 1:  # as in a dense log
        return np.arange(steps[0] - 1, steps[-1] + 2)
    # A stable sort merges sorted runs quickly, which `np.unique` would not do.
    merged = np.sort(np.concatenate([steps - 1, steps, steps + 1]), kind="stable")
    distinct: Ints = merged[np.append(True, merged[1:] > merged[:-1])]
    return distinct


@dataclass
class PlannedCurve:
    """A schedule as a run would have applied it.

    Attributes:
        schedule: The schedule.
        first: The first step to compare.
        last: The last step to compare.
        factor: What the schedule's values are multiplied by.
        shifts: For each step at which the run began or resumed, what to add to the run's steps
            from there on to get the schedule's steps.
        peak: Always 0. A comparison allows for float32 errors in proportion to the larger peak of
            its two curves, and only a log can have such errors.
    """

    schedule: Schedule
    first: int
    last: int
    factor: float = 1.0
    shifts: dict[int, int] = field(default_factory=dict)
    peak: float = 0.0

    @property
    def end(self) -> int:
        """The last step at which the curve is of interest, which may be after the run's end."""
        return max(self.last, self.schedule.span)

    def at(self, steps: Ints) -> Bounds:
        """Return the bounds at `steps`. They are exact from the schedule's own step 0 on."""
        segment = np.searchsorted(list(self.shifts), steps, side="right")
        schedule_steps = steps + np.array([0, *self.shifts.values()])[segment]
        value = self.schedule(schedule_steps) * self.factor
        return Bounds(schedule_steps >= 0, value, value, value)

    def steps_to_compare(self, first: int, last: int) -> Iterator[Ints]:
        """Yield chunks of the steps from `first` to `last`, and then the start of each phase."""
        stride = (last - first) // _MAX_SCHEDULE_STEPS + 1
        chunk_width = _CHUNK_SIZE * stride
        for start in range(first, last + 1, chunk_width):
            yield np.arange(start, min(start + chunk_width, last + 1), stride)
        phase_starts = np.array([start for start, _ in self.schedule.phases()])
        yield phase_starts[(phase_starts >= first) & (phase_starts <= last)]


Comparable = LoggedCurve | PlannedCurve
