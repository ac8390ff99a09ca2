"""`lrlog diff`, which compares a run with another run, a schedule or a recipe."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import click
import numpy as np

from lrlog.analysis.bounds import Comparable, LoggedCurve, PlannedCurve
from lrlog.analysis.comparing import Comparison
from lrlog.analysis.curves import UNKNOWN
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.cli import sources
from lrlog.common.messages import printable
from lrlog.common.tags import DEFAULT_TAG
from lrlog.loading.finding import find_one, with_points
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule

# An error lists this many tags of each run, which fill about two lines.
_MAX_LISTED_TAGS = 10

# A group within a millionth of the schedule has the schedule's own values. `Comparison` uses the
# same tolerance.
_FACTOR_TOLERANCE = 1e-6

# A group's factor is taken from the first point at which the schedule is above this share of its
# peak, because a float32 near 0 says little about a ratio.
_MIN_SHARE_FOR_FACTOR = 0.01

# That point is sought among this many, so that a long log is not evaluated twice.
_POINTS_FOR_FACTOR = 10_000


@dataclass(frozen=True)
class _Overrides:
    """What the user has said about the run on the command line. It wins over what the log says."""

    steps_per_epoch: int | None
    total_steps: int | None
    initial_lr: float | None


def diff(
    a: str,
    b: str,
    tags: Sequence[str],
    steps_per_epoch: int | None,
    total_steps: int | None,
    initial_lr: float | None,
) -> bool:
    """Print how the sources `a` and `b` compare, and return whether they are the same."""
    if len(tags) > 2:
        raise ValueError(
            f"--tag was given {len(tags)} times, but there are only two sides. "
            "Give it once for both, or twice: first for A and then for B."
        )
    overrides = _Overrides(steps_per_epoch, total_steps, initial_lr)
    schedule_a = sources.schedule_in(a)
    schedule_b = sources.schedule_in(b)
    if schedule_a and schedule_b:
        raise ValueError(
            "A and B are both schedules, and diff needs a run. "
            "Name a run as one of them, or draw each schedule with `lrlog preview`."
        )
    # The first tag is A's and the last is B's, so a single tag serves whichever side is the run.
    if schedule_a:
        run = sources.load_run(b, tags[-1:])
        return _compare_with_schedule(run, schedule_a, overrides, is_run_first=False)
    if schedule_b:
        run = sources.load_run(a, tags[:1])
        return _compare_with_schedule(run, schedule_b, overrides, is_run_first=True)
    run_a, run_b = _load_both(a, b, tags)
    return _compare_runs(run_a, run_b, overrides)


def _load_both(a: str, b: str, tags: Sequence[str]) -> tuple[RunLog, RunLog]:
    """Load two runs.

    Two tags are for A and for B. A single tag is for both, but it may exist on one side only, as
    when it names another tool's series. The other side then shows lrlog's own rate.
    """
    if len(tags) != 1:
        return sources.load_run(a, tags[:1]), sources.load_run(b, tags[1:])
    run_a = find_one(a, tags, progress=sources.with_progress)
    run_b = find_one(b, tags, progress=sources.with_progress)
    if not run_a.curves and not run_b.curves:
        # Neither side has the tag, so this raises an error that lists the names which B does have.
        with_points(run_b, b, tags)
    if not run_a.curves:
        run_a = sources.load_run(a, [DEFAULT_TAG])
    if not run_b.curves:
        run_b = sources.load_run(b, [DEFAULT_TAG])
    return run_a, run_b


def _compare_runs(a: RunLog, b: RunLog, overrides: _Overrides) -> bool:
    """Compare the matching series of two runs. A series that only one run has is a difference."""
    if _should_compare_single_rates(a, b):
        pairs = [(a.rate_tags[0], b.rate_tags[0])]
        unmatched = []
    else:
        pairs = [(tag, tag) for tag in _common_tags(a, b)]
        unmatched = [tag for tag in (*a.tags, *b.tags) if (tag, tag) not in pairs]

    epoch_length = overrides.steps_per_epoch or _epoch_length(a) or _epoch_length(b)
    # Two logs that both count epochs are compared epoch by epoch.
    epoch_scale = 1 if a.is_in_epochs and b.is_in_epochs else epoch_length
    results = []
    for tag_a, tag_b in pairs:
        name = tag_a if tag_a == tag_b else f"{tag_a} and {tag_b}"
        curve_a = _logged_curve(a, tag_a, epoch_scale)
        curve_b = _logged_curve(b, tag_b, epoch_scale)
        results.append(_compare_curves(name, curve_a, curve_b, epoch_length))
    for tag in unmatched:
        _print(f"{tag}: different, only in {'A' if tag in a.curves else 'B'}")
    return all(results) and not unmatched


def _should_compare_single_rates(a: RunLog, b: RunLog) -> bool:
    """Tell whether each run has just one rate, which the two name differently.

    Many tools log one rate for all parameter groups, where lrlog logs each group. Between two of
    lrlog's own runs that share a tag, a missing group remains a difference.
    """
    if a.curves.keys() == b.curves.keys():
        return False
    shares_a_tag = not a.curves.keys().isdisjoint(b.curves)
    are_both_from_lrlog = bool(a.latest_settings.tag and b.latest_settings.tag)
    if shares_a_tag and are_both_from_lrlog:
        return False
    return _has_one_rate(a) and _has_one_rate(b)


def _has_one_rate(run: RunLog) -> bool:
    """Tell whether all the parameter groups of a run have the same points."""
    first, *others = (run.curves[tag] for tag in run.rate_tags)
    return all(
        np.array_equal(other.steps, first.steps)
        and np.array_equal(other.values, first.values, equal_nan=True)
        for other in others
    )


def _common_tags(a: RunLog, b: RunLog) -> list[str]:
    """Return the tags that both runs have, or raise ValueError if there is none."""
    common = [tag for tag in a.tags if tag in b.curves]
    if not common:
        tags_a = ", ".join(a.tags[:_MAX_LISTED_TAGS])
        tags_b = ", ".join(b.tags[:_MAX_LISTED_TAGS])
        raise ValueError(
            "The runs have no tag in common, so it is not clear which series to compare. "
            f"A has {tags_a}; B has {tags_b}. Give --tag twice: first for A and then for B."
        )
    return common


def _compare_with_schedule(
    run: RunLog, source: Schedule | Recipe, overrides: _Overrides, is_run_first: bool
) -> bool:
    """Compare each parameter group of a run with a schedule.

    A group may follow a multiple of the schedule, as a backbone at a tenth of the rate does. But
    unless the schedule is relative, some group must have the schedule's own values. If none has,
    the first group is compared with those, so that the difference shows.
    """
    epoch_length = overrides.steps_per_epoch or _epoch_length(run)
    if isinstance(source, Recipe) and not epoch_length:
        raise ValueError(
            "A recipe counts epochs, and the run does not show how long an epoch is. "
            "To compare them, give --steps-per-epoch."
        )
    tags = run.rate_tags
    logged = {tag: _logged_curve(run, tag, epoch_length) for tag in tags}
    planned = {
        tag: _planned_curve(source, run, tag, logged[tag], epoch_length, overrides) for tag in tags
    }
    is_relative = any(settings.relative for settings in run.settings)
    if not is_relative and all(curve.factor != 1 for curve in planned.values()):
        planned[tags[0]].factor = 1.0

    results = []
    for tag in tags:
        factor = planned[tag].factor
        name = tag if factor == 1 else f"{tag} (at {factor:.6g} times the schedule)"
        if is_run_first:
            results.append(_compare_curves(name, logged[tag], planned[tag], epoch_length))
        else:
            results.append(_compare_curves(name, planned[tag], logged[tag], epoch_length))
    return all(results)


def _planned_curve(
    source: Schedule | Recipe,
    run: RunLog,
    tag: str,
    logged: LoggedCurve,
    epoch_length: float | None,
    overrides: _Overrides,
) -> PlannedCurve:
    """Place the schedule on the run's steps, and scale it to the series `tag`."""
    segments = run.segments(tag)
    settings = segments[-1] if segments else Settings()
    total_steps = overrides.total_steps or settings.total_steps or logged.last + 1
    initial_lr = float(logged.values[0]) if overrides.initial_lr is None else overrides.initial_lr
    schedule = sources.schedule_of(
        source,
        total_steps + settings.schedule_shift,
        epoch_length,
        initial_lr,
        _group_index(run, tag),
    )
    last = logged.last if settings.drive_until is None else min(logged.last, settings.drive_until)
    shifts = {segment.first_step: segment.schedule_shift for segment in segments}
    unscaled = PlannedCurve(schedule, logged.first, last, shifts=shifts)
    return replace(unscaled, factor=_factor_on_schedule(logged, unscaled))


