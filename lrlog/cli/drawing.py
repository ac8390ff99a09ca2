"""`lrlog preview` and `lrlog plot`."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

from lrlog.charts.chart import Chart, Line, line_of
from lrlog.cli import sources
from lrlog.points import Point
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule

_ASSUMED_EPOCH = 100  # updates, for a preview that is given no --steps-per-epoch
_MAX_PHASES = 20  # listed


def preview(
    file: Path,
    steps: int | None,
    steps_per_epoch: int | None,
    initial_lr: float | None,
    log_scale: bool,
    out: Path | None,
) -> None:
    plan = sources.load_plan(file)
    epoch = steps_per_epoch or _ASSUMED_EPOCH
    schedules = {
        g: sources.schedule_of(plan, epoch, initial_lr, g) for g in sources.groups_of(plan)
    }
    if isinstance(plan, Recipe):
        steps = steps or round(plan.epochs * epoch)
    steps = steps or max(schedule._length for schedule in schedules.values())
    lines = [
        line_of(schedule, steps, f"{file.name}, group {group}" if len(schedules) > 1 else file.name)
        for group, schedule in schedules.items()
    ]
    marks = [start for start, _ in schedules[0]._phases() if 0 < start < steps]
    _show(Chart(lines, log=log_scale, marks=marks[:_MAX_PHASES]), out)
    if isinstance(plan, Recipe):
        assumed = "" if steps_per_epoch else " (assumed; see --steps-per-epoch)"
        click.echo(f"\n{plan.epochs:g} epochs of {epoch} updates{assumed}")
    for schedule, line in zip(schedules.values(), lines, strict=True):
        _describe(schedule, line, steps)


def _describe(schedule: Schedule, line: Line, steps: int) -> None:
    phases = [(start, curve) for start, curve in schedule._phases() if start < steps]
    ends = [start - 1 for start, _ in phases[1:]] + [steps - 1]
    click.echo(f"\nphases of {line.label}:")
    for (start, curve), end in list(zip(phases, ends, strict=True))[:_MAX_PHASES]:
        span, shape = f"steps {start} to {end}", type(curve).__name__
        click.echo(f"  {span:<26}{shape:<16}{schedule(start):.6g} -> {schedule(end):.6g}")
    if len(phases) > _MAX_PHASES:
        click.echo(f"  and {len(phases) - _MAX_PHASES} more")
    peak = int(np.argmax(line.y))
    click.echo(f"peak:  {line.y[peak]:.6g} at step {line.x[peak]}")
    click.echo(f"final: {line.y[-1]:.6g} at step {line.x[-1]}")


def plot(
    names: Sequence[str],
    tags: Sequence[str],
    epochs: bool,
    steps_per_epoch: int | None,
    log_scale: bool,
    out: Path | None,
) -> None:
    names = list(names) or [sources.latest_journal()]
    runs = {name: sources.load_run(name, tags) for name in names}
    for tag in tags:
        if not any(tag in run for run in runs.values()):
            raise sources.no_points(names[0], [tag])
    lines = []
    for name, run in runs.items():
        if not run:
            raise sources.no_points(name, tags)
        for tag, points in run.items():
            x = _in_epochs(name, points, steps_per_epoch) if epochs else [p.step for p in points]
            label = f"{name}: {tag}" if len(runs) > 1 else tag
            lines.append(Line(label, x, [point.value for point in points]))
    _show(Chart(lines, "epoch" if epochs else "step", log_scale), out)


def _in_epochs(name: str, points: list[Point], steps_per_epoch: int | None) -> list[float]:
    if steps_per_epoch:
        return [point.step / steps_per_epoch for point in points]
    if not (ends := sources.epoch_ends(points)):
        raise ValueError(f"{name} does not store epochs; give --steps-per-epoch")
    steps, epochs = list(ends.values()), [epoch + 1 for epoch in ends]
    if len(steps) > 1:  # the last epoch may have been cut short
        length = steps[-2] / epochs[-2]
        steps[-1] = max(steps[-1], math.ceil(steps[-2] + length))
    x = np.interp([point.step for point in points], [0, *steps], [0, *epochs])
    return list(map(float, x))


def _show(chart: Chart, out: Path | None) -> None:
    if out:
        from lrlog.charts import picture

        picture.save(chart, out)
        click.echo(f"wrote {out}")
    else:
        from lrlog.charts import terminal

        click.echo(terminal.text(chart, color=sys.stdout.isatty()))
