"""The checks, which look for mistakes in a run's rates. docs/symptoms.md describes each one.

A check is a module with a function `find(run)`. It is given the rates of one optimizer, and yields
a `Symptom` for each mistake that it sees. To add one, add its row to `CHECKS`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lrlog.analysis.curves import Curve
from lrlog.analysis.findings import Finding
from lrlog.analysis.runs import RunLog
from lrlog.analysis.settings import Settings
from lrlog.checks import (
    early,
    flat,
    idle,
    ignored,
    jump,
    negative,
    overridden,
    plateau,
    rebound,
    stuck,
    unfinished,
    vanished,
    zero,
)
from lrlog.checks.symptom import Symptom
from lrlog.common.tags import belongs_to, is_rate

Need = Literal["total_steps", "evidence"]

_ROUNDING_OF_PEAK = 1e-6  # A formula that ends at 0 may miss it by this much in float32.


@dataclass(frozen=True)
class Check:
    """One check.

    Attributes:
        find: It yields the symptoms in one optimizer's rates.
        is_about_shape: Whether it judges the curve's shape. One wrong scheduler often shows to
            several such checks, and only the first of them in `CHECKS` reports it.
        is_per_series: Whether each series that shows the symptom is a mistake of its own.
        needs: What a log must have, or else the check sees little or nothing.
    """

    find: Callable[[RunLog], Iterator[Symptom]]
    is_about_shape: bool = False
    is_per_series: bool = False
    needs: Need | None = None


CHECKS = {
    "ignored": Check(ignored.find, needs="evidence"),
    "jump": Check(jump.find),
    "overridden": Check(overridden.find, needs="evidence"),
    "stuck": Check(stuck.find, is_per_series=True),
    "zero": Check(zero.find, is_about_shape=True),
    "negative": Check(negative.find, is_about_shape=True),
    "rebound": Check(rebound.find, is_about_shape=True),
    "flat": Check(flat.find, is_about_shape=True),
    "unfinished": Check(unfinished.find, is_about_shape=True, needs="total_steps"),
    "plateau": Check(plateau.find, is_about_shape=True, needs="evidence"),
    "vanished": Check(vanished.find, is_about_shape=True),
    "early": Check(early.find, is_about_shape=True, needs="total_steps"),
    "idle": Check(idle.find, is_about_shape=True, needs="evidence"),
}
CODES = tuple(sorted(CHECKS))


def check_run(run: RunLog, total: int | None = None) -> list[Finding]:
    """Return one finding for each mistake: those stored with the run, and those in its curves.

    Args:
        run: The run.
        total: The run's full length, where its log does not have it.
    """
    findings = [
        stored
        for tag in run.curves
        for settings in run.segments(tag)
        for stored in settings.findings
        if stored.tag == tag
    ]
    for optimizers_run in _split_by_optimizer(run, total):
        findings += _run_checks(optimizers_run)
    distinct: list[Finding] = []
    for finding in findings:
        if not any(is_same_mistake(finding, earlier, run) for earlier in distinct):
            distinct.append(finding)
    return sorted(distinct, key=lambda finding: (finding.step, finding.code))


def is_same_mistake(finding: Finding, other: Finding, run: RunLog) -> bool:
    """Return whether two findings in a run come from one mistake, which is reported once."""
    check = CHECKS.get(finding.code)  # A stored finding may have the code of a later version.
    other_check = CHECKS.get(other.code)
    if check and check.is_per_series:
        return (finding.code, finding.tag) == (other.code, other.tag)
    logger, optimizer = _owners_of(finding.tag, run)
    other_logger, other_optimizer = _owners_of(other.tag, run)
    if logger != other_logger:
        return False
    if finding.code == other.code:
        # Several optimizers with the same symptom and cause are taken to share one mistake.
        return optimizer == other_optimizer or finding.cause == other.cause
    if check is None or other_check is None:
        return False
    return check.is_about_shape and other_check.is_about_shape and optimizer == other_optimizer


def unchecked(run: RunLog, total: int | None) -> dict[Need, list[str]]:
    """Return, for each thing that a log lacks, the codes of the checks that need it."""
    settings = run.latest_settings
    has = {
        "total_steps": bool(settings.total_steps) or _total_applies(run, total),
        # Where lrlog watched the optimizer, to have no evidence means that it had no scheduler.
        "evidence": bool(settings.evidence) or settings.sees_checkpoints,
    }
    lacking: dict[Need, list[str]] = {}
    for code in CODES:
        need = CHECKS[code].needs
        if need and not has[need]:
            lacking.setdefault(need, []).append(code)
    return lacking


def _run_checks(run: RunLog) -> Iterator[Finding]:
    awaits_pace = _awaits_pace(run)
    for code, check in CHECKS.items():
        if check.is_about_shape and awaits_pace:
            continue
        for symptom in sorted(check.find(run), key=lambda symptom: symptom.step):
            message = f"{symptom.text} {symptom.cause.text}"
            yield Finding(code, symptom.tag, int(symptom.step), message, symptom.cause.name)


def _awaits_pace(run: RunLog) -> bool:
    """Return whether a live run is in the first few updates, over which the pace is measured.

    A symptom that shows by then must wait, or its cause would depend on when the checks ran.
    """
    evidence = run.evidence
    is_under_way = bool(run.last_steps) and not run.is_over
    return is_under_way and not evidence.pace and run.last_step < (evidence.measured_at or 0)


def _owners_of(tag: str, run: RunLog) -> tuple[str | None, str]:
    """Return the tag prefix of a series' logger, and of its optimizer if there are several."""
    settings = (run.segments(tag) or [Settings()])[-1]
    prefixes = (prefix for prefix in settings.optimizers if belongs_to(prefix, tag))
    return settings.tag, max(prefixes, key=len, default="")


def _total_applies(run: RunLog, total: int | None) -> bool:
    """Return whether a total was given, and the log's steps can be compared with it."""
    if not total:
        return False
    if run.unit == "step":
        # A count without a name may be of samples. If so, it soon passes the total.
        return all(curve.steps[-1] <= total for curve in run.curves.values())
    return run.unit == "update"


def _split_by_optimizer(run: RunLog, total: int | None) -> list[RunLog]:
    """Return a run for each optimizer, with only its rates, and only their finite values."""
    uses_total = _total_applies(run, total)
    runs: dict[tuple[str | None, str], RunLog] = {}
    for tag, curve in run.curves.items():
        is_finite = np.isfinite(curve.values)
        if not is_rate(tag) or not is_finite.any():
            continue
        logger, optimizer = _owners_of(tag, run)
        if (logger, optimizer) not in runs:
            *earlier, latest = run.segments(tag) or [Settings()]
            if uses_total:
                latest = replace(latest, total_steps=total)
            last_step = run.last_steps.get(optimizer, run.last_step)
            empty = replace(run, curves={}, settings=[*earlier, latest], last_step=last_step)
            runs[logger, optimizer] = empty
        part = runs[logger, optimizer]
        finite = curve if is_finite.all() else curve[is_finite]
        part.curves[tag] = _without_rounding_below_zero(finite)
        part.last_step = max(part.last_step, int(finite.steps[-1]))
    return list(runs.values())


def _without_rounding_below_zero(curve: Curve) -> Curve:
    """Replace with 0 the negative values that are only the rounding error of a decay to 0."""
    values = curve.values
    if values.min() >= 0:
        return curve
    peak_so_far = np.maximum.accumulate(values)
    is_rounding = (values < 0) & (values >= -_ROUNDING_OF_PEAK * peak_so_far)
    return replace(curve, values=np.where(is_rounding, 0.0, values))
