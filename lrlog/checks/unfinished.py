"""Finds a run that reaches its full length while its schedule has much left to do.

There are three signs. The rate still rises at the end. Or it has the hump of a warmup that lasts
the whole run and is multiplied by a decay. Or the schedule ends far beyond the run: as its
scheduler says, or else as a line or cosine that is fitted to its points does.
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.fitting import fit
from lrlog.analysis.runs import RunLog
from lrlog.analysis.shapes import SHAPES
from lrlog.checks.symptom import Symptom, the_rate

_COVERED = 0.6  # A run that covers this share of its schedule has had most of the decay.
_SMOKE_TEST = 30  # A run of fewer updates is not meant to finish its schedule.

# A warmup shows in this many values. A sparse look at a cycle may rise a few times by chance.
_RISES = 3
_RISES_IF_SPARSE = 6
_EVEN_RISE = (0.7, 1.3)  # In a sparse log, the last slope over the mean slope must lie within this.

# A warmup times a decay to 0 peaks at 42% of the run or later. A usual warmup ends far earlier.
_EARLIEST_HUMP = 0.35
_FALL_OF_HUMP = 0.05  # Of the peak. A smaller fall cannot be told from a warmup that has ended.
_POINTS_OF_HUMP = 8  # With three free numbers, fewer points could fit by chance.
_HUMP_FIT = 0.01  # Of the peak. A one-cycle schedule or a triangle is off by 0.05 or more.

# A decay's end is extrapolated only from this many values, which fit it almost exactly.
_POINTS_OF_DECAY = 10
_DECAY_FIT = 1e-4
_LOWEST_LAST_VALUE = 0.3  # Of the peak. A decay that is lower has covered enough anyway.
_HIGHEST_FLOOR = 0.11  # Of the peak. A tenth is the highest floor in common use.
# A line to a floor looks like a longer line to 0. So its end counts only if it is a whole multiple
# of the run, as when accumulation or the number of ranks was left out, and at least 3 times.
_SMALLEST_MULTIPLE = 2.5
_WHOLE_MULTIPLE = 0.03

_DECAYS = [shape for shape in SHAPES if shape.name in ("linear", "cosine")]


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield the signs of an unfinished schedule, in a run or plan that has its full length."""
    total = run.total or 0
    evidence = run.evidence
    if not run.is_whole or total - evidence.start < _SMOKE_TEST or evidence.resumed_at:
        return
    may_outlast_run = evidence.end is None or evidence.end > total
    for tag, curve in run.curves.items():
        if may_outlast_run and _is_warming_up(curve, run):
            verb = "will still be" if run.is_planned else "is still"
            text = (
                f"{the_rate(tag)} {verb} warming up, at {curve.values[-1]:.6g}, after all {total} "
                f"{run.unit}s."
            )
            yield Symptom(tag, run.last_step, text, causes.too_late(run))
        elif may_outlast_run and _is_warmup_times_decay(curve, total):
            yield _hump(tag, run)
        yield from _ends_after_run(tag, run, total)


def _ends_after_run(tag: str, run: RunLog, total: int) -> Iterator[Symptom]:
    """Yield a symptom if the run covers too little of its schedule's stated or fitted length."""
    evidence = run.evidence
    curve = run.curves[tag]
    # A user's function states no length, so its end can only be fitted to the points.
    may_be_function = evidence.scheduler in (None, "LambdaLR") and not evidence.by_epoch
    is_fitted = not evidence.end and may_be_function and not run.is_planned and tag == run.tags[0]
    end = _fitted_end(curve) if is_fitted else evidence.end
    if not end or total - evidence.start >= _COVERED * (end - evidence.start):
        return
    verb = "will still be" if run.is_planned else "is still"
    text = (
        f"{the_rate(tag)} {verb} {curve.values[-1]:.6g} at the end of the run, far from its floor."
    )
    cause = causes.too_late(run)
    if is_fitted:
        cause = Cause(
            "too-long",
            f"Its points follow a decay that ends at {run.unit} {end}, but the run has {total}. "
            f"Set the schedule's length to {total}, and shorten any warmup in proportion.",
        )
    yield Symptom(tag, run.last_step, text, cause)


