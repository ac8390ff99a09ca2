"""Chooses the numbers from which the search for a fit starts.

The search only goes downhill, so it must start with the corners in about the right places. This
module reads the end of the warmup from the points. Each body then guesses its own numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lrlog.analysis.curves import Floats, Ints
from lrlog.analysis.shapes import EXPONENTIAL_RISE, WARMUP, Numbers, Ramp, Shape

# The first rise is over once the rate has fallen by this share of the peak. No noise is as large.
_CLEAR_FALL = 0.2

# These numbers are read from the points, and a search leaves them as they are.
_NEVER_FITTED = frozenset({"period", "lag_from"})


@dataclass(frozen=True)
class Guess:
    """The numbers from which a search starts, and the names of those that it must not change."""

    numbers: Numbers
    fixed: frozenset[str] = frozenset()


def first_peak(values: Floats) -> int:
    """Return the index at which the opening rise ends, or 0 if the curve does not begin with one.

    That need not be the highest point. In a sparse log, a later cycle may look a little higher.
    """
    first_change = (values != values[0]).argmax()
    if values[first_change] <= values[0]:
        return 0
    has_fallen = values < np.maximum.accumulate(values) - _CLEAR_FALL * values.max()
    end = has_fallen.argmax() if has_fallen.any() else len(values)
    return int(values[:end].argmax())


def covers_start(steps: Ints | Floats) -> bool:
    """Tell whether the first point lies within one logging interval of the run's start."""
    interval = steps[1] - steps[0] if len(steps) > 1 else 1
    return bool(steps[0] <= interval)


def guesses(shape: Shape, steps: Floats, values: Floats) -> Iterator[Guess]:
    """Yield the starts for a search of `shape`, likeliest first, or none if it cannot fit."""
    top = first_peak(values)
    if shape is WARMUP:
        if top > 0:
            numbers = {"start": values[0], "delay": 0.0, "warmup": steps[-1], "peak": values[-1]}
            yield Guess(numbers, frozenset({"warmup"}))
        return

    for opening in _openings(shape, steps, values, top):
        beginning = opening.numbers["warmup"]
        body_start = 0
        if "start" in opening.numbers:
            body_start = top if top > 0 else int(np.searchsorted(steps, beginning))
        for numbers in shape.body.guesses(steps[body_start:], values[body_start:], beginning):
            yield Guess(opening.numbers | numbers, opening.fixed | _NEVER_FITTED)


def _openings(shape: Shape, steps: Floats, values: Floats, top: int) -> Iterator[Guess]:
    """Yield guesses of the numbers that precede the body.

    `top` is the index of the first peak, so it is above 0 if the curve begins with a rise.
    """
    if shape is EXPONENTIAL_RISE:
        if top > 0:
            yield Guess({"warmup": steps[0], "peak": values[0]}, frozenset({"warmup"}))
    elif shape.ramp is Ramp.TIMES_DECAY:
        yield from _warmups_times_decay(steps, values, top)
    elif top > 0:
        yield from _warmups(steps, values, top)
    elif not shape.needs_warmup:
        yield from _beginnings(shape, steps, values)


def _warmups(steps: Floats, values: Floats, top: int) -> Iterator[Guess]:
    """Guess a warmup that ends just before the first peak, and one that ends just after it."""
    if top > 1:
        slope = (values[top - 1] - values[0]) / (steps[top - 1] - steps[0])
    else:
        slope = values[0] / max(steps[0], 1)
    last_unchanged = np.flatnonzero(values[:top] == values[0])[-1]
    numbers = {
        "start": max(values[0] - slope * steps[0], 0),
        "delay": steps[last_unchanged] if last_unchanged else 0.0,
        "peak": values[top],
    }
    for neighbour in (top - 1, min(top + 1, len(steps) - 1)):
        yield Guess(numbers | {"warmup": (steps[top] + steps[neighbour]) / 2})


def _warmups_times_decay(steps: Floats, values: Floats, top: int) -> Iterator[Guess]:
    """Guess a warmup that is multiplied by the decay, and so need not end at the peak.

    It ends at the sharpest bend. YOLOv5 and early versions of Ultralytics repeat one value right
    after it, and log the rate of the epoch before from there on.
    """
    if not covers_start(steps) or len(steps) < 4:
        return
    # Each point is logged at the end of an epoch, so the warmup began an epoch before the first.
    epoch_length = steps[1] - steps[0]
    numbers = {"start": 0.0 if top > 0 else values[0], "delay": steps[0] - epoch_length}
    # The indices of the points that repeat the value before them, from the third point on.
    repeats = np.flatnonzero(values[2:] == values[1:-1]) + 2
    if len(repeats) == 1:
        repeat = repeats[0]
        lagging = numbers | {"lag_from": steps[repeat], "peak": values[repeat]}
        # The warmup ends within the epoch of the repeated value: at its start by default.
        for share_of_epoch in (0.01, 0.5):
            yield Guess(lagging | {"warmup": steps[repeat - 2] + share_of_epoch})

    slopes = np.diff(values) / np.diff(steps)
    bend = int(np.abs(np.diff(slopes)).argmax()) + 1
    for neighbour in (bend - 1, bend + 1):
        warmup = (steps[bend] + steps[neighbour]) / 2
        yield Guess(numbers | {"warmup": warmup, "peak": values[bend]})


def _beginnings(shape: Shape, steps: Floats, values: Floats) -> Iterator[Guess]:
    """Guess where the body began, in a curve that shows no warmup.

    A log may count from 0 or from 1, or repeat its first value. It may also begin in the middle
    of the run, and then a body whose form depends on its beginning must search for that.
    """
    depends_on_beginning = shape.body.depends_on_beginning
    if covers_start(steps):
        places = [0.0, steps[0]]
    elif depends_on_beginning:
        places = [0.0]
    else:
        places = [steps[0]]
    if len(steps) > 1 and values[1] == values[0]:
        places.append(steps[1])
    peak = values.max()
    for place in dict.fromkeys(places):
        yield Guess({"warmup": place, "peak": peak}, frozenset({"warmup"}))
    if depends_on_beginning:
        yield Guess({"warmup": _earlier_beginning(steps, values), "peak": peak})


def _earlier_beginning(steps: Floats, values: Floats) -> float:
    """Estimate where a cosine began that is already falling at the first point."""
    rises = np.flatnonzero(np.diff(values) > 0)
    if not len(rises):
        # Any earlier place will do as a start: half the log's length back, or the run's start.
        return float(steps[0] - min(steps[0] + 1, (steps[-1] - steps[0]) / 2))
    # A restart shows the cosine's full height, and where its cycle ends. The height of the first
    # point then says what share of the cycle was left.
    height = (values[0] - values.min()) / np.ptp(values)
    share_left = np.arcsin(np.sqrt(height)) / (np.pi / 2)
    restart = steps[rises[0] + 1]
    return float(restart - (restart - steps[0]) / share_left) if share_left else float(steps[0])
