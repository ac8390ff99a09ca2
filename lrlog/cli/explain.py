"""`lrlog explain`."""

import json
from collections.abc import Iterator, Sequence

import click
import numpy as np

from lrlog.analysis.curves import Curve
from lrlog.analysis.explaining import Explanation, explain_curve, explain_run
from lrlog.analysis.runs import RunLog
from lrlog.cli import sources
from lrlog.common.messages import printable

_LISTED = 4  # proportional groups


def explain(names: Sequence[str], tags: Sequence[str], as_json: bool) -> None:
    names = names or [sources.latest_journal()]
    runs = [run for name in names for run in sources.load_runs(name, tags)]
    if as_json:
        rows = [_as_json(run, it) for run in runs for it in explain_run(run).values()]
        click.echo(json.dumps(rows, indent=2))
    else:
        for line in sentences(runs[0]) if len(runs) == 1 else _compared(runs):
            click.echo(printable(line))


def sentences(run: RunLog) -> Iterator[str]:
    for tag, multiples in _proportional(run).items():
        explanation = explain_curve(run.curves[tag], run.unit)
        yield f"{tag} {explanation.summary}."
        if multiples:
            yield _multiples(multiples)
        yield explanation.evidence


def _compared(runs: list[RunLog]) -> Iterator[str]:
    """A line for each run, and one for each set of runs that had one schedule."""
    alike: list[tuple[RunLog, str | None, list[str]]] = []
    for run in runs:
        tags = list(_proportional(run))
        found = [explain_curve(run.curves[tag], run.unit) for tag in tags]
        summary = "; ".join(f"{tag} {it.summary}" for tag, it in zip(tags, found, strict=True))
        yield f"{sources.short_name(run)}: {summary}."
        words = summary if len(run.curves) == 1 and found[0].shape not in (None, "warmup") else None
        same = (it for other, own, it in alike if (words and words == own) or _agree(run, other))
        if (group := next(same, None)) is None:
            alike.append((run, words, group := []))
        group.append(sources.short_name(run))
    if len(alike) == 1:
        yield f"All {len(runs)} runs had the same schedule."
    elif len(alike) == len(runs):
        yield "No two runs had the same schedule."
    else:
        yield from (f"The same schedule: {', '.join(it)}." for *_, it in alike if len(it) > 1)


def _agree(a: RunLog, b: RunLog) -> bool:
    """Whether each series has the same points in both."""
    pairs = zip(a.curves.values(), b.curves.values(), strict=False)
    return len(a.curves) == len(b.curves) and all(_factor(*pair) == 1 for pair in pairs)


def _proportional(run: RunLog) -> dict[str, dict[str, float]]:
    """For each series of a shape of its own, the others that are multiples of it."""
    firsts: dict[str, dict[str, float]] = {}
    for tag in run.rate_tags:
        for first, multiples in firsts.items():
            if (factor := _factor(run.curves[first], run.curves[tag])) is not None:
                multiples[tag] = factor
                break
        else:
            firsts[tag] = {}
    return firsts


def _factor(a: Curve, b: Curve) -> float | None:
    if not np.array_equal(a.steps, b.steps) or not 0 < a.values.max() < np.inf:
        return None
    factor = b.values.max() / a.values.max()
    slack = 2e-6 * b.values.max() + 2 * (b.rounding + factor * a.rounding).clip(
        0, 0.005 * b.values.max()
    )
    return float(f"{factor:.5g}") if (np.abs(b.values - factor * a.values) <= slack).all() else None


def _multiples(factors: dict[str, float]) -> str:
    parts = [
        f"{tag} is {'the same' if factor == 1 else f'{factor:g} times that'}"
        for tag, factor in list(factors.items())[:_LISTED]
    ]
    if others := list(factors.values())[_LISTED:]:
        parts.append(f"{len(others)} more are {min(others):g} to {max(others):g} times that")
    return "; ".join(parts) + "."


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
