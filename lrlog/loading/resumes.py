"""Joins runs that continue each other, since a trainer may give each resume a file or a folder."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lrlog.analysis.curves import Curve
from lrlog.analysis.runs import RunLog
from lrlog.common.messages import log

# A resume may begin this many logging intervals after the last point: a crash can cost one point.
_MAX_INTERVALS_MISSED = 2

# A schedule changes less than this from one point to the next, and the trials of a sweep differ
# by more.
_RATE_TOLERANCE = 0.1


def join_resumes(runs: Sequence[RunLog]) -> list[RunLog]:
    """Join each of the runs in one folder to the run that it continues, and keep their order.

    A run that could continue several others is left alone, unless its rate shows which one.
    """
    joined: dict[int, RunLog] = {}  # By the index in `runs` of each run's first part.
    for index, run in sorted(enumerate(runs), key=lambda numbered: _start_time(numbered[1])):
        candidates = [key for key, earlier in joined.items() if _may_continue(earlier, run)]
        if len(candidates) > 1:
            candidates = [key for key in candidates if _rates_meet(joined[key], run)]
        if len(candidates) == 1:
            joined[candidates[0]] = _join(joined[candidates[0]], run)
        else:
            joined[index] = run
    return [joined[index] for index in sorted(joined)]


def _first_curve(run: RunLog) -> Curve:
    return next(iter(run.curves.values()))


def _start_time(run: RunLog) -> float:
    return float(_first_curve(run).times[0]) if run.curves else 0.0


def _may_continue(earlier: RunLog, later: RunLog) -> bool:
    """Return whether `later` begins after `earlier` stopped, at a step that `earlier` reached."""
    if not earlier.curves or earlier.curves.keys() != later.curves.keys():
        return False
    tag = next(iter(earlier.curves))
    old = earlier.curves[tag]
    new = later.curves[tag]
    start = new.steps[0]
    interval = new.steps[1] - start if len(new) > 1 else 1
    latest_start = old.steps[-1] + _MAX_INTERVALS_MISSED * interval
    begins_midway = old.steps[0] + interval <= start <= latest_start
    # Text logs have no times, and so give no evidence of their order.
    begins_afterwards = 0 < old.times[-1] <= new.times[0]
    return bool(begins_midway and begins_afterwards)


def _rates_meet(earlier: RunLog, later: RunLog) -> bool:
    """Return whether `later` begins at the rate that `earlier` had at that step."""
    tag = next(iter(earlier.curves))
    old = earlier.curves[tag]
    new = later.curves[tag]
    expected = np.interp(new.steps[0], old.steps, old.values)
    return bool(abs(new.values[0] - expected) <= _RATE_TOLERANCE * abs(expected))


def _join(earlier: RunLog, later: RunLog) -> RunLog:
    log.warning("%s is read as the resume of %s.", later.address, earlier.address)
    curves = {tag: curve.followed_by(later.curves[tag]) for tag, curve in earlier.curves.items()}
    run = RunLog.of(curves, [*earlier.settings, *later.settings], earlier.plan)
    return replace(run, address=later.address)
