"""A planned curve, which is worked out row by row."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lrlog.analysis.curves import downsample
from lrlog.analysis.runs import History, RunLog
from lrlog.analysis.settings import Settings
from lrlog.planning.info import PlanRow
from lrlog.points import Point

# The points that a plan is drawn with. TensorBoard shows 1,000 of a series, and about 60 still
# draw a cosine well.
_MOST_PER_SERIES = 1000
_FEWEST_PER_SERIES = 60
_MOST_IN_ALL = 6000


class Multiple(NamedTuple):
    """A series that is always `factor` times the series `source`."""

    source: str
    factor: float


class Plan:
    """The rates that lie ahead for one optimizer.

    Args:
        rows: The curve. Taking a row may be slow, because it steps a scheduler.
        settings: The run's settings, for the checks.
        is_checked: Whether the run's length is known well enough to check the curve against it.
        multiples: For each series to draw, the series in `rows` that it is a multiple of. By
            default, the series in `rows` are drawn as they are.

    Attributes:
        is_checked: As given.
        is_whole: Whether all the rows have been taken.
    """

    def __init__(
        self,
        rows: Iterable[PlanRow],
        settings: Settings,
        is_checked: bool,
        multiples: Mapping[str, Multiple] | None = None,
    ) -> None:
        self.is_checked = is_checked
        self.is_whole = False
        self._rows = iter(rows)
        self._settings = settings
        self._multiples = multiples
        self._history = History()
        self._last_step = -1
        self._time = time.time()

    @property
    def unchecked_points(self) -> int:
        """The number of points since the last call of `as_run`."""
        return len(self._history.pending)

    def take_row(self) -> None:
        """Work out the next row, or note that there is none."""
        row = next(self._rows, None)
        if row is None:
            self.is_whole = True
            return
        step, epoch, rates = row
        self._last_step = step
        for tag, rate in rates.items():
            self._history.pending.append(Point(step, tag, rate, self._time, epoch))

    def as_run(self) -> RunLog:
        """Return the curve so far for the checks, and keep only a thinned copy of a long one."""
        self._history.collect()
        run = self._history.run([self._settings], self._last_step, self.is_whole)
        self._history.thin()
        return replace(run, is_planned=True)

    def points_to_draw(self) -> list[Point]:
        """Return the curve so far, thinned to the points that a chart needs."""
        curves = self._history.collect()
        multiples = self._multiples or {tag: Multiple(tag, 1.0) for tag in curves}
        share = _MOST_IN_ALL // max(len(multiples), 1)
        limit = min(max(share, _FEWEST_PER_SERIES), _MOST_PER_SERIES)
        thinned = {
            tag: list(downsample(curve[np.isfinite(curve.values)], limit).points(tag))
            for tag, curve in curves.items()
        }
        return [
            Point(point.step, tag, point.value * factor, self._time, None)
            for tag, (source, factor) in multiples.items()
            for point in thinned.get(source, ())
        ]
