"""`lrlog diff`."""

from collections.abc import Sequence
from pathlib import Path

import click

from lrlog.cli import sources
from lrlog.cli.comparing import Comparison, Curve, FormulaCurve
from lrlog.driving import Plan
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import Schedule
from lrlog.tags import DEFAULT_STEM, group_suffix

_MAX_PROBES = 500_000  # steps at which a schedule is looked at, besides the run's own


def diff(
    a: str, b: str, tags: Sequence[str], steps_per_epoch: int | None, initial_lr: float | None
) -> bool:
    """Print how the two compare, and return whether they are the same."""
    if len(tags) > 2:
        raise ValueError("give --tag once for both, or twice: for A and for B")
    plans = {name: sources.load_plan(Path(name)) for name in (a, b) if sources.is_plan(name)}
    runs = _runs({0: a, 1: b}, plans, tags)
    if not runs:
        raise ValueError("both are schedules; one of the two must be a run")
    curves = {
        side: {tag: Curve({p.step: p.value for p in points}) for tag, points in run.items()}
        for side, run in runs.items()
    }
    for side, name in enumerate((a, b)):
        if name in plans:
            curves[side] = _planned(plans[name], runs[1 - side], steps_per_epoch, initial_lr)

    first, second = curves[0], curves[1]
    common = [tag for tag in first if tag in second]
    if not common:
        if len(first) > 1 or len(second) > 1:
            raise ValueError(
                f"no tag in common: A has {', '.join(first)}; B has {', '.join(second)}. "
                "Choose with --tag, twice"
            )
        return _compare(" and ".join([*first, *second]), *first.values(), *second.values())
    same = [_compare(tag, first[tag], second[tag]) for tag in common]
    for tag in [*first, *second]:
        if tag not in common and not plans:
            click.echo(f"{tag}: different, only in {'A' if tag in first else 'B'}")
            same.append(False)
    return all(same)


def _runs(
    names: dict[int, str], plans: dict[str, Plan], tags: Sequence[str]
) -> dict[int, sources.Run]:
    """By side. One --tag may fit one side only; the other then shows lrlog's own rate."""
    runs = {}
    for side, name in names.items():
        if name not in plans:
            runs[side] = sources.load_run(name, tags[side : side + 1] if len(tags) == 2 else tags)
    for side, run in runs.items():
        if not run and len(tags) == 1 and any(runs.values()):
            runs[side] = sources.load_run(names[side], [DEFAULT_STEM])
        if not runs[side]:
            raise sources.no_points(names[side], tags)
    return runs


def _planned(
    plan: Plan, run: sources.Run, steps_per_epoch: float | None, initial_lr: float | None
) -> dict[str, Curve]:
    """What the plan asks for, under the tags of the run."""
    main_tag = DEFAULT_STEM if DEFAULT_STEM in run else next(iter(run))
    points = run[main_tag]
    if isinstance(plan, Recipe) and not steps_per_epoch:
        whole_epochs = list(sources.epoch_ends(points).items())[:-1]
        if not whole_epochs:
            raise ValueError("the run does not show how long an epoch is; give --steps-per-epoch")
        epoch, updates = whole_epochs[-1]
        steps_per_epoch = updates / (epoch + 1)
    curves: dict[str, Curve] = {}
    for group in sources.groups_of(plan):
        if (tag := main_tag + group_suffix(group, None)) in run:
            start = run[tag][0].value if initial_lr is None else initial_lr
            schedule = sources.schedule_of(plan, steps_per_epoch or 1, start, group)
            curves[tag] = FormulaCurve(schedule, _probes(schedule, [p.step for p in run[tag]]))
    return curves


def _probes(schedule: Schedule, steps: list[int]) -> set[int]:
    span = range(steps[0], steps[-1] + 1)
    phases = {start for start, _ in schedule._phases() if start in span}
    return {*steps, *span[:: len(span) // _MAX_PROBES + 1], *phases}


def _compare(name: str, a: Curve, b: Curve) -> bool:
    comparison = Comparison(a, b)
    if parting := comparison.parting:
        click.echo(
            f"{name}: different, first at step {parting.step}: "
            f"A has {parting.a:.7g}, B has {parting.b:.7g}"
        )
        if explanation := comparison.explanation():
            click.echo(f"  {explanation}")
        return False
    spans = [f"{curve.steps[0]} to {curve.steps[-1]}" for curve in (a, b)]
    if not (steps := comparison.compared):
        if explanation := comparison.explanation():
            click.echo(f"{name}: different. {explanation}")
            return False
        raise ValueError(f"{name}: no step to compare at; A covers {spans[0]}, B {spans[1]}")
    click.echo(f"{name}: the same at all {len(steps)} steps compared, {steps[0]} to {steps[-1]}")
    if spans[0] != spans[1]:
        click.echo(f"  A covers steps {spans[0]}, and B {spans[1]}")
    return True
