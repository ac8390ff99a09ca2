"""Says what a curve does: the name of its shape, a sentence, and a schedule that reproduces it.

A curve is tried as a constant, as stairs and as each smooth shape, in that order. If nothing fits,
its course is described without a name. Every statement is about steps that the log covers, or is
marked as a projection.
"""

import contextlib
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from lrlog import schedules
from lrlog.analysis.course import describe_around_hole, describe_course, find_hole
from lrlog.analysis.curves import HELD, Curve, Floats, Ints, surviving
from lrlog.analysis.describing import describe_even_stairs, describe_fit, describe_stairs
from lrlog.analysis.fitting import Fit, fit, spread_indices
from lrlog.analysis.runs import RunLog
from lrlog.analysis.shapes import Ramp
from lrlog.analysis.stairs import (
    Stairs,
    Timeline,
    are_same,
    even_timeline,
    find_stairs,
    level_starts,
)
from lrlog.analysis.wording import Landmark, counted
from lrlog.schedules.base import Schedule

# A linear rise and fall is a one-cycle schedule if the rise takes this share of the run, and does
# not start from nearly 0. torch's `OneCycleLR` rises for 30% from a 25th of the peak, and people
# choose down to a 100th. An ordinary warmup takes 10% or less, and starts at 0.
_MIN_ONE_CYCLE_RISE = 0.15
_MIN_ONE_CYCLE_START = 1 / 200

# Rounding a fit's places to whole steps may add this error, as a share of the peak. It is a tenth
# of what a fit may have.
_MAX_ERROR_OF_WHOLE_STEPS = 1e-3

# A curve that lrlog has no schedule for is traced with straight lines through this many points.
# A schedule is then measured against the fit at ten times as many.
_TRACED_POINTS = 200
_MEASURED_POINTS = 2000


@dataclass(frozen=True)
class Explanation:
    """What a series does, and which schedule that is. `str` gives it in words.

    Attributes:
        shape: One of constant, linear, cosine, polynomial, exponential, inverse-sqrt,
            inverse-time, step, one-cycle, restarts and warmup-stable-decay, each with or without a
            warmup. It is warmup if the log shows nothing else, and None if no shape fits.
        schedule: A schedule that gives these points at these steps, or None if no shape fits. It
            need not match the run at steps that the log does not cover.
        error: The schedule's largest distance from a point, as a share of the peak.
        tag: The name of the series.
        summary: What the rate does, without the subject and the last full stop.
        evidence: A sentence that says how well the shape fits.
        span: The steps that the log covers, such as "updates 0 to 59".
    """

    shape: str | None
    schedule: Schedule | None
    error: float | None
    tag: str = ""
    summary: str = ""
    evidence: str = ""
    span: str = ""

    @property
    def sentence(self) -> str:
        """The tag, the steps that the log covers, and what the rate does in them."""
        subject = ", ".join(part for part in (self.tag, self.span) if part)
        return f"{subject}: {self.summary}."

    def __str__(self) -> str:
        return f"{self.sentence}\n{self.evidence}"


def explain_run(run: RunLog) -> dict[str, Explanation]:
    """Explain each rate of a run, by its tag. Series that are equal are fitted only once."""
    by_points: dict[bytes, Explanation] = {}
    by_tag = {}
    for tag in run.rate_tags:
        curve = run.curves[tag]
        columns = (curve.steps, curve.values, curve.gaps, curve.rounding)
        points = b"".join(column.tobytes() for column in columns)
        if points not in by_points:
            by_points[points] = explain_curve(curve, run.unit)
        by_tag[tag] = replace(by_points[points], tag=tag)
    return by_tag


def explain_curve(curve: Curve, unit: str, tag: str = "") -> Explanation:
    """Explain one series, whose steps count `unit`, such as "update" or "epoch"."""
    first, last = curve.steps[[0, -1]]
    span = f"{unit}s {first:,} to {last:,}" if first < last else f"{unit} {first:,}"
    points = counted(len(curve), "point")
    curve = _with_ends_of_holds(curve)

    hole = find_hole(curve)
    found = None if hole else _recognise(curve, unit)
    if found is None:
        summary = describe_around_hole(curve, hole, unit) if hole else describe_course(curve, unit)
        evidence = f"lrlog cannot tell the schedule from the log's {points}."
        return Explanation(None, None, None, tag, summary, evidence, span)
    evidence = f"The fit is within {_percent(found.error or 0)} of the peak at all {points}."
    return replace(found, tag=tag, evidence=evidence, span=span)


def _with_ends_of_holds(curve: Curve) -> Curve:
    """Add a point just before each change, where the log says that the value held until then."""
    held = np.flatnonzero((curve.gaps[1:] == HELD) & (np.diff(curve.steps) > 1))
    if not len(held):
        return curve
    ends = replace(curve[held], steps=curve.steps[held + 1] - 1, gaps=np.full(len(held), HELD))
    both = curve.followed_by(ends)
    return surviving(both[np.argsort(both.steps)])


def _recognise(curve: Curve, unit: str) -> Explanation | None:
    """Return the shape, schedule, error and summary of a curve, or None if no shape fits."""
    values = curve.values
    is_a_rate = np.isfinite(values).all() and values.min() >= 0
    if len(curve) < 2 or not is_a_rate:
        return None
    if len(level_starts(curve)) == 1:
        if Landmark.of(curve, 0).hidden_below:
            return None  # the log has too few decimals to show the rate at all
        constant = schedules.Constant(float(values[0]))
        return Explanation("constant", constant, 0.0, summary=describe_course(curve, unit))
    if stairs := find_stairs(curve):
        return _as_even_stairs(curve, stairs, unit) or _as_steps(curve, stairs, unit)
    return _as_smooth(curve, unit)


