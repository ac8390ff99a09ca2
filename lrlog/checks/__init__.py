"""The checks. Each file here is one: its name is its code, and its docstring its page.

A check is a function `find(run)` of one optimizer's rates, which yields what it has `Seen`. It may
also set these:

- `RANK`: the checks that have one see symptoms of the same mistake, and the lowest tells it.
- `FOR_EACH_SERIES`: it may find something in each series, and not once for all.
- `NEEDS`: the setting without which it sees nothing, or little.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lrlog.analysis.causes import Cause
from lrlog.analysis.curves import Curve
from lrlog.analysis.findings import Finding
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.tags import belongs_to, is_rate

CODES = tuple(module.name for module in pkgutil.iter_modules(__path__))


class Seen(NamedTuple):
    tag: str
    step: int
    symptom: str
    cause: Cause


def check_run(run: RunLog, total: int | None = None) -> list[Finding]:
    """One finding for each mistake: those that were stored with the run, and those of its curves.

    `total` is the run's full length, where its log does not have it.
    """
    findings = [
        stored
        for tag in run.curves
        for settings in run.segments(tag)
        for stored in settings.findings
        if stored.tag == tag
    ]
    for own in _by_optimizer(run, total):
        for code in sorted(CODES, key=lambda code: _attribute(code, "RANK", 0)):
            for tag, step, symptom, cause in sorted(_check(code).find(own), key=lambda it: it.step):
                message = f"{'looking ahead, ' * run.is_planned}{symptom}. {cause.text}"
                findings.append(Finding(code, tag, int(step), message, cause.name))
    distinct: list[Finding] = []
    for finding in findings:
        if not any(is_same_mistake(finding, other, run) for other in distinct):
            distinct.append(finding)
    return sorted(distinct, key=lambda finding: (finding.step, finding.code))


def is_same_mistake(one: Finding, other: Finding, run: RunLog) -> bool:
    if _attribute(one.code, "FOR_EACH_SERIES"):
        return one[:2] == other[:2]
    (logger, optimizer), (others_logger, others_optimizer) = (
        _prefixes(run, it.tag) for it in (one, other)
    )
    if one.code == other.code:
        return logger == others_logger and (
            optimizer == others_optimizer or one.cause == other.cause
        )
    are_ranked = _attribute(one.code, "RANK") and _attribute(other.code, "RANK")
    return bool(are_ranked) and (logger, optimizer) == (others_logger, others_optimizer)


def unchecked(run: RunLog, total: int | None) -> dict[str, list[str]]:
    """By the setting that a run lacks, the checks that need it."""
    lacking: dict[str, list[str]] = {}
    for code in CODES:
        need = _attribute(code, "NEEDS")
        if need and not (getattr(run.latest_settings, need) or (need == "total_steps" and total)):
            lacking.setdefault(need, []).append(code)
    return lacking


def _check(code: str) -> Any:
    return importlib.import_module(f"{__name__}.{code}")


def _attribute(code: str, name: str, default: Any = None) -> Any:
    """A stored finding may be of a later version's code."""
    return getattr(_check(code), name, default) if code in CODES else default


def _prefixes(run: RunLog, tag: str) -> tuple[str | None, str]:
    """Of a series' logger, and of its optimizer where there are several."""
    settings = (run.segments(tag) or [Settings()])[-1]
    own = (it for it in settings.optimizers if belongs_to(it, tag))
    return settings.tag, max(own, key=len, default="")


def _by_optimizer(run: RunLog, total: int | None) -> Iterator[RunLog]:
    """The rates of each, without values that are not finite."""
    runs: dict[object, RunLog] = {}
    for tag, curve in run.curves.items():
        is_finite = np.isfinite(curve.values)
        if not is_rate(tag) or not is_finite.any():
            continue
        if (key := _prefixes(run, tag)) not in runs:
            *earlier, latest = run.segments(tag) or [Settings()]
            if total and run.unit == "update":
                latest = replace(latest, total_steps=total)
            last = run.last_steps.get(key[1], run.last_step)
            runs[key] = replace(run, curves={}, settings=[*earlier, latest], last_step=last)
        own = runs[key]
        own.curves[tag] = _at_its_floor(curve if is_finite.all() else curve[is_finite])
        own.last_step = max(own.last_step, int(own.curves[tag].steps[-1]))
    return iter(runs.values())


def _at_its_floor(curve: Curve) -> Curve:
    """A formula that ends at 0 may end a rounding error below it."""
    if (values := curve.values).min() >= 0:
        return curve
    is_zero = (values < 0) & (values >= -1e-6 * np.maximum.accumulate(values))
    return replace(curve, values=np.where(is_zero, 0.0, values))
