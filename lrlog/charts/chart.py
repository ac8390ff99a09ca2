"""What a chart shows, whatever draws it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lrlog.schedules.base import Schedule

_MAX_SAMPLES = 100_000  # of a schedule


@dataclass
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]


@dataclass
class Chart:
    lines: list[Line]
    x_label: str = "step"
    log: bool = False
    marks: Sequence[float] = field(default_factory=list)  # where a phase begins

    def outlines(self, columns: int) -> list[tuple[str, Any, Any]]:
        """Each line's label, and the corners to join by straight lines.

        A value holds until the next point, so a drop is drawn as a drop. A long line keeps the
        ends and extremes of each of `columns` stretches, so no spike is lost.
        """
        outlines = []
        for line in self.lines:
            x, y = np.array(line.x, dtype=float), np.array(line.y, dtype=float)
            drawable = np.isfinite(y) & ((y > 0) | (not self.log))
            x, y = _thin(x[drawable], y[drawable], columns)
            label = "".join(c if c.isprintable() else "?" for c in line.label)
            if len(x):
                outlines.append((label, np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]))
        if not outlines:
            raise ValueError(f"there is no {'positive' if self.log else 'finite'} value to draw")
        return outlines


def line_of(schedule: Schedule, steps: int, label: str) -> Line:
    """The first `steps` updates: all, or evenly spaced ones and both sides of each boundary."""
    edges = {start + side for start, _ in schedule._phases() for side in (-1, 0)} | {steps - 1}
    samples = {*range(0, steps, steps // _MAX_SAMPLES + 1)} | {s for s in edges if 0 <= s < steps}
    x = sorted(samples)
    return Line(label, x, [schedule(step) for step in x])


def _thin(x: Any, y: Any, columns: int) -> tuple[Any, Any]:
    if len(x) <= 4 * columns:
        return x, y
    cuts = np.unique([*np.searchsorted(x, np.linspace(x[0], x[-1], columns)), len(x)])
    kept = {
        index
        for start, stop in itertools.pairwise(cuts)
        for index in (
            start,
            start + y[start:stop].argmin(),
            start + y[start:stop].argmax(),
            stop - 1,
        )
    }
    return x[sorted(kept)], y[sorted(kept)]
