"""`lrlog preview` and `lrlog plot`."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from lrlog.analysis.curves import Curve, downsample
from lrlog.analysis.explaining import explain_run
from lrlog.analysis.runs import RunLog
from lrlog.charts.chart import MAX_NAMED, Chart, NamedCurve, line_of
from lrlog.cli import sources
from lrlog.common.credentials import redact
from lrlog.common.messages import printable
from lrlog.recipes import files
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule

MAX_GROUPS = 1000  # that a recipe names, in a preview

_ASSUMED_EPOCH = 100  # updates, for a preview that is given no --steps-per-epoch
_MAX_FITS = 4  # series of a run
_MAX_PHASES = 20  # listed
_POINTS = 6000  # that are kept of a run until it is drawn


def preview(
    file: Path,
    steps: int | None,
    steps_per_epoch: int | None,
    initial_lr: float | None,
    log_scale: bool,
    out: Path | None,
) -> None:
    source, epoch, groups = files.load(file), steps_per_epoch, [0]
    if isinstance(source, Recipe):
        epoch, groups = epoch or _ASSUMED_EPOCH, sorted({0, *source.named_groups()})
        steps = steps or round(source.epochs * epoch)
    if len(groups) > MAX_GROUPS:
        raise ValueError(f"{file} names more groups than a preview's limit of {MAX_GROUPS:,}")
    alike: dict[Schedule, list[int]] = {}
    for group in groups:
        alike.setdefault(sources.schedule_of(source, steps, epoch, initial_lr, group), []).append(
            group
        )
    steps = steps or max(schedule.span for schedule in alike)
    lines = [
        line_of(schedule, steps, file.name + _which(own, len(groups)), 100_000 // len(alike))
        for schedule, own in alike.items()
    ]
    marks = [start for start, _ in next(iter(alike)).phases() if 0 < start < steps]
    _show(Chart(lines, log=log_scale, marks=marks[:_MAX_PHASES]), out)
    if isinstance(source, Recipe):
        assumed = "" if steps_per_epoch else " (assumed; see --steps-per-epoch)"
        click.echo(f"\n{source.epochs:g} epochs of {epoch} updates{assumed}")
    for schedule, line in zip(alike, lines[:MAX_NAMED], strict=False):
        _describe(schedule, line, steps)
    if len(lines) > MAX_NAMED:
        click.echo(f"\nand {len(lines) - MAX_NAMED} more curves")


def _which(groups: list[int], count: int) -> str:
    more = f" and {len(groups) - 1} more" if len(groups) > 1 else ""
    return f", group {groups[0]}{more}" if count > 1 else ""


def _describe(schedule: Schedule, line: NamedCurve, steps: int) -> None:
    phases = [(start, curve) for start, curve in schedule.phases() if start < steps]
    ends = [start - 1 for start, _ in phases[1:]] + [steps - 1]
    click.echo(f"\nphases of {printable(line.label)}:")
    for (start, curve), end in list(zip(phases, ends, strict=True))[:_MAX_PHASES]:
        span, shape = f"steps {start} to {end}", type(curve).__name__.removeprefix("With")
        click.echo(f"  {span:<26}{shape:<16}{schedule(start):.6g} -> {schedule(end):.6g}")
    if len(phases) > _MAX_PHASES:
        click.echo(f"  and {len(phases) - _MAX_PHASES} more")
    for name, index in (("peak: ", line.curve.values.argmax()), ("final:", -1)):
        click.echo(f"{name} {line.curve.values[index]:.6g} at step {line.curve.steps[index]}")


def plot(
    names: Sequence[str],
    tags: Sequence[str],
    epochs: bool,
    steps_per_epoch: int | None,
    log_scale: bool,
    out: Path | None,
) -> None:
    names = list(names) or [sources.latest_journal()]
    drawn: list[tuple[str, str, str, Curve]] = []  # the source, the run, the tag and its curve
    axes = set()
    for name in names:
        for run in sources.load_runs(name, tags):
            axes.add("epoch" if epochs or run.is_in_epochs else run.unit.replace("update", "step"))
            for tag, whole in run.curves.items():
                curve = downsample(whole, max(min(_POINTS, 10 * _POINTS // len(run.curves)), 300))
                if epochs and not run.is_in_epochs:
                    x = in_epochs(name, run, tag, curve.steps, steps_per_epoch)
                    curve = replace(curve, steps=x)
                drawn.append((name, sources.short_name(run), tag, curve))
            if run.is_sparse and len(run.curves) <= _MAX_FITS and not epochs:
                drawn += [(name, sources.short_name(run), *it) for it in _fits(run)]
    runs = Counter(name for name, _ in {it[:2] for it in drawn})
    lines = []
    for name, address, tag, curve in drawn:
        label = redact(name if runs[name] == 1 else address)
        lines.append(NamedCurve(f"{label}: {tag}" if runs.total() > 1 else tag, curve))
    for tag in sorted(set(tags) - {it[2] for it in drawn}):
        sources.load_run(names[0], [tag])  # which says what names there are
    if len(axes) > 1:
        raise ValueError(
            f"the runs have different axes, {' and '.join(sorted(axes))}; give --epochs"
        )
    _show(Chart(lines, axes.pop(), log_scale), out)


def _fits(run: RunLog) -> Iterator[tuple[str, Curve]]:
    """A sparse log is drawn as dots, and the schedule that explains it as a line."""
    for tag, explanation in explain_run(run).items():
        steps = run.curves[tag].steps
        if explanation.schedule and np.diff(steps).max() > 1:
            fit = line_of(explanation.schedule, steps[-1] + 1, tag, _POINTS).curve
            yield f"{tag}, fitted ({explanation.shape})", fit[fit.steps >= steps[0]]


def in_epochs(name: str, run: RunLog, tag: str, x: Any, steps_per_epoch: int | None) -> Any:
    if steps_per_epoch:
        return x / steps_per_epoch
    if max((ends := run.epoch_ends(tag)).values(), default=0) <= x[-1]:
        raise ValueError(f"{name} does not store epochs; give --steps-per-epoch")
    steps, epochs = list(ends.values()), [epoch + 1 for epoch in ends]
    if len(steps) > 1:  # the last epoch may have been cut short
        length = steps[-2] / epochs[-2]
        steps[-1] = max(steps[-1], math.ceil(steps[-2] + length))
    return np.interp(x, [0, *steps], [0, *epochs])


def _show(chart: Chart, out: Path | None) -> None:
    if out:
        from lrlog.charts import picture

        picture.save(chart, out)
        click.echo(f"wrote {out}")
    else:
        from lrlog.charts import terminal

        click.echo(terminal.text(chart, sys.stdout.isatty(), sys.stdout.encoding or "utf-8"))
