"""Every group of an optimizer is at 0 for more than ten updates in a row.

```py
# Wrong
train(PolynomialLR(optimizer, 100).step)
# [zero] looking ahead, the rate is 0 in every group from update 100 to at least 399.
# PolynomialLR has 100 steps: 0.25 times the 400 that it takes in this run. Make its length
# 400

# Right
train(PolynomialLR(optimizer, 400).step)
```
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.runs import RunLog, gap_of
from lrlog.checks import Seen

RANK = 1

_MAX_ZEROS = 10
_FLOAT32_ZEROS = 2e-4  # of a cosine's length, at its end


def find(run: RunLog) -> Iterator[Seen]:
    curves = list(run.curves.values())
    if any(map(_may_be_rounded_to_zero, curves)):
        return
    steps = np.unique(np.concatenate([_at_or_after_a_zero(curve) for curve in curves]))
    steps = steps[steps >= run.thinned_until]  # the others were looked at in full
    is_zero = np.all([curve.held_at(steps) == 0 for curve in curves], axis=0)
    turns = np.flatnonzero(np.diff(is_zero, prepend=False, append=False))
    starts, ends = turns[::2], turns[1::2]
    following = np.append(steps, run.last_step + 1)[ends]
    for index in np.flatnonzero(following - steps[starts] > _MAX_ZEROS):
        zeros, end = steps[starts[index] : ends[index]], following[index]
        holds = all(_holds_until(end, curve, run) for curve in curves)
        first, last = zeros[0], end - 1 if holds else zeros[-1]
        is_long = last - first >= max(_allowed(curve, first, run) for curve in curves)
        if is_long and (not run.is_sparse or run.is_planned or _is_no_cycle(zeros, end, run)):
            is_at_start = first == min(curve.steps[0] for curve in curves)
            if is_at_start and run.latest_settings.optimizers:  # one of several may be frozen
                continue
            seen = f"the rate is 0 in every group from update {first} to at least {last}"
            yield Seen(run.tags[0], first, seen, _cause(run, first, is_at_start))
            return


def _cause(run: RunLog, first: int, is_at_start: bool) -> Cause:
    known = run.evidence
    if not is_at_start or (known.end and first >= known.end):
        return causes.too_soon(run, first)
    if known.by_epoch and known.base_rate:
        return causes.held_for_an_epoch(known)
    return Cause(
        None,
        "It is 0 from the first update on: the optimizer's own rate may be 0, or a warmup may not "
        "be stepped after each update",
    )


def _allowed(curve: Curve, first: int, run: RunLog) -> float:
    """Updates at 0. A decay in stairs may end with one at 0, and one in float32 a little early."""
    before = curve[: np.searchsorted(curve.steps, first) + 1]
    stairs = before[before.changes()[-5:]] if len(before) else before
    if len(stairs) < 4 or (np.diff(stairs.values) >= 0).any():
        return _MAX_ZEROS
    is_single = float(np.float32(stairs.values[-2])) == stairs.values[-2]
    stair = 1 / (run.evidence.pace or 1) if run.is_planned else int(np.diff(stairs.steps).max())
    return max(_MAX_ZEROS, stair, _FLOAT32_ZEROS * first if is_single else 0)


def _may_be_rounded_to_zero(curve: Curve) -> bool:
    return bool((curve.rounding[curve.values == 0] > 1e-6 * curve.values.max()).any())


def _at_or_after_a_zero(curve: Curve) -> np.ndarray:
    is_zero = curve.values == 0
    return np.asarray(curve.steps[is_zero | np.append(False, is_zero[:-1])])


def _holds_until(step: int, curve: Curve, run: RunLog) -> bool:
    after = np.searchsorted(curve.steps, step)
    return bool((curve.gaps[after] if after < len(curve) else gap_of(run.settings[-1])) >= 0)


def _is_no_cycle(zeros: np.ndarray, end: int, run: RunLog) -> bool:
    """In a sparse log, a cycle that touches 0 at each point looks the same."""
    span, is_last = zeros[-1] - zeros[0], end > run.last_step
    is_on_the_grid = not is_last and span == (len(zeros) - 1) * (end - zeros[-1])
    before = [it[: np.searchsorted(it.steps, zeros[0]) + 1] for it in run.curves.values()]
    moves = (np.diff(it.values[it.changes()[-3:]]) for it in before if len(it))
    has_descended = any(len(move) == 2 and (move < 0).all() for move in moves)
    is_all_zero = run.is_over and not any(curve.values.any() for curve in run.curves.values())
    return len(zeros) > span or is_on_the_grid or has_descended or (is_all_zero and len(zeros) > 3)
