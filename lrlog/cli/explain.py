"""`lrlog explain`, which says what the rates of one or more runs do."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click
import numpy as np

from lrlog.analysis.curves import Curve
from lrlog.analysis.explaining import Explanation, explain_curve, explain_run
from lrlog.analysis.runs import RunLog
from lrlog.cli import sources
from lrlog.common.messages import printable

# This many groups that are multiples of another are named. The rest are counted.
_MAX_LISTED_GROUPS = 4

# Two series are proportional within this share of the peak, which allows for both being float32.
_FLOAT_TOLERANCE = 2e-6

# Their rounding is allowed on top of that, up to this share of the peak. With more, two short logs
# of different rates would pass.
_MAX_ROUNDING = 0.01

# A factor between two series has at most this many digits, which float32 values still support.
_MAX_FACTOR_DIGITS = 5


@dataclass(frozen=True)
class _ExplainedRun:
    """A run, with an explanation for each of its series that is no multiple of an earlier one."""

    run: RunLog
    explanations: list[Explanation]


def explain(names: Sequence[str], tags: Sequence[str], as_json: bool) -> None:
    """Explain the runs at `names`, or the latest journal if there are no names."""
    names = names or [sources.latest_journal()]
    runs = [run for name in names for run in sources.load_runs(name, tags)]
    if as_json:
        rows = [_as_json(run, found) for run in runs for found in explain_run(run).values()]
        click.echo(json.dumps(rows, indent=2))
        return
    lines = sentences(runs[0]) if len(runs) == 1 else _compare_runs(runs)
    for line in lines:
        click.echo(printable(line))


def sentences(run: RunLog) -> Iterator[str]:
    """Yield the lines that explain one run. Groups that are proportional share an explanation."""
    for tag, factors in _proportional_groups(run).items():
        explanation = explain_curve(run.curves[tag], run.unit, tag)
        yield explanation.sentence
        if factors:
            yield _describe_multiples(factors)
        yield explanation.evidence


def _compare_runs(runs: Sequence[RunLog]) -> Iterator[str]:
    """Yield a line for each run, and then lines that say which runs had the same schedule."""
    families: list[list[_ExplainedRun]] = []
    for run in runs:
        tags = _proportional_groups(run)
        explanations = [explain_curve(run.curves[tag], run.unit, tag) for tag in tags]
        text = " ".join(explanation.sentence for explanation in explanations)
        yield f"{sources.short_name(run)}: {text}"

        explained = _ExplainedRun(run, explanations)
        for family in families:
            if _had_same_schedule(family[0], explained):
                family.append(explained)
                break
        else:
            families.append([explained])

    if len(families) == 1:
        yield f"All {len(runs)} runs had the same schedule."
    elif len(families) == len(runs):
        yield "No two runs had the same schedule."
    else:
        for family in families:
            if len(family) > 1:
                names = ", ".join(sources.short_name(member.run) for member in family)
                yield f"The same schedule: {names}."


def _had_same_schedule(a: _ExplainedRun, b: _ExplainedRun) -> bool:
    """Tell whether two runs have the same points, or a single series each of the same schedule."""
    curves_a = list(a.run.curves.values())
    curves_b = list(b.run.curves.values())
    if len(curves_a) != len(curves_b) or a.run.unit != b.run.unit:
        return False
    if all(_factor_between(*pair) == 1 for pair in zip(curves_a, curves_b, strict=True)):
        return True

    first = a.explanations[0]
    second = b.explanations[0]
    # A warmup alone does not show what would have followed it.
    has_known_shape = first.shape == second.shape and first.shape not in (None, "warmup")
    if len(curves_a) > 1 or not has_known_shape:
        return False
    if first.schedule == second.schedule:
        return True
    if first.shape == "step":
        return False  # the points so far do not show where the later drops would have been
    # For a smooth shape that is stepped once an epoch, `schedule` lists the logged levels, and so
    # differs if one run stopped early. The shorter run must then be a part of the longer one.
    shorter, longer = sorted((curves_a[0], curves_b[0]), key=lambda curve: curve.steps[-1])
    expected = longer.held_at(shorter.steps)
    return np.allclose(shorter.values, expected, rtol=_FLOAT_TOLERANCE, atol=0)


def _proportional_groups(run: RunLog) -> dict[str, dict[str, float]]:
    """Map each series that is no multiple of an earlier one to its multiples, with the factors."""
    groups: dict[str, dict[str, float]] = {}
    for tag in run.rate_tags:
        for earlier_tag, factors in groups.items():
            factor = _factor_between(run.curves[earlier_tag], run.curves[tag])
            if factor is not None:
                factors[tag] = factor
                break
        else:
            groups[tag] = {}
    return groups


def _factor_between(a: Curve, b: Curve) -> float | None:
    """Return the factor by which `b` is a multiple of `a`, or else None."""
    peak_a = a.values.max()
    peak_b = b.values.max()
    if not np.array_equal(a.steps, b.steps) or not 0 < peak_a < np.inf:
        return None
    factor = peak_b / peak_a
    # The rounding counts twice: at the point itself, and at the peaks that gave the factor.
    rounding = 2 * (b.rounding + factor * a.rounding)
    tolerance = _FLOAT_TOLERANCE * peak_b + np.minimum(rounding, _MAX_ROUNDING * peak_b)
    is_proportional = (np.abs(b.values - factor * a.values) <= tolerance).all()
    if not is_proportional:
        return None
    if not factor:
        return 0.0
    # The factor is known as well as the two peaks are.
    peak_rounding = a.rounding[a.values.argmax()] / peak_a + b.rounding[b.values.argmax()] / peak_b
    return _shortest(factor, _FLOAT_TOLERANCE + min(peak_rounding, _MAX_ROUNDING))


def _shortest(factor: float, tolerance: float) -> float:
    """Round a factor to the fewest digits that stay within a relative tolerance.

    Rounding alone never makes it 1, because equal rates would have been printed alike.
    """
    for digits in range(1, _MAX_FACTOR_DIGITS):
        rounded = float(f"{factor:.{digits}g}")
        allowed = _FLOAT_TOLERANCE if rounded == 1 else tolerance
        if math.isclose(rounded, factor, rel_tol=allowed):
            return rounded
    return float(f"{factor:.{_MAX_FACTOR_DIGITS}g}")


def _describe_multiples(factors: dict[str, float]) -> str:
    """Say how some series relate to the series that has just been explained."""
    clauses = []
    for tag, factor in list(factors.items())[:_MAX_LISTED_GROUPS]:
        # A single factor is a range whose two ends are equal.
        clauses.append(f"{tag} is {_relation(factor, factor)}")
    if unlisted := list(factors.values())[_MAX_LISTED_GROUPS:]:
        subject = "1 more is" if len(unlisted) == 1 else f"{len(unlisted)} more are"
        clauses.append(f"{subject} {_relation(min(unlisted), max(unlisted))}")
    return "; ".join(clauses) + "."


def _relation(lowest_factor: float, highest_factor: float) -> str:
    if lowest_factor != highest_factor:
        return f"{lowest_factor:g} to {highest_factor:g} times that"
    return "the same" if lowest_factor == 1 else f"{lowest_factor:g} times that"


def _as_json(run: RunLog, explanation: Explanation) -> dict[str, object]:
    return {
        "run": sources.short_name(run),
        "tag": explanation.tag,
        "unit": run.unit,
        "shape": explanation.shape,
        "schedule": explanation.schedule.to_dict() if explanation.schedule else None,
        "error": explanation.error,
        "text": str(explanation),
    }
