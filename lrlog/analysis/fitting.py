"""Fits the shapes to points: by least squares, then with round numbers where they do as well."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lrlog import schedules
from lrlog.analysis.curves import Array
from lrlog.analysis.shapes import DEFAULTS, PLACES, RATES, SHAPES, Numbers, Template, line
from lrlog.schedules.base import Schedule

MAX_ERROR = 0.01  # of the peak

_SAMPLE = 200  # points that a fit works on; all of them then judge it
_NOISE = 3e-7  # of the peak: what float32 does


@dataclass(frozen=True)
class Fit:
    """`error` is the largest distance from a point, as a share of the peak."""

    shape: Template
    numbers: Numbers
    error: float

    @property
    def free_numbers(self) -> int:
        unset = DEFAULTS | {"warmup": 0, "period": self.numbers.get("period")}
        return sum(value != unset.get(name) for name, value in self.numbers.items())

    def schedule(self, after_warmup: Schedule | None = None) -> Schedule:
        n = self.numbers
        rest, delay = after_warmup or self.shape.build(n), n.get("delay", 0)
        if n["warmup"] <= 0:
            return schedules.Chain([rest], [], [-n["warmup"]]) if n["warmup"] else rest
        start = n["start" if "start" in n else "peak"]
        if self.shape.ramp is line and not delay and "start" in n and rest(0) == n["peak"]:
            return rest.with_warmup(n["warmup"], start)
        form = schedules.Linear if self.shape.ramp is line else schedules.Cosine
        ramp = form(start, n["warmup"] - delay, n["peak"])
        return schedules.Chain([start, ramp, rest], [delay, n["warmup"]])


def fit(x: Array, y: Array, rounding: float, shapes: Sequence[Template] = SHAPES) -> Fit | None:
    """The simplest shape that is within `rounding` of the points, or else one within 1%."""
    problem = _Problem(x, y)
    exact = min(max(1.5 * rounding / problem.peak, _NOISE), MAX_ERROR)
    near: list[Fit] = []
    with np.errstate(all="ignore"):
        for shape in shapes:
            found = problem.best(shape, exact)
            whole = problem.rounded(found) if found and found.error <= exact else None
            if whole and whole.error <= 2 * exact:
                return whole
            if found and found.error <= MAX_ERROR:
                near.append(found)
        # What only comes near must explain most of the movement, and many points a number.
        limit = min(4 * min((it.error for it in near), default=0), 0.1 * np.ptp(y) / problem.peak)
        for found in (it for it in near if it.error <= max(limit, exact)):
            if (whole := problem.rounded(found)) and len(x) >= 3 * whole.free_numbers:
                return whole
    return None


class _Problem:
    def __init__(self, x: Array, y: Array) -> None:
        self._all, self.peak = (x, y), float(y.max())
        self._top = top = _first_peak(y)
        turns = np.array([0, top, y.argmin(), *np.flatnonzero(np.diff(y) > 0.02 * self.peak)[-5:]])
        near = (turns[:, None] + np.arange(-3, 5)).clip(0, len(x) - 1)
        spread = np.linspace(0, len(x) - 1, _SAMPLE), np.linspace(0, top, _SAMPLE // 10)
        sample = np.unique(np.concatenate([*spread, near.ravel()]).astype(int))
        self._x, self._y = x[sample].astype(float), y[sample]

    def best(self, shape: Template, enough: float) -> Fit | None:
        best = None
        for guess in self._guesses(shape):
            found = self._solve(shape, guess, self._fixed(guess))
            if not best or found.error < best.error:
                best = found
            if best.error <= min(enough, 1e-4):
                break
        return best

    def rounded(self, found: Fit) -> Fit | None:
        """With as many defaults and as few digits as cost no accuracy, judged by all points."""
        fixed = self._fixed(found.numbers)
        free = [it for it in found.numbers if it not in fixed]
        for name in (it for it in DEFAULTS if it in free):
            trial = self._with(found, name, DEFAULTS[name], fixed)
            if trial.error <= max(1.5 * found.error, _NOISE):
                found, fixed = trial, {*fixed, name}
        allowed = max(1.5 * found.error, _NOISE)
        order = ("peak", *PLACES, *free)
        for name in dict.fromkeys(it for it in order if it in free and it not in fixed):
            for value in _rounder(found.numbers[name], name in PLACES):
                if (trial := self._with(found, name, value, fixed)).error <= allowed:
                    break
            found, fixed, allowed = trial, {*fixed, name}, max(allowed, 1.2 * trial.error)
        lengths = (*PLACES, "period")
        numbers = {k: int(v) if k in lengths else float(v) for k, v in found.numbers.items()}
        with contextlib.suppress(ValueError):  # numbers that no schedule takes
            x, y = self._all
            error = np.abs(Fit(found.shape, numbers, 0).schedule()(x) - y).max() / self.peak
            whole = Fit(found.shape, numbers, float(error))
            if error <= MAX_ERROR and whole.free_numbers < len(x):
                return whole
        return None

    def _guesses(self, shape: Template) -> Iterator[Numbers]:
        (x, y), top = self._all, self._top
        if top:
            rise = (y[top - 1] - y[0]) / (x[top - 1] - x[0]) if top > 1 else y[0] / max(x[0], 1)
            held = x[np.flatnonzero(y[:top] == y[0])[-1]]
            ramp = {"start": max(y[0] - rise * x[0], 0), "delay": held if held > x[0] else 0.0}
            sides = (x[top] + x[top - 1]) / 2, (x[top] + x[min(top + 1, len(x) - 1)]) / 2
            beginnings = [ramp | {"warmup": side} for side in sides]
        elif shape.ramp is line:  # a log may count from 1, begin late, or show the next rate
            is_first_row = 0 < x[0] <= np.diff(x[:2]).max(initial=0)
            beginnings = [{"warmup": it} for it in dict.fromkeys((0, x[0] * is_first_row, -1))]
        else:
            return
        for own in shape.guesses(x[top:].astype(float), y[top:]):
            yield from (beginning | {"peak": self.peak} | own for beginning in beginnings)

    def _fixed(self, numbers: Numbers) -> set[str]:
        return {"period"} if "start" in numbers else {"period", "warmup"}

    def _with(self, found: Fit, name: str, value: float, fixed: Collection[str]) -> Fit:
        return self._solve(found.shape, found.numbers | {name: value}, {*fixed, name})

    def _solve(self, shape: Template, guess: Numbers, fixed: Collection[str]) -> Fit:
        """Levenberg and Marquardt's method, with no number below 0."""
        names = [name for name in guess if name not in fixed]
        sizes = dict.fromkeys(RATES, self.peak) | dict.fromkeys(PLACES, self._x[-1] + 1)
        scale = np.array([sizes.get(name, 1.0) for name in names])

        def misses(rows: Array) -> Array:
            trials = dict(zip(names, (rows * scale).T[:, :, None], strict=True))
            values = shape.at(guess | trials, self._x[None])
            return np.nan_to_num((values - self._y) / self.peak, nan=9, posinf=9, neginf=9)

        now = np.array([guess[name] for name in names]) / scale
        miss, dampings = misses(now[None])[0], np.geomspace(1e-14, 10, 9)[:, None]
        for _ in range(100 if names else 0):
            slopes = (misses(now + 1e-8 * np.eye(len(now))) - miss) / 1e-8
            slopes[(now <= 0) & (slopes @ miss > 0)] = 0
            left, strengths, right = np.linalg.svd(slopes, full_matrices=False)
            moves = (strengths / (strengths**2 + dampings) * (right @ miss)) @ left.T
            tried = misses(trials := (now - moves).clip(0))
            costs = (tried**2).sum(axis=1)
            gain = 1 - costs.min() / (miss @ miss)
            if gain > 0:
                now, miss = trials[costs.argmin()], tried[costs.argmin()]
            if not gain > 3e-4 or costs.min() < 1e-22:
                break
        numbers = guess | dict(zip(names, now * scale, strict=True))
        return Fit(shape, numbers, float(np.abs(miss).max()))


def _first_peak(y: Array) -> int:
    """Where the first rise ends. Between two looks, a later cycle may seem a little higher."""
    falls = np.flatnonzero(y < np.maximum.accumulate(y) - 0.2 * y.max())
    return int(y[: falls[0] if len(falls) else None].argmax())


def _rounder(value: float, is_whole: bool) -> list[float]:
    """With ever more digits."""
    values = [float(f"{value:.{digits}g}") for digits in range(1, 10)]
    return list(dict.fromkeys(round(it) if is_whole else it for it in values))
