"""A cosine reaches its floor and climbs smoothly back, unlike the cycles that people mean.

```py
# Wrong
train(CosineAnnealingLR(optimizer, 20).step)
# [rebound] looking ahead, learning_rate follows a cosine down to 0 at update 20, and then
# back up. CosineAnnealingLR has 20 steps, as many as the run has epochs: 0.05 times the 400
# that it takes in this run. Make its length 400

# Right
train(CosineAnnealingLR(optimizer, 400).step)
```
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.curves import UNKNOWN, Curve
from lrlog.analysis.runs import RunLog
from lrlog.checks import Seen

RANK = 3


_FIT = 0.03  # of the descent's height; a straight line is 0.1 off
_MAX_VALLEYS = 50  # that are looked at; a cosine that rebounds does so each time


def find(run: RunLog) -> Iterator[Seen]:
    if run.is_driven and isinstance(run.latest_settings.schedule, dict):  # one of lrlog's own
        return
    for tag, curve in run.curves.items():
        if not (curve.values[1:] > curve.values[:-1]).any():
            continue
        changes = curve.changes()
        is_rising = np.diff(curve.values[changes]) > 0
        turns = np.flatnonzero(np.diff(is_rising, prepend=True, append=False))
        valleys = zip(turns[::2], turns[1::2], turns[2::2], strict=False)
        for top, floor, end in [it for it in valleys if it[2] - it[1] >= 3][:_MAX_VALLEYS]:
            falls = changes[top + 1 : floor + 1]
            descent = curve[np.append(falls[: -2 : len(falls) // 64 + 1], falls[-2:])]
            climb = curve[changes[floor + 1 : end + 1]]
            if _is_one_cosine(curve.values[changes[top]], descent, climb):
                step, lowest = descent.steps[-1], descent.values[-1]
                seen = f"{tag} follows a cosine down to {lowest:.6g} at update {step}"
                yield Seen(tag, step, f"{seen}, and then back up", causes.too_soon(run, step))
                break


def _is_one_cosine(top: float, descent: Curve, climb: Curve) -> bool:
    floor, since = descent.values[-1], climb.steps - descent.steps[-1]
    down, up = ((it.values - floor) / (top - floor) for it in (descent, climb))
    # The true floor may lie so many steps beside the one that was seen.
    slack = 0.6 * max(since[0], np.diff(descent.steps[-2:], prepend=0)[-1])
    speed = _speed(descent.steps, down, slack, least=6 if climb.gaps[0] == UNKNOWN else 2)
    if not speed or up[-1] < 0.01:
        return False

    def risen(steps: np.ndarray) -> np.ndarray:
        return np.asarray(np.sin(np.clip(steps * speed, 0, np.pi) / 2) ** 2)

    count = max(np.argmax(up >= 0.01) + 1, 3)
    since, up = since[:count], up[:count]
    lowest, highest = 0.85 * risen(since - slack) - risen(slack), 1.15 * risen(since + slack)
    return bool(((lowest - 1e-6 <= up) & (up <= highest + 1e-6)).all())


def _speed(steps: np.ndarray, heights: np.ndarray, slack: float, least: int) -> float | None:
    """A cosine's radians a step. They are measured away from its ends, where they are sharp."""
    middle = np.flatnonzero((heights > 0.04) & (heights < 0.96))
    if len(middle) < least:
        return None
    (first, last), angles = steps[middle[[0, -1]]], np.arccos(2 * heights[middle[[0, -1]]] - 1)
    speed = (angles[1] - angles[0]) / (last - first)
    if not speed:
        return None
    fitted = np.cos(np.maximum(angles[0] + (steps - first) * speed, 0) / 2) ** 2
    ends_there = abs(first + (np.pi - angles[0]) / speed - steps[-1]) <= slack + 0.1 / speed
    return float(speed) if ends_there and np.abs(fitted - heights).max() <= _FIT else None
