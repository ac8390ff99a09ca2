"""Finds a stretch of updates in which every group's rate is 0, so that nothing is learned.

A few zeros are normal: a warmup begins with one, and a decay ends with one, or with one stair. So
the method lists the stretches in which all the series are 0, works out how long each is known to
have lasted, and reports the first that is longer than those healthy ones can be.
"""

from collections.abc import Iterator

import numpy as np

from lrlog.analysis import causes
from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve, Ints
from lrlog.analysis.runs import RunLog, gap_of
from lrlog.checks.symptom import Symptom, lies_ahead, the_rate

_MAX_ZEROS = 10  # Updates. A length that is off by so few is not worth a warning.
_FLOAT32_ZEROS = 2e-4  # In float32, a cosine is exactly 0 for this share of its length at its end.
_ROUNDED_TO_ZERO = 1e-6  # Of the peak. A printed 0 that may be more than this proves nothing.

# A decay in stairs shows in the last few values up to its 0.
_MOST_STAIRS = 5
_FEWEST_STAIRS = 4
_ZEROS_OF_WHOLE_LOG = 4  # A sparse log of nothing but this many zeros is no cycle.


def find(run: RunLog) -> Iterator[Symptom]:
    """Yield the first stretch at 0 that is too long to be healthy."""
    curves = list(run.curves.values())
    # Most runs have no 0. They skip the search below, whose first use imports `numpy.ma`.
    has_zeros = any((curve.values == 0).any() for curve in curves)
    if not has_zeros or any(map(_may_be_rounded_to_zero, curves)):
        return
    first_step = min(curve.steps[0] for curve in curves)
    for zeros, end in _stretches_at_zero(run):
        first = int(zeros[0])
        is_known_to_hold = all(_holds_until(end, curve, run) for curve in curves)
        last = end - 1 if is_known_to_hold else zeros[-1]
        if last - first < max(_allowed_zeros(curve, first, run) for curve in curves):
            continue
        if run.is_sparse and not run.is_planned and not _is_no_cycle(zeros, end, run):
            continue
        is_at_start = first == first_step
        if is_at_start and run.latest_settings.optimizers:  # One of several may be frozen.
            continue

        has_several = run.latest_settings.optimizers
        subject = the_rate(run.tags[0]) if has_several else "The learning rate"
        verb = "will be" if lies_ahead(run, first) else "is"
        text = (
            f"{subject} {verb} 0 from {run.unit} {first}, for more than {_MAX_ZEROS} {run.unit}s."
        )
        yield Symptom(run.tags[0], first, text, _cause(run, first, is_at_start))
        return


def _stretches_at_zero(run: RunLog) -> Iterator[tuple[Ints, int]]:
    """Yield the steps of the points in each stretch at 0, and the step of the next other point.

    Stretches that are too short to matter are left out, and so are those in the part of the curve
    that has been thinned, which was checked in full before.
    """
    curves = run.curves.values()
    steps = np.unique(np.concatenate([_steps_at_or_after_zeros(curve) for curve in curves]))
    steps = steps[steps >= run.thinned_until]
    is_zero = np.all([curve.held_at(steps) == 0 for curve in curves], axis=0)
    # `starts` and `stops` slice each stretch out of `steps`. `ends` is the step at each stop.
    turns = np.flatnonzero(np.diff(is_zero, prepend=False, append=False))
    starts = turns[::2]
    stops = turns[1::2]
    ends = np.append(steps, run.last_step + 1)[stops]
    for index in np.flatnonzero(ends - steps[starts] > _MAX_ZEROS):
        yield steps[starts[index] : stops[index]], int(ends[index])


