"""Finds a param group that was added later, and that the scheduler leaves alone.

Such a group keeps its first rate while a group that was there before it moves.
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.runs import RunLog, gap_of
from lrlog.checks.symptom import Symptom, the_rate

_MOVED = 0.01  # The other group must move by more than this share of its rate.
_TOLERANCES = 3  # In a log that omits small changes, it must also move by this many of those.

_GUESS = (
    "The scheduler may have been built before this group was added, and not know it. If so, build "
    "the scheduler again after add_param_group."
)


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom for each series that began late, and held while an earlier one moved."""
    if run.is_driven:
        return
    # This is negative if the log does not promise that a value held until the next point.
    tolerance = gap_of(run.settings[-1])
    first_step = min(curve.steps[0] for curve in run.curves.values())
    for tag, added in run.curves.items():
        joined = int(added.steps[0])
        rate = added.values[0]
        other_tag = _group_before(joined, run) if rate and joined > first_step else None
        if other_tag is None:
            continue
        other = run.curves[other_tag]
        held_until = _held_until(added, run, has_every_change=tolerance >= 0)
        before = other.held_at(joined)
        meanwhile = other.values[(other.steps > joined) & (other.steps <= held_until)]
        least_move = (_MOVED + _TOLERANCES * max(tolerance, 0)) * abs(before)
        moved = meanwhile[np.abs(meanwhile - before) > least_move]
        if len(moved):
            text = (
                f"{the_rate(tag)} has stayed at {rate:.6g} since its group was added at {run.unit} "
                f'{joined}, while "{other_tag}" went from {before:.6g} to {moved[0]:.6g}.'
            )
            yield Symptom(tag, joined, text, Cause(None, _GUESS))


def _group_before(step: int, run: RunLog) -> str | None:
    """Return the tag of a group that was there before this step, and was not frozen at 0."""
    return next((tag for tag, curve in run.curves.items() if curve.held_at(step - 1)), None)


def _held_until(curve: Curve, run: RunLog, has_every_change: bool) -> int:
    """Return the last step at which a series is known to have had its first value."""
    changes = curve.changes()
    first_change = changes[1] if len(changes) > 1 else len(curve)
    if not has_every_change:
        return int(curve.steps[first_change - 1])
    return int(curve.steps[first_change]) - 1 if first_change < len(curve) else run.last_step