def _group_index(run: RunLog, tag: str) -> int:
    """Return the number in a tag such as `learning_rate/group2`, or else the tag's position."""
    numbered = re.search(r"/group(\d+)$", tag)
    return int(numbered[1]) if numbered else run.rate_tags.index(tag)


def _factor_on_schedule(logged: LoggedCurve, planned: PlannedCurve) -> float:
    """Return how many times the planned rate the logged rate is, at the first point that tells."""
    steps = logged.steps[:_POINTS_FOR_FACTOR]
    expected = planned.at(steps).value
    is_usable = (expected > _MIN_SHARE_FOR_FACTOR * expected.max()) & (steps <= planned.last)
    if not is_usable.any():
        return 1.0
    index = is_usable.argmax()
    factor = float(logged.values[index] / expected[index])
    if not math.isfinite(factor):
        return 1.0  # a NaN is no multiple of the schedule, and must show as a difference
    return 1.0 if math.isclose(factor, 1, rel_tol=_FACTOR_TOLERANCE) else factor


def _logged_curve(run: RunLog, tag: str, steps_per_epoch: float | None) -> LoggedCurve:
    """Return a series by update. The point of an epoch is placed at that epoch's last update."""
    curve = run.curves[tag]
    if not run.is_in_epochs:
        return LoggedCurve(curve)
    if not steps_per_epoch:
        raise ValueError(
            f"{tag} has a point for each epoch, and the other side counts updates. "
            "To line them up, give --steps-per-epoch."
        )
    last_updates = np.round((curve.steps + 1) * steps_per_epoch).astype(int) - 1
    return LoggedCurve(replace(curve, steps=last_updates, gaps=np.full(len(curve), UNKNOWN)))