def _cause(run: RunLog, first: int, is_at_start: bool) -> Cause:
    """Explain zeros at the end of a schedule, or at the start of the run."""
    evidence = run.evidence
    if not is_at_start or (evidence.end and first >= evidence.end):
        return causes.too_soon(run, first)
    if evidence.is_unregistered and not evidence.scheduler:
        return causes.not_given_to_lightning()
    # A pace per epoch is measured long after this symptom shows. To use it would make the message
    # depend on when the checks ran, so only a trainer's configured pace counts.
    is_pace_configured = evidence.measured_at is None
    if evidence.base_rate and evidence.by_epoch and is_pace_configured:
        return causes.held_for_an_epoch(run)
    may_be_stepped_rarely = evidence.by_epoch or not evidence.pace
    if evidence.base_rate and evidence.scheduler and may_be_stepped_rarely:
        if evidence.is_unregistered:
            return Cause(None, causes.not_given_to_lightning().text)
        return Cause(
            None,
            f"{evidence.scheduler} begins at 0, and may be stepped only once per epoch, or not at "
            "all. Step it after each update, with lengths that count updates.",
        )
    return Cause(
        None,
        "The optimizer may have been given a rate of 0, or a warmup may not be stepped after each "
        "update. Check both.",
    )


def _allowed_zeros(curve: Curve, first: int, run: RunLog) -> float:
    """Return for how many updates from `first` a healthy curve like this may be 0.

    A decay in stairs may end with a whole stair at 0, and one in float32 reaches 0 a little early.
    """
    so_far = curve[: np.searchsorted(curve.steps, first) + 1]
    stairs = so_far[so_far.changes()[-_MOST_STAIRS:]] if len(so_far) else so_far
    is_decay = len(stairs) >= _FEWEST_STAIRS and (np.diff(stairs.values) < 0).all()
    if not is_decay:
        return _MAX_ZEROS
    stair = 1 / (run.evidence.pace or 1) if run.is_planned else int(np.diff(stairs.steps).max())
    last_value = stairs.values[-2]
    is_float32 = float(np.float32(last_value)) == last_value
    return max(_MAX_ZEROS, stair, _FLOAT32_ZEROS * first if is_float32 else 0)


def _may_be_rounded_to_zero(curve: Curve) -> bool:
    rounding_of_zeros = curve.rounding[curve.values == 0]
    return bool((rounding_of_zeros > _ROUNDED_TO_ZERO * curve.values.max()).any())


def _steps_at_or_after_zeros(curve: Curve) -> Ints:
    is_zero = curve.values == 0
    follows_zero = np.append(False, is_zero[:-1])
    return np.asarray(curve.steps[is_zero | follows_zero])


def _holds_until(step: int, curve: Curve, run: RunLog) -> bool:
    """Return whether the log says that the last value before `step` held up to there."""
    index = np.searchsorted(curve.steps, step)
    gap = curve.gaps[index] if index < len(curve) else gap_of(run.settings[-1])
    return bool(gap >= 0)  # `UNKNOWN` and `LINE` are negative, and a tolerance is not.


def _is_no_cycle(zeros: Ints, end: int, run: RunLog) -> bool:
    """Return whether zeros in a sparse log are one stretch, and not a cycle seen only at its 0.

    They are if every update has a point, or if the point after them is as far away as they are from
    each other and is not 0, or if a decay led to them, or if the whole log is 0.
    """
    span = zeros[-1] - zeros[0]
    has_every_update = len(zeros) > span
    has_point_after = end <= run.last_step
    # The mean interval between the zeros equals the interval to the point after them.
    ends_in_rhythm = has_point_after and span == (len(zeros) - 1) * (end - zeros[-1])
    follows_decay = any(_falls_twice_to(zeros[0], curve) for curve in run.curves.values())
    is_all_zero = run.is_over and not any(curve.values.any() for curve in run.curves.values())
    is_whole_log = is_all_zero and len(zeros) >= _ZEROS_OF_WHOLE_LOG
    return bool(has_every_update or ends_in_rhythm or follows_decay or is_whole_log)


def _falls_twice_to(step: int, curve: Curve) -> bool:
    so_far = curve[: np.searchsorted(curve.steps, step) + 1]
    if not len(so_far):
        return False
    moves = np.diff(so_far.values[so_far.changes()[-3:]])
    return len(moves) == 2 and bool((moves < 0).all())
