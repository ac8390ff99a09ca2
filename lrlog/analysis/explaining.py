"""Names the schedule that a curve shows, in a sentence."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lrlog import schedules
from lrlog.analysis.curves import Curve, surviving
from lrlog.analysis.fitting import MAX_ERROR, Fit, fit
from lrlog.analysis.runs import RunLog
from lrlog.analysis.shapes import CONSTANT, RATES
from lrlog.schedules.base import Schedule

_FEW_LEVELS, _MAX_LEVELS, _MAX_HELD = 5, 30, 5000
_LISTED_DROPS = 6
_PARTS = 100  # of a step


@dataclass(frozen=True)
class Explanation:
    """What schedule a series shows. `str` gives it in words.

    Attributes:
        shape: constant, linear, cosine, polynomial, exponential, inverse-sqrt, step, one-cycle,
            restarts or warmup-stable-decay, each with or without a warmup; warmup if there is
            nothing else; None if the points do not tell.
        schedule: One that gives these points at these steps, or None.
        error: Its largest distance from a point, as a share of the peak.
    """

    shape: str | None
    schedule: Schedule | None
    error: float | None
    tag: str = ""
    summary: str = ""  # what the rate does, as a sentence without its subject
    evidence: str = ""

    def __str__(self) -> str:
        return f"{self.tag} {self.summary}.\n{self.evidence}"


def explain_run(run: RunLog) -> dict[str, Explanation]:
    """Series that are equal are fitted once."""
    known: dict[bytes, Explanation] = {}
    explanations = {}
    for tag in run.rate_tags:
        curve = run.curves[tag]
        if (key := curve.steps.tobytes() + curve.values.tobytes()) not in known:
            known[key] = explain_curve(curve, run.unit)
        explanations[tag] = replace(known[key], tag=tag)
    return explanations


def explain_curve(logged: Curve, unit: str) -> Explanation:
    ending = f"The log ends at {unit} {logged.steps[-1]:,}."
    curve, found = _with_corners(logged), None
    if np.isfinite(curve.values).all() and curve.values.min() >= 0 and len(curve) > 1:
        found = _explained(curve, unit)
    if found and found.schedule:
        peak = curve.values.max() or 1
        error = float(np.abs(found.schedule(curve.steps) - curve.values).max() / peak)
        if error <= MAX_ERROR:
            within = f"within {_percent(error)} of the peak at all {len(logged):,} points"
            return replace(found, error=error, evidence=f"{ending} The fit is {within}.")
    values, top = logged.values, np.nan_to_num(logged.values, nan=-math.inf).argmax()
    summary = (
        f"begins at {values[0]:.6g}, is highest at {unit} {logged.steps[top]:,} with "
        f"{values[top]:.6g}, and ends at {values[-1]:.6g}"
    )
    evidence = f"{ending} lrlog cannot tell the schedule from its {_count(len(logged), 'point')}."
    return Explanation(None, None, None, summary=summary, evidence=evidence)


def _explained(curve: Curve, unit: str) -> Explanation | None:
    x, y, rounding = curve.steps, curve.values, float(curve.rounding.max())
    if not np.ptp(y):
        return Explanation("constant", schedules.Constant(y[0]), 0, summary=f"stays at {y[0]:.6g}")
    stairs = _stairs(curve, unit)
    levels = y[y.argmax() :][curve[y.argmax() :].changes()]
    if stairs and (len(levels) <= _FEW_LEVELS or (levels[1:] < 0.75 * levels[:-1]).all()):
        return stairs
    held = _held(curve, unit)
    if held or not (found := fit(x, y, rounding)):
        return held or stairs or _between_steps(curve, unit)
    if found.shape is CONSTANT and found.numbers["warmup"] >= x[-1] - 1 and y[-1] > y[-2]:
        summary = f"warms up from {y[0]:.6g}, and is still rising at {y[-1]:.6g}"
        return Explanation("warmup", found.schedule(), None, summary=summary)
    name, n = found.shape.name, found.numbers
    if name == "linear" and n.get("start", 0) > n["peak"] / 200 and n["warmup"] > 0.15 * n["total"]:
        name = "one-cycle"  # of straight lines
    return Explanation(name, found.schedule(), None, summary=_words(found, unit))


def _stairs(curve: Curve, unit: str) -> Explanation | None:
    """Drops between values that hold, each larger than rounding could make it."""
    top = int(curve.values.argmax())
    drops = curve[top:].changes()[1:] + top
    x, y, rounding = curve.steps, curve.values, curve.rounding
    is_clear = np.abs(y[drops] - y[drops - 1]) > 1.01 * (rounding[drops] + rounding[drops - 1])
    are_held = (np.diff([top, *drops[:_MAX_LEVELS]]) > 1).sum() >= 0.75 * len(drops)
    if not (0 < len(drops) < _MAX_LEVELS and is_clear.all() and are_held):
        return None
    first = fit(x[: drops[0]], y[: drops[0]], float(rounding.max()), [CONSTANT])
    if not first or first.free_numbers + 2 * len(drops) >= len(curve):
        return None
    places = [_roundest(x[index - 1] + 1, x[index]) for index in drops]
    boundaries = [place - first.numbers["warmup"] - 1 for place in places]
    values = [first.numbers["peak"], *(float(f"{value:.7g}") for value in y[drops])]
    listed = [f"{it:.6g} at {unit} {place:,}" for it, place in zip(values[1:], places, strict=True)]
    if len(listed) > _LISTED_DROPS:
        listed[_LISTED_DROPS - 1 : -1] = [f"{len(listed) - _LISTED_DROPS} more values"]
    verb = "drops" if (np.diff(values) < 0).all() else "steps"
    summary = f"{_beginning(first, unit)}, then {verb} to {', to '.join(listed)}"
    schedule = first.schedule(schedules.Piecewise(boundaries, values))
    return Explanation("step", schedule, None, summary=summary)


def _held(curve: Curve, unit: str) -> Explanation | None:
    """A shape that is stepped at even intervals, as once an epoch."""
    changes = curve.changes()
    if not _FEW_LEVELS < len(changes) <= _MAX_HELD:
        return None
    starts, spacing = curve.steps[changes[1:]], np.diff(curve.steps)[changes[1:] - 1].max()
    counts = np.round(np.diff(starts) / np.median(np.diff(starts)))
    period = (starts[-1] - starts[0]) / counts.sum()
    numbers = round(starts[0] / period) + np.append([-1, 0], np.cumsum(counts)).astype(int)
    is_even = np.abs(numbers[1:] * period - starts).max() <= 1.5 * spacing
    are_held = (np.diff(changes) > 1).mean() > 0.9
    if not (
        is_even and are_held and numbers[0] >= 0 and counts.min() > 0 and (counts == 1).mean() > 0.9
    ):
        return None
    if not (found := fit(numbers, curve.values[changes], float(curve.rounding.max()))):
        return None
    schedule = schedules.Piecewise((starts - 1).tolist(), found.schedule()(numbers).tolist())
    summary = f"{_words(found, unit, period)}, holding each value for {_count(period, unit)}"
    return Explanation(found.shape.name, schedule, None, summary=summary)


def _between_steps(curve: Curve, unit: str) -> Explanation | None:
    """In a log that counts rows or epochs, a warmup may end between two of them."""
    if unit not in ("row", "epoch") or len(curve) > _MAX_HELD:
        return None
    if not (found := fit(curve.steps * _PARTS, curve.values, float(curve.rounding.max()))):
        return None
    values = found.schedule()(curve.steps * _PARTS).tolist()
    schedule = schedules.Piecewise(curve.steps[:-1].tolist(), values)
    return Explanation(found.shape.name, schedule, None, summary=_words(found, unit, 1 / _PARTS))


def _with_corners(curve: Curve) -> Curve:
    """With a point before each change, where the log says that the value held until then."""
    held = np.flatnonzero((curve.gaps[1:] == 0) & (np.diff(curve.steps) > 1))
    both = curve.followed_by(replace(curve[held], steps=curve.steps[held + 1] - 1))
    return surviving(both[np.argsort(both.steps)]) if len(held) else curve


def _words(found: Fit, unit: str, period: float = 1) -> str:
    words = {
        name: f"{value:.6g}" if name in RATES else f"{value:.9g}"
        for name, value in found.numbers.items()
    }
    for name in found.numbers.keys() & {"stable", "total"}:
        words[name] = f"{unit} {_shown(found.numbers[name] * period)}"
    for name in found.numbers.keys() & {"length", "period"}:
        words[name] = _count(found.numbers[name] * period, unit)
    return f"{_beginning(found, unit, period)}, then {found.shape.phrase.format(**words)}"


def _beginning(found: Fit, unit: str, period: float = 1) -> str:
    n = found.numbers
    if "start" not in n:
        return f"begins at {n['peak']:.6g}"
    start = f" from {n['start']:.6g}" if n["start"] else ""
    return f"warms up for {_count(n['warmup'] * period, unit)}{start} to {n['peak']:.6g}"


def _roundest(low: int, high: int) -> int:
    multiples = (int(high) // 10**zeros * 10**zeros for zeros in range(18, -1, -1))
    return int(next(it for it in multiples if it >= low))


def _count(number: float, noun: str) -> str:
    return f"{_shown(number)} {noun}{'' if _shown(number) == '1' else 's'}"


def _shown(number: float) -> str:
    return f"{number:.3g}" if number < 100 else f"{round(number):,}"


def _percent(share: float) -> str:
    """Rounded up."""
    return f"{max(math.ceil(share * 10_000), 1) / 100:g}%"