def _epoch_length(run: RunLog) -> float | None:
    """Return the updates in an epoch: from the settings, or as the mean of the complete epochs."""
    for settings in reversed(run.settings):
        if settings.steps_per_epoch:
            return float(settings.steps_per_epoch)
    epoch_ends = list(run.epoch_ends(run.tags[0]).items())
    if len(epoch_ends) < 2:
        return None
    epoch, updates_so_far = epoch_ends[-2]  # the last epoch may have been cut short
    return updates_so_far / (epoch + 1)


def _compare_curves(name: str, a: Comparable, b: Comparable, epoch_length: float | None) -> bool:
    """Print how two curves compare, and return whether they are the same."""
    comparison = Comparison(a, b, round(epoch_length) if epoch_length else None)
    if difference := comparison.first_difference:
        _print(
            f"{name}: different, first at step {difference.step}: "
            f"A has {difference.a:.7g}, B has {difference.b:.7g}"
        )
        if explanation := comparison.explanation():
            _print(f"  {explanation}")
        return False

    span_a = f"{a.first} to {a.last}"
    span_b = f"{b.first} to {b.last}"
    if comparison.compared:
        first, last = comparison.compared
        _print(f"{name}: the same wherever both are known, from step {first} to {last}")
        if span_a != span_b:
            _print(f"  A covers steps {span_a}, and B {span_b}")
        return True

    # Two sparse logs that are shifted by one step share no step, but can still be explained.
    if explanation := comparison.explanation():
        _print(f"{name}: different. {explanation}")
        return False
    raise ValueError(
        f"{name} has no step to compare at, because no step is known on both sides. "
        f"A covers steps {span_a}, and B {span_b}. "
        "Compare each run with its schedule instead."
    )


def _print(text: str) -> None:
    click.echo(printable(text))
