"""What a chart shows, whatever draws it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lrlog.analysis.curves import LINE, UNKNOWN, Curve, downsample, sample_steps
from lrlog.common.messages import printable
from lrlog.schedules.base import Schedule

MAX_NAMED = 10  # lines in a key


class NamedCurve(NamedTuple):
    label: str
    curve: Curve


class Polyline(NamedTuple):
    """Corners to join by straight lines, with NaN between the pieces; and points to mark."""

    label: str
    x: Any
    y: Any
    dots: tuple[Any, Any]


@dataclass
class Chart:
    lines: list[NamedCurve]
    x_label: str = "step"
    log: bool = False
    marks: Sequence[float] = field(default_factory=list)  # where a phase begins

    def polylines(self, columns: int) -> list[Polyline]:
        """Equal curves become one, under the first one's label."""
        equals: dict[bytes, list[NamedCurve]] = {}
        for line in self.lines:
            key = np.array([line.curve.steps, line.curve.values], dtype=float).tobytes()
            equals.setdefault(key, []).append(line)
        polylines = [self._polyline(lines, columns) for lines in equals.values()]
        if not (polylines := [polyline for polyline in polylines if np.isfinite(polyline.y).any()]):
            raise ValueError(f"there is no {'positive' if self.log else 'finite'} value to draw")
        return polylines

    def _polyline(self, equals: list[NamedCurve], columns: int) -> Polyline:
        curve = downsample(equals[0].curve, 3 * columns)
        x, gaps = curve.steps.astype(float), curve.gaps[1:]
        is_shown = np.isfinite(curve.values) & ((curve.values > 0) | (not self.log))
        y = np.where(is_shown, curve.values, np.nan)
        # Before each point comes a corner where the last value held, or else a break.
        corners = np.select([gaps == UNKNOWN, gaps == LINE], [np.nan, y[1:]], y[:-1])
        heights = np.append(np.column_stack([y[:-1], corners]), y[-1])
        is_apart = np.append(gaps == UNKNOWN, len(x) == 1) | np.append(False, gaps == UNKNOWN)
        labels = [printable(other.label) for other in equals]
        label = (
            ", ".join(labels) if len(labels) <= 3 else f"{labels[0]} and {len(labels) - 1} equal"
        )
        dots = x[is_apart & is_shown], y[is_apart & is_shown]
        return Polyline(label, np.repeat(x, 2)[1:], heights, dots)


def named(polylines: list[Polyline]) -> list[Polyline]:
    """Those that get a place in the key: all, or some from the lowest to the highest."""
    if len(polylines) <= MAX_NAMED:
        return polylines
    ranked = sorted(polylines, key=lambda polyline: -np.nanmax(polyline.y))
    return [ranked[round(place)] for place in np.linspace(0, len(ranked) - 1, MAX_NAMED)]


def line_of(schedule: Schedule, steps: int, label: str, samples: int = 100_000) -> NamedCurve:
    """The first `steps` updates: all, or samples, with those where a phase or a cycle turns."""
    turns = (start + curve.span * i // 20 for start, curve in schedule.phases() for i in range(20))
    x = sample_steps(0, steps, turns, samples)
    return NamedCurve(label, Curve.of(x, [schedule(step) for step in x]))
