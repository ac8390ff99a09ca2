"""Tells apart the attempts at training in one series, from how its steps repeat or go back.

A step that goes back may be a resume, a new run, a summary that quotes an earlier step, or a line
that a crash cut off. A step that repeats may be a redrawn progress bar, or another optimizer.
"""

import numpy as np

from lrlog.analysis.curves import Bools, Floats, Ints

# A cut takes the exponent off 2.0133e-05, which raises the rate far more than this.
_MIN_RISE_OF_CUT_RATE = 10


def is_reversed(steps: Floats) -> bool:
    """Return whether the rows were sorted with the newest first."""
    return len(steps) > 2 and bool((np.diff(steps) < 0).all())


def turn_numbers(steps: Floats) -> Ints:
    """Return, for each row, how many rows directly before it have the same step."""
    return rows_since(np.diff(steps, prepend=np.nan) != 0)


def rows_since(is_start: Bools) -> Ints:
    """Number the rows, beginning again from 0 at each one where `is_start` is true."""
    indices = np.arange(len(is_start))
    return indices - np.maximum.accumulate(np.where(is_start, indices, 0))


def takes_turns(steps: Floats, values: Floats) -> bool:
    """Return whether the rows of each step come from several curves in turn.

    In one curve, a step's first value carries on from the last value of the step before. When
    curves take turns, it returns to the first value of that step.
    """
    is_new_step = np.diff(steps) != 0
    firsts = values[np.append(True, is_new_step)]
    lasts = values[np.append(is_new_step, True)]
    returns = abs(firsts[1:] - firsts[:-1]) < abs(firsts[1:] - lasts[:-1])
    return bool(np.count_nonzero(returns) > len(returns) / 2)


def last_row_looks_cut(steps: Floats, values: Floats) -> bool:
    """Return whether the last row lost some characters, as when 1500 is cut to 15."""
    if len(steps) < 2:
        return False
    goes_back = steps[-1] < steps[-2] and not is_reversed(steps)
    is_far_too_high = 0 < _MIN_RISE_OF_CUT_RATE * values[:-1].max() < values[-1]
    return bool(goes_back or is_far_too_high)


def find_strays(steps: Floats, totals: Floats) -> Bools:
    """Mark the rows that go back to a step from which the log does not continue.

    After a resume, the next row follows at the usual distance. After a row that only quotes an
    earlier step, the log ends, goes back further, or carries on from where it was before.
    """
    is_new_step = np.diff(steps, prepend=np.nan) != 0
    distinct = steps[is_new_step]
    moves = np.diff(distinct)
    if not (moves < 0).any():
        return np.zeros(len(steps), bool)

    rises = moves[moves > 0]
    usual_distance = np.median(rises) if len(rises) else 0
    # With -inf beyond both ends, the first row never goes back, and the end of the log counts as
    # going back further.
    previous = np.append(-np.inf, distinct[:-1])
    following = np.append(distinct[1:], -np.inf)
    skips_ahead = (following > previous) & (following - distinct >= 2 * usual_distance)
    goes_back = distinct < previous
    goes_back_further = following < distinct
    begins_run = _total_changes(totals)[is_new_step]
    is_stray = goes_back & (goes_back_further | skips_ahead) & ~begins_run
    index_in_distinct = np.cumsum(is_new_step) - 1
    is_stray_by_row: Bools = is_stray[index_in_distinct]
    return is_stray_by_row


def run_starts(steps: Floats, totals: Floats) -> list[int]:
    """Return the index of the first row of each run.

    A run begins where the stated total changes, or where the step goes back to the first step of
    the run before. Going back less far is a resume, which `RunLog.of` resolves.
    """
    total_changes = _total_changes(totals)
    goes_back = np.diff(steps, prepend=-np.inf) < 0
    starts = [0]
    for index in np.flatnonzero(goes_back | total_changes).tolist():
        if total_changes[index] or steps[index] <= steps[starts[-1]]:
            starts.append(index)
    return starts


def _total_changes(totals: Floats) -> Bools:
    """Mark the rows that state another total than the last row that stated one."""
    stating = np.flatnonzero(~np.isnan(totals))
    changes = np.zeros(len(totals), bool)
    changes[stating[1:]] = np.diff(totals[stating]) != 0
    return changes
