"""`lrlog diff`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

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


@dataclass
class _Given:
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
    """Print how the two compare, and return whether they are the same."""
    if len(tags) > 2:
        raise ValueError("give --tag once for both, or twice: for A and for B")
    given, names = _Given(steps_per_epoch, total_steps, initial_lr), (a, b)
    schedules = {side: it for side, it in enumerate(map(sources.schedule_in, names)) if it}
    runs = _runs({side: name for side, name in enumerate(names) if side not in schedules}, tags)
    if not runs:
        raise ValueError("both are schedules; one of the two must be a run")
    if len(runs) == 2:
        return _two_runs(runs[0], runs[1], given)
    ((side, source),), (run,) = schedules.items(), runs.values()
    return _run_and_schedule(run, source, given, order=1 if side else -1)


def _runs(names: dict[int, str], tags: Sequence[str]) -> dict[int, RunLog]:
    """By side. One --tag may fit one side only; the other then shows lrlog's own rate."""
    runs = {}
    for side, name in names.items():
        own = tags[side : side + 1] if len(tags) == 2 else tags
        if (run := find_one(name, own, progress=sources.with_progress)).curves:
            runs[side] = run
        elif len(tags) != 1 or (side == max(names) and not runs):
            with_points(run, name, own)
    lacking = {side: sources.load_run(names[side], [DEFAULT_TAG]) for side in names.keys() - runs}
    return runs | lacking


def _two_runs(a: RunLog, b: RunLog, given: _Given) -> bool:
    pairs = [(tag, tag) for tag in a.tags if tag in b.tags]
    if not pairs and len(a.tags) + len(b.tags) > 2:
        raise ValueError(
            f"no tag in common: A has {', '.join(a.tags[:10])}; B has {', '.join(b.tags[:10])}. "
            "Choose with --tag, twice"
        )
    lone = [tag for tag in (*a.tags, *b.tags) if pairs and (tag, tag) not in pairs]
    epoch = given.steps_per_epoch or _epoch_length(a) or _epoch_length(b)
    curve = partial(_logged, epoch=1 if a.is_in_epochs and b.is_in_epochs else epoch)
    same = [
        _compare(" and ".join(dict.fromkeys((x, y))), curve(a, x), curve(b, y), epoch)
        for x, y in pairs or [(a.tags[0], b.tags[0])]
    ]
    for tag in lone:
        _say(f"{tag}: different, only in {'A' if tag in a.tags else 'B'}")
    return all(same) and not lone


def _run_and_schedule(run: RunLog, source: Schedule | Recipe, given: _Given, order: int) -> bool:
    """One group must have the schedule's own values. Each other may have a multiple of them."""
    epoch = given.steps_per_epoch or _epoch_length(run)
    if isinstance(source, Recipe) and not epoch:
        raise ValueError("the run does not show how long an epoch is; give --steps-per-epoch")
    tags = run.rate_tags

    def pair(index: int) -> tuple[LoggedCurve, PlannedCurve]:
        logged = _logged(run, tags[index], epoch)
        numbered = re.search(r"/group(\d+)$", tags[index])
        group = int(numbered[1]) if numbered else index
        return logged, _planned(source, run, tags[index], logged, group, epoch, given)

    is_anchored = any(settings.relative for settings in run.settings) or any(
        math.isclose(pair(index)[1].factor, 1, rel_tol=1e-6) for index in range(len(tags))
    )
    same = []
    for index, tag in enumerate(tags):
        logged, planned = pair(index)
        if math.isclose(planned.factor, 1, rel_tol=1e-6) or not (index or is_anchored):
            planned = replace(planned, factor=1.0)
        name = tag if planned.factor == 1 else f"{tag} (at {planned.factor:.6g} times the schedule)"
        first, second = (logged, planned)[::order]
        same.append(_compare(name, first, second, epoch))
    return all(same)


def _planned(
    source: Schedule | Recipe,
    run: RunLog,
    tag: str,
    logged: LoggedCurve,
    group: int,
    epoch: float | None,
    given: _Given,
) -> PlannedCurve:
    """The schedule as the run's settings apply it, times what its first telling point says."""
    segments = run.segments(tag)
    latest = segments[-1] if segments else Settings()
    shifts = {settings.first_step: settings.schedule_shift for settings in segments}
    total = given.total_steps or latest.total_steps or logged.last + 1
    start = float(logged.values[0]) if given.initial_lr is None else given.initial_lr
    schedule = sources.schedule_of(source, total + latest.schedule_shift, epoch, start, group)
    last = logged.last if latest.drive_until is None else min(logged.last, latest.drive_until)
    curve = PlannedCurve(schedule, logged.first, last, shifts=shifts)
    steps = logged.steps[:10_000]
    wanted = curve.at(steps).value
    # Near 0, a float32 says little about the ratio.
    for index in np.flatnonzero((wanted > 1e-2 * wanted.max()) & (steps <= last))[:1]:
        curve.factor = float(logged.values[index] / wanted[index])
    return curve


def _logged(run: RunLog, tag: str, epoch: float | None) -> LoggedCurve:
    curve = run.curves[tag]
    if not run.is_in_epochs:
        return LoggedCurve(curve)
    if not epoch:
        raise ValueError(f"{tag} has a point for each epoch; give --steps-per-epoch")
    last_steps = np.round((curve.steps + 1) * epoch).astype(int) - 1
    return LoggedCurve(replace(curve, steps=last_steps, gaps=np.full(len(curve), UNKNOWN)))


def _epoch_length(run: RunLog) -> float | None:
    for settings in reversed(run.settings):
        if length := settings.steps_per_epoch:
            return float(length)
    whole_epochs = list(run.epoch_ends(run.tags[0]).items())[:-1]
    return whole_epochs[-1][1] / (whole_epochs[-1][0] + 1) if whole_epochs else None


def _compare(name: str, a: Comparable, b: Comparable, epoch: float | None) -> bool:
    comparison = Comparison(a, b, round(epoch) if epoch else None)
    if first_difference := comparison.first_difference:
        _say(
            f"{name}: different, first at step {first_difference.step}: "
            f"A has {first_difference.a:.7g}, B has {first_difference.b:.7g}"
        )
        if explanation := comparison.explanation():
            _say(f"  {explanation}")
        return False
    spans = [f"{curve.first} to {curve.last}" for curve in (a, b)]
    if not (compared := comparison.compared):
        if explanation := comparison.explanation():
            _say(f"{name}: different. {explanation}")
            return False
        raise ValueError(f"{name}: no step to compare at; A covers {spans[0]}, B {spans[1]}")
    _say(f"{name}: the same wherever both are known, from step {compared[0]} to {compared[1]}")
    if spans[0] != spans[1]:
        _say(f"  A covers steps {spans[0]}, and B {spans[1]}")
    return True


def _say(text: str) -> None:
    click.echo(printable(text))
