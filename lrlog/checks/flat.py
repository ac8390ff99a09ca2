"""Finds a schedule that counts updates but is stepped once per epoch, and so hardly moves.

Where the scheduler's pace is known, the evidence decides. Otherwise the curve must move only at the
ends of epochs, and its small fall must be the start of a decay with as many steps as the run has
updates. Only that tells the mistake from a slow decay, or from a run that stopped early.
"""

import math
from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.curves import Curve, Floats
from lrlog.analysis.runs import RunLog
from lrlog.checks.symptom import Symptom, the_rate

_FLAT = 0.01  # Of the peak. Nobody asks for a schedule that moves the rate less than this.
_ABOUT_THE_RUN = (0.8, 1.25)  # A length within these ratios of the run's was meant to be it.
_SAME_RATIO = 1e-12  # The ratios of an exponential's values differ only by float64's rounding.


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield a symptom for each series that hardly moves in a run or plan that is over."""
    has_ended = run.is_whole or (run.is_over and not run.total)
    if not has_ended:
        return
    evidence = run.evidence
    updates = run.last_step + 1
    for tag, curve in run.curves.items():
        values = curve.values
        movement = np.ptp(values)
        explained_by_rounding = 2 * curve.rounding.max()
        if not explained_by_rounding < movement < _FLAT * values.max():
            continue
        cause = causes.too_late(run)
        if evidence.pace or evidence.adapts:
            is_mistake = cause.name == "stepped-by-epoch"
        else:
            levels = values[curve.changes()]
            is_mistake = _moves_by_epoch(curve) and _begins_decay_of(levels, updates)
        if is_mistake:
            verb = "will hardly move" if run.is_planned else "hardly moves"
            text = (
                f"{the_rate(tag)} {verb}: from {values[0]:.6g} to {values[-1]:.6g} in {updates} "
                f"{run.unit}s."
            )
            yield Symptom(tag, run.last_step, text, cause)


def _moves_by_epoch(curve: Curve) -> bool:
    """Return whether the rate changes only from one epoch to the next.

    Each epoch's last update has a point. So if two points in a row are changes, one of the changes
    lies within an epoch.
    """
    changes = curve.changes()
    is_within_epoch = curve.epochs[changes[1:]] == curve.epochs[changes[1:] - 1]
    follows_change = np.diff(changes) == 1
    return not (is_within_epoch | follows_change).any()


def _begins_decay_of(levels: Floats, length: int) -> bool:
    """Return whether these values are the first of a line or cosine to 0 of about this length.

    After k of its n steps, a line has fallen by the share k / n, and a cosine by the square of
    sin(pi * k / (2 * n)). Each formula is solved for n.
    """
    if (np.diff(levels) > 0).any() or levels[-1] <= 0:
        return False
    is_exponential = len(levels) > 2 and np.ptp(levels[1:] / levels[:-1]) < _SAME_RATIO
    if is_exponential:
        return False
    steps = len(levels) - 1
    fallen = 1 - levels[-1] / levels[0]
    as_line = steps / fallen
    as_cosine = math.pi * steps / (2 * math.asin(math.sqrt(fallen)))
    shortest, longest = _ABOUT_THE_RUN
    return any(shortest < implied / length < longest for implied in (as_line, as_cosine))
