"""Finds a cosine that is stepped past its end, and so climbs back up.

Cycles that people mean also fall and rise. But a restart jumps up, a triangle has straight sides,
and a new warmup climbs in a line or at another speed. So for each valley, the method fits a cosine
to the descent, and then tests whether the climb begins as that same cosine would go on.

Heights are scaled so that the valley's top is 1 and its floor is 0. At the angle a, from 0 at the
top to pi at the floor, a cosine's height is the square of cos(a / 2).
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.curves import UNKNOWN, Curve, Floats, Ints
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, lies_ahead, the_rate

_MOST_VALLEYS = 50  # A cosine that rebounds does so in every valley, so the first ones suffice.
_POINTS_OF_DESCENT = 64  # More would cost time, and make the fit no surer.
_POINTS_OF_CLIMB = 3  # Fewer cannot show how a climb bends.

# A cosine is so flat near its ends that a height says little about the angle there.
_STEEP_HEIGHTS = (0.04, 0.96)
# The points that the steep part must have. A sparse log may fit a cosine by chance.
_STEEP_POINTS = 2
_STEEP_POINTS_IF_SPARSE = 6

_FIT = 0.03  # The largest error in height. A straight line is off by 0.1.
_END_ANGLE = 0.1  # The fitted cosine must reach its floor within this angle of the valley's.
_CLIMB_HEIGHT = 0.01  # The climb is compared up to this height, and must reach it.
_CLIMB_TOLERANCE = 0.15  # The fitted speed is not exact, and the height goes with its square.
_FLOAT32_ERROR = 1e-6
# The true floor lies within half an interval of the lowest point. This leaves a little room.
_FLOOR_UNCERTAINTY = 0.6


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield the first valley of each series that is the floor of one cosine."""
    is_lrlogs_schedule = run.is_driven and isinstance(run.latest_settings.schedule, dict)
    if is_lrlogs_schedule:  # Those stay at their floor, so any climb is meant.
        return
    for tag, curve in run.curves.items():
        for top, descent, climb in _valleys(curve):
            if not _is_one_cosine(top, descent, climb):
                continue
            step = int(descent.steps[-1])
            place = f"{descent.values[-1]:.6g} at {run.unit} {step}"
            if lies_ahead(run, step):
                text = f"{the_rate(tag)} will reach {place} and then rise again."
            else:
                text = f"{the_rate(tag)} reaches {place} and then rises again."
            yield Symptom(tag, step, text, causes.too_soon(run, step))
            break


def _valleys(curve: Curve) -> Iterator[tuple[float, Curve, Curve]]:
    """Yield the value at the top of each valley, its descent down to the floor, and its climb."""
    if not (curve.values[1:] > curve.values[:-1]).any():
        return
    changes = curve.changes()
    is_rising = np.diff(curve.values[changes]) > 0
    # These indices into `changes` are tops and floors in turn. They begin and end with a top.
    turns = np.flatnonzero(np.diff(is_rising, prepend=True, append=False))
    valleys = zip(turns[::2], turns[1::2], turns[2::2], strict=False)
    with_climb = [
        (top, floor, end) for top, floor, end in valleys if end - floor >= _POINTS_OF_CLIMB
    ]
    for top, floor, end in with_climb[:_MOST_VALLEYS]:
        falls = changes[top + 1 : floor + 1]
        stride = len(falls) // _POINTS_OF_DESCENT + 1
        # Thin the descent, but keep its last two points, which give the interval at the floor.
        descent = curve[np.append(falls[:-2:stride], falls[-2:])]
        yield float(curve.values[changes[top]]), descent, curve[changes[floor + 1 : end + 1]]


def _is_one_cosine(top: float, descent: Curve, climb: Curve) -> bool:
    """Return whether the descent is a cosine, and the climb begins as its mirror image."""
    floor = descent.values[-1]
    descent_heights = (descent.values - floor) / (top - floor)
    climb_heights = (climb.values - floor) / (top - floor)
    since_floor = climb.steps - descent.steps[-1]
    last_interval = np.diff(descent.steps[-2:], prepend=0)[-1]
    slack = _FLOOR_UNCERTAINTY * max(since_floor[0], last_interval)

    fewest_points = _STEEP_POINTS_IF_SPARSE if climb.gaps[0] == UNKNOWN else _STEEP_POINTS
    speed = _cosine_speed(descent.steps, descent_heights, slack, fewest_points)
    if not speed or climb_heights[-1] < _CLIMB_HEIGHT:
        return False

    # Compare only the start of the climb: up to its first point that reaches `_CLIMB_HEIGHT`.
    count = max(int(np.argmax(climb_heights >= _CLIMB_HEIGHT)) + 1, _POINTS_OF_CLIMB)
    steps = since_floor[:count]
    heights = climb_heights[:count]
    # The lowest point may itself lie above the true floor, by the height at `slack`.
    lowest = (1 - _CLIMB_TOLERANCE) * _height(steps - slack, speed) - _height(slack, speed)
    highest = (1 + _CLIMB_TOLERANCE) * _height(steps + slack, speed)
    is_within = (lowest - _FLOAT32_ERROR <= heights) & (heights <= highest + _FLOAT32_ERROR)
    return bool(is_within.all())


def _height(steps_after_floor: Floats | float, speed: float) -> Floats:
    """Return a cosine's height so many steps after its floor. `speed` is its angle per step."""
    angles = np.clip(steps_after_floor * speed, 0, np.pi)
    return np.asarray(np.sin(angles / 2) ** 2)


def _cosine_speed(steps: Ints, heights: Floats, slack: float, fewest_points: int) -> float | None:
    """Return the angle per step of a cosine that fits a descent, or None if none does.

    The first and the last point of the steep part give the cosine. It must then pass through all
    the points, and reach its floor within `slack` steps of the last one.
    """
    steep = np.flatnonzero((heights > _STEEP_HEIGHTS[0]) & (heights < _STEEP_HEIGHTS[1]))
    if len(steep) < fewest_points:
        return None
    ends = steep[[0, -1]]
    first_step, last_step = steps[ends]
    first_angle, last_angle = np.arccos(2 * heights[ends] - 1)
    speed = (last_angle - first_angle) / (last_step - first_step)
    if not speed:
        return None

    angles = np.maximum(first_angle + (steps - first_step) * speed, 0)
    fits = np.abs(np.cos(angles / 2) ** 2 - heights).max() <= _FIT
    floor_step = first_step + (np.pi - first_angle) / speed
    ends_at_floor = abs(floor_step - steps[-1]) <= slack + _END_ANGLE / speed
    return float(speed) if fits and ends_at_floor else None
