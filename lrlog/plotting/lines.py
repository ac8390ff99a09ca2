"""Converts curves to the lines of a chart, which show only what is known between the points."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lrlog.analysis.curves import LINE, UNKNOWN, Curve, downsample, sample_steps
from lrlog.charts.chart import Line
from lrlog.common.messages import printable
from lrlog.schedules.base import Schedule

# `downsample` keeps up to three points for each slice of a curve. This allows 2,000 slices, which
# is more than a picture has pixel columns.
MAX_POINTS = 6000

_MAX_JOINED_LABELS = 3

# The span of a `Sawtooth` is 4 cycles, and that of a `Triangular` is 5 half cycles. So each of
# their turns lies at a multiple of a twentieth of the span.
_TURNS_PER_SPAN = 20


class NamedCurve(NamedTuple):
    """A curve, and its label in the chart's key."""

    label: str
    curve: Curve


def sample_schedule(schedule: Schedule, steps: int, samples: int) -> Curve:
    """Evaluate a schedule at about `samples` of its first `steps` updates, or at all of them.

    The samples include the steps at which a phase starts or one of the first cycles turns.
    """
    turns = [
        start + phase.span * index // _TURNS_PER_SPAN
        for start, phase in schedule.phases()
        for index in range(_TURNS_PER_SPAN)
    ]
    chosen = sample_steps(0, steps, turns, samples)
    return Curve.of(chosen, [schedule(step) for step in chosen])


def lines_of(curves: Iterable[NamedCurve]) -> list[Line]:
    """Convert curves to lines. Equal curves become one line, whose label names them together."""
    curves_by_content: dict[bytes, list[NamedCurve]] = {}
    for named in curves:
        content = np.array([named.curve.steps, named.curve.values], dtype=float).tobytes()
        curves_by_content.setdefault(content, []).append(named)
    return [
        _line(_joint_label(equal_curves), downsample(equal_curves[0].curve, MAX_POINTS))
        for equal_curves in curves_by_content.values()
    ]


def _joint_label(curves: list[NamedCurve]) -> str:
    labels = [printable(named.label) for named in curves]
    if len(labels) <= _MAX_JOINED_LABELS:
        return ", ".join(labels)
    return f"{labels[0]} and {len(labels) - 1} equal"


def _line(label: str, curve: Curve) -> Line:
    """Join a curve's points by what its gaps say of the updates between them.

    Each point after the first gets an extra corner at the same step, just before it. If the earlier
    value held, that corner has the earlier value, which draws a stair. If the values lie on a line,
    it equals the point. If nothing is known, it is NaN, and the points on both sides get dots.
    """
    steps = curve.steps.astype(float)
    values = curve.values.astype(float)
    gaps = curve.gaps[1:]
    is_unknown = gaps == UNKNOWN

    extra_corners = np.select([is_unknown, gaps == LINE], [np.nan, values[1:]], default=values[:-1])
    x = np.repeat(steps, 2)[1:]
    y = np.empty_like(x)
    y[0::2] = values
    y[1::2] = extra_corners

    is_lone_point = len(curve) == 1
    has_dot = np.full(len(curve), is_lone_point)
    has_dot[:-1] |= is_unknown
    has_dot[1:] |= is_unknown
    return Line(label, x, y, steps[has_dot], values[has_dot])