def _as_smooth(curve: Curve, unit: str) -> Explanation | None:
    found = fit(curve.steps, curve.values, curve.rounding)
    if not found:
        return None
    schedule, added_error = _schedule_of(found, curve)
    summary = describe_fit(Timeline(curve, curve.steps), found, unit)
    return Explanation(_name_of(found, curve), schedule, found.error + added_error, summary=summary)


def _as_even_stairs(curve: Curve, stairs: Stairs, unit: str) -> Explanation | None:
    """Explain stairs as a smooth shape that is stepped at even intervals, such as once an epoch."""
    timeline = even_timeline(curve, stairs)
    if not timeline:
        return None
    found = fit(timeline.positions, timeline.curve.values, timeline.curve.rounding)
    if not found:
        return None
    schedule, error = _schedule_of_stairs(curve, stairs, curve.steps[stairs.starts[1:]].tolist())
    summary = describe_even_stairs(curve, stairs, timeline, found, unit)
    name = _name_of(found, timeline.curve)
    return Explanation(name, schedule, max(error, found.error), summary=summary)


def _as_steps(curve: Curve, stairs: Stairs, unit: str) -> Explanation | None:
    """Explain stairs as a step schedule, if at least two points are left to confirm that."""
    changes = stairs.starts[1:]
    opening_numbers = len(stairs.warmup.free) if stairs.warmup else 1
    spare_points = len(curve) - opening_numbers - len(changes)
    if spare_points < 2:
        return None
    # A sparse log does not show where between two points a drop is. The schedule needs a step, so
    # it takes the roundest. The sentence does not guess.
    places = [_roundest(curve.steps[index - 1] + 1, curve.steps[index]) for index in changes]
    schedule, error = _schedule_of_stairs(curve, stairs, places)
    return Explanation("step", schedule, error, summary=describe_stairs(curve, stairs, unit))


def _name_of(found: Fit, curve: Curve) -> str:
    """Return the public name of a fit, which for two shapes depends on the numbers."""
    shape = found.shape
    numbers = found.numbers
    if shape.name == "constant" and not are_same(curve.values[-1], curve.values[-2]):
        return "warmup"
    if shape.name == "linear" and shape.ramp is Ramp.LINE:
        starts_high = numbers.get("start", 0) > _MIN_ONE_CYCLE_START * numbers["peak"]
        rises_long = numbers["warmup"] > _MIN_ONE_CYCLE_RISE * numbers["total"]
        if starts_high and rises_long:
            return "one-cycle"
    return shape.name


def _schedule_of(found: Fit, curve: Curve) -> tuple[Schedule, float]:
    """Build the schedule of a fit, and return it with its distance from the fitted formula.

    It is one of lrlog's schedules if possible. But lrlog has none with a quadratic warmup, or with
    a corner halfway between two epochs. Those are traced with straight lines.
    """
    steps = curve.steps[spread_indices(curve.values, _MEASURED_POINTS)]
    rates = found.rates(steps)

    def distance(schedule: Schedule) -> float:
        return float(np.abs(schedule(steps) - rates).max() / curve.values.max())

    with contextlib.suppress(ValueError):
        schedule = found.shape.schedule(found.numbers)
        if distance(schedule) <= max(found.error, _MAX_ERROR_OF_WHOLE_STEPS):
            return schedule, distance(schedule)
    knots = curve.steps[spread_indices(curve.values, _TRACED_POINTS)]
    schedule = _traced(knots, found.rates(knots))
    return schedule, distance(schedule)


def _traced(steps: Ints, rates: Floats) -> Schedule:
    """Build a schedule of straight lines through some points."""
    points = zip(steps.tolist(), rates.clip(0).tolist(), strict=True)
    lines = [
        schedules.Linear(rate, next_step - step, next_rate)
        for (step, rate), (next_step, next_rate) in itertools.pairwise(points)
    ]
    rate_before_first_point = lines[0](0)
    return schedules.Chain([rate_before_first_point, *lines], steps[:-1].tolist())


def _schedule_of_stairs(curve: Curve, stairs: Stairs, places: list[int]) -> tuple[Schedule, float]:
    """Build the schedule of stairs that change at `places`, and return it with its error."""
    # Seven digits turn a float32 back into the number that was configured.
    levels = [float(f"{value:.7g}") for value in curve.values[stairs.starts]]
    if not stairs.warmup:
        # A boundary of `Piecewise` is the last step that has the old value.
        return schedules.Piecewise([place - 1 for place in places], levels), 0.0
    opening = curve[: stairs.starts[1]]
    warmup, added_error = _schedule_of(stairs.warmup, opening)
    return schedules.Chain([warmup, *levels[1:]], places), stairs.warmup.error + added_error


def _roundest(low: int, high: int) -> int:
    """Return the number from `low` to `high` that ends in the most zeros."""
    roundest = int(high)
    unit = 10
    # Round `high` down to tens, hundreds and so on, for as long as that stays in the range.
    while unit <= high and high // unit * unit >= low:
        roundest = int(high // unit * unit)
        unit *= 10
    return roundest


def _percent(share: float) -> str:
    """Write a share as a percentage, rounded up to a hundredth, so that "within" stays true."""
    return f"{max(math.ceil(share * 10_000), 1) / 100:g}%"
