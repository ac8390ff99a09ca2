"""Recognises a rate that holds each value for a while, which no smooth formula fits.

Such a curve is a step schedule, or a smooth schedule that is stepped once an epoch. A smooth curve
that was printed with few digits has stairs too, and must not be taken for either.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from lrlog.analysis.curves import HELD, Bools, Curve, Floats, Ints
from lrlog.analysis.fitting import Fit, fit
from lrlog.analysis.guessing import first_peak
from lrlog.analysis.shapes import CONSTANTS

# Values closer than this, relatively, are one value. Tools that log the mean rate of an epoch add
# errors of about 1e-13 to it.
_SAME_VALUE = 1e-9

# A schedule of more levels takes too long to build and to draw.
_MAX_LEVELS = 5000

# This share of the levels must have more than one point. The others allow for a few cuts in
# quick succession.
_MIN_SHARE_HELD = 0.6

# This share of the changes must be too large for rounding. Late cuts may be as small as the last
# digit, but the stairs that rounding makes are all that small.
_MIN_SHARE_CLEAR = 0.5

# Up to this many levels are a step schedule even if they are evenly spaced, and so are any number
# of cuts by a quarter or more. `StepLR` mostly multiplies by 0.1 to 0.7, and `ExponentialLR` by
# 0.8 or more.
_FEW_LEVELS = 5
_DEEP_CUT = 0.75

# In a schedule that is stepped evenly, at least this share of the levels last exactly one period.
_MIN_SHARE_OF_ONE_PERIOD = 0.75


@dataclass(frozen=True)
class Stairs:
    """The levels of a curve.

    Attributes:
        starts: The index of the first point of each level.
        warmup: The fit of a smooth warmup that leads to the first level, if there is one.
    """

    starts: Ints
    warmup: Fit | None


@dataclass(frozen=True)
class Timeline:
    """A curve whose points are numbered by how often its schedule has been stepped.

    For a schedule that is stepped at every update, those numbers are the log's own steps.

    Attributes:
        curve: One point for each step of the schedule that the log shows.
        positions: The schedule's own step at each point. A fit counts in these.
        period: The steps of the log for each step of the schedule.
        offset: The log's step at the schedule's step 0.
        has_exact_steps: Whether the period and the offset are known exactly.
    """

    curve: Curve
    positions: Ints
    period: float = 1.0
    offset: float = 0.0
    has_exact_steps: bool = True

    def step_at(self, position: float) -> int:
        """Convert a step of the schedule to a step of the log."""
        return round(position * self.period + self.offset)


def are_same(first: Floats | float, second: Floats | float) -> Bools:
    """Tell whether values are equal but for the last bits."""
    return np.isclose(first, second, rtol=_SAME_VALUE, atol=0)


def level_starts(curve: Curve) -> Ints:
    """Return the index of the first point of each level, which is a run of the same value."""
    return np.flatnonzero(np.append(True, ~are_same(curve.values[1:], curve.values[:-1])))


def are_clear_changes(curve: Curve, indices: Ints) -> Bools:
    """Tell whether each point differs from the point before it by more than rounding explains."""
    change = np.abs(curve.values[indices] - curve.values[indices - 1])
    rounding = curve.rounding[indices] + curve.rounding[indices - 1]
    # A change of one in the last digit equals the sum, give or take floating-point error.
    are_clear: Bools = change > 1.01 * rounding
    return are_clear


def are_holds(curve: Curve, firsts: Ints, lasts: Ints) -> Bools:
    """Tell whether runs of equal points, from each of `firsts` to each of `lasts`, show a hold.

    Two points are not enough, since they may lie on either side of a peak or a trough, unless the
    log says that the value held between them.
    """
    counts = lasts - firsts + 1
    holds: Bools = (counts > 2) | ((counts == 2) & (curve.gaps[lasts] == HELD))
    return holds


def find_stairs(curve: Curve) -> Stairs | None:
    """Return the levels of a curve that consists of levels, with or without a warmup.

    The levels begin with the first value that holds, so a warmup in stairs belongs to them.
    Failing that they begin at the peak, since a smooth warmup may repeat a value too.
    """
    starts = level_starts(curve)
    is_held = np.diff(starts, append=len(curve)) > 1
    first_held_level = int(is_held.argmax())
    peak_level = int(np.searchsorted(starts, first_peak(curve.values), side="right")) - 1
    candidates = [first_held_level, peak_level] if first_held_level < peak_level else [peak_level]
    for first_level in candidates:
        levels = starts[first_level:]
        if not 1 < len(levels) <= _MAX_LEVELS:
            continue
        # The last level is left out, because the end of the log cuts it short.
        share_held = is_held[first_level:-1].mean()
        share_clear = are_clear_changes(curve, levels[1:]).mean()
        if share_held < _MIN_SHARE_HELD or share_clear < _MIN_SHARE_CLEAR:
            continue
        if first_level == 0:
            return Stairs(levels, None)
        opening = curve[: levels[1]]
        if warmup := fit(opening.steps, opening.values, opening.rounding, CONSTANTS):
            return Stairs(levels, warmup)
    return None


def even_timeline(curve: Curve, stairs: Stairs) -> Timeline | None:
    """Number the levels of a schedule that is stepped at even intervals, such as once an epoch.

    The typical length of a level is taken as one period, which says how many periods each level
    lasts. The period itself then follows from the first and the last change. Return None if a
    change is off that grid, or if the levels look like a step schedule.

    For example, a log of updates 100 to 399 that changes at 150, 200, 250 and 300 has a period of
    50. Its levels begin at positions 2 to 6. The last lasts two periods, so it also gives point 7.
    """
    levels = curve[stairs.starts]
    if _look_like_step_schedule(levels.values):
        return None

    change_steps = levels.steps[1:]
    lengths = np.diff(change_steps)
    periods = np.round(lengths / np.median(lengths)).astype(int)
    if periods.min() < 1 or (periods == 1).mean() < _MIN_SHARE_OF_ONE_PERIOD:
        return None
    period = float(lengths.sum() / periods.sum())
    periods_since_first_change = np.append(0, np.cumsum(periods))

    # A sparse log shows a change up to this many steps late.
    lateness = int((change_steps - curve.steps[stairs.starts[1:] - 1]).max()) - 1
    drift = np.abs(change_steps - change_steps[0] - periods_since_first_change * period).max()
    if drift > lateness + 1:
        return None

    # The first and the last level may last several periods, as in a cooldown.
    first_level_length = change_steps[0] - levels.steps[0] - lateness
    periods_in_first_level = max(math.ceil(first_level_length / period), 1)
    further_periods_in_last_level = int((curve.steps[-1] - change_steps[-1]) // period)
    if periods_in_first_level + further_periods_in_last_level > _MAX_LEVELS:
        return None

    # Positions count the periods since the log's step 0, and are never negative.
    first_change_position = max(round(change_steps[0] / period), periods_in_first_level)
    first_position = first_change_position - periods_in_first_level
    level_positions = np.append(first_position, first_change_position + periods_since_first_change)
    last_position = level_positions[-1] + further_periods_in_last_level
    positions = np.arange(first_position, last_position + 1)

    # Each position gets a point with the value of its level.
    level_indices = np.searchsorted(level_positions, positions, side="right") - 1
    periods_into_level = positions - level_positions[level_indices]
    steps = levels.steps[level_indices] + np.round(periods_into_level * period).astype(int)
    return Timeline(
        curve=replace(levels[level_indices], steps=steps),
        positions=positions,
        period=period,
        offset=change_steps[0] - first_change_position * period,
        has_exact_steps=lateness == 0 and drift == 0,
    )


def _look_like_step_schedule(rates: Floats) -> bool:
    """Tell whether the rates of some levels are few, or fall from their peak in deep cuts only."""
    if len(rates) <= _FEW_LEVELS:
        return True
    from_peak = rates[rates.argmax() :]
    return len(from_peak) > 1 and bool((from_peak[1:] < _DEEP_CUT * from_peak[:-1]).all())
