"""The commands `lrlog preview` and `lrlog plot`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from lrlog.charts import terminal
from lrlog.charts.chart import MAX_LINES_IN_KEY, Chart
from lrlog.cli import sources
from lrlog.common.messages import printable
from lrlog.plotting.lines import NamedCurve, lines_of, sample_schedule
from lrlog.plotting.runs import PlotOptions, chart_of_runs
from lrlog.recipes import files
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule

# A preview compiles a schedule for each group and evaluates it step by step. Within these limits,
# that takes about a second.
_MAX_GROUPS = 1000
_MAX_SAMPLES = 100_000

_ASSUMED_STEPS_PER_EPOCH = 100  # With this, a step reads as a percentage of an epoch.
_MAX_PHASES_LISTED = 20  # That is about one screen.


def plot(
    names: Sequence[str],
    tags: Sequence[str],
    epochs: bool,
    steps_per_epoch: int | None,
    log_scale: bool,
    out: Path | None,
) -> None:
    """Draw the runs at `names`, or the latest journal if there are none."""
    options = PlotOptions(tags, epochs, steps_per_epoch, log_scale)
    chart = chart_of_runs(names or [sources.latest_journal()], options, sources.with_progress)
    _show(chart, out)


def preview(
    file: Path,
    steps: int | None,
    steps_per_epoch: int | None,
    initial_lr: float | None,
    log_scale: bool,
    out: Path | None,
) -> None:
    """Draw the recipe or the schedule in `file`, and list its phases."""
    source = files.load(file)
    groups = [0]
    epoch_length = steps_per_epoch  # For a recipe, it is assumed if the user gave none.
    if isinstance(source, Recipe):
        groups = _groups_to_preview(source, file)
        epoch_length = steps_per_epoch or _ASSUMED_STEPS_PER_EPOCH
        steps = steps or round(source.epochs * epoch_length)

    # Groups that have equal schedules share one curve.
    groups_by_schedule: dict[Schedule, list[int]] = {}
    for group in groups:
        schedule = sources.schedule_of(source, steps, epoch_length, initial_lr, group)
        groups_by_schedule.setdefault(schedule, []).append(group)
    schedules = list(groups_by_schedule)
    steps = steps or max(schedule.span for schedule in schedules)

    curves = []
    for schedule, its_groups in groups_by_schedule.items():
        label = f"{file.name}, {_name_groups(its_groups)}" if len(groups) > 1 else file.name
        curve = sample_schedule(schedule, steps, _MAX_SAMPLES // len(schedules))
        curves.append(NamedCurve(label, curve))
    phase_starts = [start for start, _ in schedules[0].phases() if 0 < start < steps]
    _show(Chart(lines_of(curves), log=log_scale, marks=phase_starts[:_MAX_PHASES_LISTED]), out)

    if isinstance(source, Recipe):
        remark = "" if steps_per_epoch else " (assumed; see --steps-per-epoch)"
        click.echo(f"\n{source.epochs:g} epochs of {epoch_length} updates{remark}")
    for schedule, named in zip(schedules, curves[:MAX_LINES_IN_KEY], strict=False):
        _print_phases(schedule, named, steps)
    if len(curves) > MAX_LINES_IN_KEY:
        click.echo(f"\nand {len(curves) - MAX_LINES_IN_KEY} more curves")


def _groups_to_preview(recipe: Recipe, file: Path) -> list[int]:
    groups = sorted({0, *recipe.named_groups()})
    if len(groups) > _MAX_GROUPS:
        raise ValueError(
            f"{file} names {len(groups):,} param groups, which is more than a preview's limit of "
            f"{_MAX_GROUPS:,}."
        )
    return groups


def _name_groups(groups: list[int]) -> str:
    if len(groups) == 1:
        return f"group {groups[0]}"
    return f"group {groups[0]} and {len(groups) - 1} more"


def _print_phases(schedule: Schedule, named: NamedCurve, steps: int) -> None:
    """Print each phase within the first `steps` updates, and then the peak and the final rate."""
    phases = [(start, curve) for start, curve in schedule.phases() if start < steps]
    next_starts = [start for start, _ in phases[1:]] + [steps]
    click.echo(f"\nphases of {printable(named.label)}:")
    for (start, curve), next_start in zip(phases[:_MAX_PHASES_LISTED], next_starts, strict=False):
        last = next_start - 1
        span = f"steps {start} to {last}"
        shape = type(curve).__name__.removeprefix("With")  # WithWarmup's own phase is the warmup.
        click.echo(f"  {span:<26}{shape:<16}{schedule(start):.6g} -> {schedule(last):.6g}")
    if len(phases) > _MAX_PHASES_LISTED:
        click.echo(f"  and {len(phases) - _MAX_PHASES_LISTED} more")

    samples = named.curve
    peak = samples.values.argmax()
    click.echo(f"peak:  {samples.values[peak]:.6g} at step {samples.steps[peak]}")
    click.echo(f"final: {samples.values[-1]:.6g} at step {samples.steps[-1]}")


def _show(chart: Chart, out: Path | None) -> None:
    if out is None:
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(terminal.as_text(chart, color=sys.stdout.isatty(), encoding=encoding))
        return

    from lrlog.charts import picture  # It needs Matplotlib, which is optional.

    picture.save(picture.draw_on_new_figure(chart), out)
    click.echo(f"wrote {out}")
