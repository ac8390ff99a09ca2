"""Where two curves part, though each may be known at only some steps, and in float32."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from lrlog.analysis.bounds import Bounds, Comparable
from lrlog.analysis.curves import Array

_SMALL_FACTORS = range(2, 65)  # tried one by one; a larger one is estimated


class Difference(NamedTuple):
    step: int
    a: float
    b: float


class Comparison:
    """`epoch` is the number of updates in one, if that is known."""

    def __init__(self, a: Comparable, b: Comparable, epoch: int | None = None) -> None:
        self._a, self._b, self._epoch = a, b, epoch
        self._peak = max(a.peak, b.peak)
        self.first_difference: Difference | None = None
        self.compared: tuple[int, int] | None = None  # the first and last step known to both
        first, last = max(a.first, b.first), min(a.last, b.last)
        for steps in itertools.chain(a.telling_steps(first, last), b.telling_steps(first, last)):
            x, y = a.at(steps), b.at(steps)
            if len(both := steps[x.known & y.known]):
                ends = int(both[0]), int(both[-1]), *(self.compared or ())
                self.compared = min(ends), max(ends)
            for index in np.flatnonzero(self._differ(x, y))[:1]:
                found = Difference(int(steps[index]), float(x.value[index]), float(y.value[index]))
                self.first_difference = min(
                    found, self.first_difference or found, key=lambda one: one.step
                )

    def explanation(self) -> str | None:
        """How one curve is the other on another clock, if it is."""
        a, b = self._a, self._b
        for late, early, sign, word in ((b, a, "+", "late"), (a, b, "-", "early")):
            if self._maps(late, early, lambda steps: steps - 1):
                return (
                    f"B is A shifted by one step: it shows at step s {sign} 1 what A shows at s "
                    f"(B is {word})"
                )
        pairs = (("A", "B", a, b), ("B", "A", b, a))
        for name, other, slow, fast in pairs:
            for length in self._epoch_lengths(slow, fast):
                if self._maps(slow, fast, lambda steps, k=length: steps // k):  # type: ignore[misc]
                    return (
                        f"{name} runs {length} times too slowly for {other}, as when a schedule "
                        f"that counts updates is stepped once an epoch of {length} updates"
                    )
        for is_last, (name, other, fast, slow) in itertools.product((False, True), pairs):
            # A scheduler that steps on every batch is read at an update's first or last one.
            for factor in self._factors(fast, slow):
                shift = is_last * (factor - 1)
                if self._maps(fast, slow, lambda steps, k=factor, s=shift: k * steps + s):  # type: ignore[misc]
                    return (
                        f"{name} runs {factor} times too fast for {other}, as when a schedule is "
                        "stepped for each micro-batch or each rank"
                    )
        return None

    def _epoch_lengths(self, slow: Comparable, fast: Comparable) -> list[int]:
        """Without a known epoch, stairs where the other curve is smooth show its length."""
        if self._epoch and self._epoch > 1:
            return [self._epoch]
        stairs, smooth = _changes(slow)[0][:3], _changes(fast)[0][:3]
        is_smooth = len(smooth) == 3 and smooth[2] - smooth[0] == 2
        return [int(k) for k in np.diff(stairs, prepend=0) if k > 1] if is_smooth else []

    def _factors(self, fast: Comparable, slow: Comparable) -> Iterator[int]:
        """First, by where the slow curve has the values that the fast one changes to."""
        (steps, values), (slow_steps, slow_values) = _changes(fast), _changes(slow)
        for step, value in zip(steps[:4], values[:4], strict=True) if len(slow_steps) else ():
            nearest = slow_steps[np.abs(slow_values - value).argmin()]
            if (factor := round(int(nearest) / int(step))) > 1:
                yield factor
        yield from _SMALL_FACTORS

    def _maps(self, own: Comparable, other: Comparable, clock: Callable[[Array], Array]) -> bool:
        """Whether `own(s)` is `other(clock(s))`, and a change of value shows it."""
        seen: set[float] = set()
        for steps in _few_first(own.telling_steps(own.first, own.last)):
            x, y = own.at(steps), other.at(clock(steps))
            if self._differ(x, y).any():
                return False
            if len(values := x.value[x.known & y.known]):
                seen |= {values.min(), values.max()}
        return bool(seen) and max(seen) - min(seen) > 1e-5 * self._peak

    def _differ(self, x: Bounds, y: Bounds) -> Array:
        with np.errstate(all="ignore"):
            slack = 1e-6 * np.maximum(np.abs(x.value), np.abs(y.value))
            # A cosine worked out in float32 ends with the rounding error of its peak.
            is_single = _is_float32(x.value) | _is_float32(y.value)
            slack = np.where(is_single, np.maximum(slack, 2e-7 * self._peak), slack) + 1e-37
            overlap = (x.low <= y.high + slack) & (y.low <= x.high + slack) & np.isfinite(slack)
        agree = overlap | (x.value == y.value) | (np.isnan(x.value) & np.isnan(y.value))
        return x.known & y.known & ~agree


def _is_float32(values: Array) -> Array:
    return (values.astype(np.float32) == values) & (values != 0)


def _changes(curve: Comparable) -> tuple[Array, Array]:
    """Within its first chunk: the steps at which it has a new value, and those values."""
    steps = next(curve.telling_steps(curve.first, min(curve.end, curve.first + 10**6)))
    bounds = curve.at(steps)
    steps, values = steps[bounds.known], bounds.value[bounds.known]
    is_new = (values[1:] != values[:-1]) & np.isfinite(values[1:])
    return steps[1:][is_new], values[1:][is_new]


def _few_first(chunks: Iterator[Array]) -> Iterator[Array]:
    """So that a wrong guess fails at little cost."""
    first = next(chunks)
    return itertools.chain([first[:: len(first) // 500 + 1], first], chunks)