def _hump(tag: str, run: RunLog) -> Symptom:
    curve = run.curves[tag]
    verb = "will rise" if run.is_planned else "rises"
    text = (
        f"{the_rate(tag)} {verb} only to {curve.values.max():.6g}, at {run.unit} "
        f"{curve.steps[curve.values.argmax()]} of {run.total}."
    )
    advice = (
        "Its points follow a warmup that lasts the whole run and is multiplied by a decay. Make "
        f"the warmup shorter, such as {(run.total or 0) // 10} {run.unit}s."
    )
    return Symptom(tag, run.last_step, text, Cause("too-long", advice))


def _is_warming_up(curve: Curve, run: RunLog) -> bool:
    """Return whether the rate has only risen, since the run's first half and up to its end."""
    if (curve.values[1:] < curve.values[:-1]).any():
        return False
    levels = curve[curve.changes()]
    has_enough_rises = len(levels) >= (_RISES_IF_SPARSE if run.is_sparse else _RISES)
    begins_in_first_half = curve.steps[0] <= (run.latest_settings.total_steps or 0) / 2
    if not (has_enough_rises and begins_in_first_half):
        return False

    last_interval = levels.steps[-1] - levels.steps[-2]
    if run.last_step - levels.steps[-1] >= last_interval:  # The next rise is overdue.
        return False
    last_slope = (levels.values[-1] - levels.values[-2]) / last_interval
    mean_slope = (levels.values[-1] - levels.values[0]) / (levels.steps[-1] - levels.steps[0])
    return not run.is_sparse or bool(_EVEN_RISE[0] < last_slope / mean_slope < _EVEN_RISE[1])


def _is_warmup_times_decay(curve: Curve, total: int) -> bool:
    """Return whether all the points follow a rising line times a decay as long as the run.

    With x as the share of the run and d(x) as a line or cosine from 1 to 0, such a curve is
    x * (floor + (peak - floor) * d(x)), plus a little of d(x) if the warmup begins above 0. That is
    linear in three unknown numbers, so least squares finds them.
    """
    values = curve.values
    peak = values.max()
    shares = curve.steps / total
    rises_late = values[0] < peak / 2 and shares[values.argmax()] >= _EARLIEST_HUMP
    falls_again = values[-1] < (1 - _FALL_OF_HUMP) * peak
    if len(curve.changes()) < _POINTS_OF_HUMP or not (rises_late and falls_again):
        return False
    for decay in (1 - shares, (1 + np.cos(np.pi * shares)) / 2):
        terms = np.stack([shares, shares * decay, decay], axis=1)
        weights = np.linalg.lstsq(terms, values, rcond=None)[0]
        if np.abs(terms @ weights - values).max() <= _HUMP_FIT * peak:
            return True
    return False


def _fitted_end(curve: Curve) -> int:
    """Return where a line or a cosine through the points ends, or 0 if that cannot be told."""
    values = curve.values
    peak = values.max()
    is_midway = _LOWEST_LAST_VALUE * peak < values[-1] < peak and values.min() >= 0
    if len(curve.changes()) < _POINTS_OF_DECAY or not is_midway:
        return 0
    found = fit(curve.steps, values, float(curve.rounding.max()), _DECAYS)
    if not found or found.error > _DECAY_FIT:
        return 0
    if found.numbers["end"] > _HIGHEST_FLOOR * found.numbers["peak"]:
        return 0
    end = int(found.numbers["total"])
    multiple = end / (curve.steps[-1] + 1)
    is_multiple = (
        multiple > _SMALLEST_MULTIPLE and abs(multiple - round(multiple)) < _WHOLE_MULTIPLE
    )
    return end if is_multiple or found.shape.name == "cosine" else 0
