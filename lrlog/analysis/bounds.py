"""A curve as the bounds that its value must lie within at each step."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from lrlog.analysis.curves import LINE, UNKNOWN, Array, Curve
from lrlog.rule import SHAPE_ERROR
from lrlog.schedules.base import Schedule

_CHUNK = 100_000
_MAX_STEPS = 20_000_000  # at which a schedule is looked at, besides the run's own


@dataclass
class Bounds:
    """`value` is the best guess. Where nothing is known, `known` is False."""

    known: Array
    value: Array
    low: Array
    high: Array


class LoggedCurve:
    """A series, with what its log says of the updates between its points."""

    def __init__(self, curve: Curve) -> None:
        self.steps, self.values, self._gaps = curve.steps, curve.values, curve.gaps
        self._rounding = curve.rounding
        self.first, self.last = int(self.steps[0]), int(self.steps[-1])
        self.end = self.last  # of what is known of it
        self.peak = float(np.abs(self.values).max(where=np.isfinite(self.values), initial=0))

    def at(self, steps: Array) -> Bounds:
        after = np.minimum(np.searchsorted(self.steps, steps), len(self.steps) - 1)
        before = np.maximum(after - 1, 0)
        is_exact, gap = self.steps[after] == steps, self._gaps[after]
        is_inside = (steps > self.first) & (steps < self.last) & (gap != UNKNOWN)
        start, end = self.values[before], self.values[after]
        with np.errstate(all="ignore"):
            share = (steps - self.steps[before]) / (self.steps[after] - self.steps[before])
            line = np.where(start == end, start, start * (1 - share) + end * share)
            value = np.where(is_exact, end, np.where(gap == LINE, line, start))
            error = np.where(gap == LINE, SHAPE_ERROR / (1 - SHAPE_ERROR), gap) * np.abs(value)
            error = np.where(is_exact | ~np.isfinite(error), 0.0, error) + self._rounding[after]
        return Bounds(is_exact | is_inside, value, value - error, value + error)

    def telling_steps(self, first: int, last: int) -> Iterator[Array]:
        """In chunks: its points, and the two ends of the segment between each pair."""
        for start in range(0, len(self.steps), _CHUNK):
            own = self.steps[start : start + _CHUNK]
            steps = np.sort(np.concatenate([own - 1, own, own + 1]), kind="stable")
            yield steps[(steps >= first) & (steps <= last) & (np.diff(steps, prepend=-2) > 0)]


@dataclass
class PlannedCurve:
    """A schedule times `factor`. From each step in `shifts` on, its own step is that much more."""

    schedule: Schedule
    first: int
    last: int
    factor: float = 1.0
    shifts: dict[int, int] = field(default_factory=dict)
    peak: float = 0.0

    @property
    def end(self) -> int:
        return max(self.last, self.schedule.span)

    def at(self, steps: Array) -> Bounds:
        shift = np.array([0, *self.shifts.values()])
        own = steps + shift[np.searchsorted(list(self.shifts), steps, side="right")]
        value = self.schedule(own) * self.factor
        return Bounds(own >= 0, value, value, value)

    def telling_steps(self, first: int, last: int) -> Iterator[Array]:
        stride = (last - first) // _MAX_STEPS + 1
        for start in range(first, last + 1, _CHUNK * stride):
            yield np.arange(start, min(start + _CHUNK * stride, last + 1), stride)
        starts = np.array([start for start, _ in self.schedule.phases()])
        yield starts[(starts >= first) & (starts <= last)]


Comparable = LoggedCurve | PlannedCurve
