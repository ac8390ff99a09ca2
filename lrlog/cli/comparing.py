"""Where two curves part, though each may be known at only some steps, and in float32."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

_MAX_SPEEDUP = 256


class Curve:
    """A series, with what its points imply about the steps between them.

    A point that lies on no regular grid was logged because the rate changed there. So the rate
    did not have that value earlier, and the series is one that logs its changes.
    """

    def __init__(self, values: Mapping[int, float]) -> None:
        self._values = values
        self.steps = sorted(values)
        self.changes = [
            step
            for before, step in itertools.pairwise(self.steps)
            if values[before] != values[step] and not math.isnan(values[step])
        ]
        self.peak = max((abs(v) for v in values.values() if math.isfinite(v)), default=0.0)
        self._is_off_grid = functools.cache(self._find_if_off_grid)

    def at(self, step: int) -> float | None:
        """The value at `step`, where that is known."""
        if step in self._values:
            return self._values[step]
        gap = self._gap(step)
        if gap and self._values[gap[0]] == self._values[gap[1]] and self._logs_changes:
            return self._values[gap[0]]
        return None

    def around(self, step: int) -> tuple[float, float] | None:
        gap = self._gap(step)
        return gap and (self._values[gap[0]], self._values[gap[1]])

    def changed_later(self, step: int) -> bool:
        """Whether the next point after `step` marks the very update at which the rate changed."""
        gap = self._gap(step)
        return gap is not None and self._is_off_grid(gap[1])

    def _gap(self, step: int) -> tuple[int, int] | None:
        index = bisect.bisect_left(self.steps, step)
        return (self.steps[index - 1], self.steps[index]) if 0 < index < len(self.steps) else None

    @functools.cached_property
    def _logs_changes(self) -> bool:
        return any(map(self._is_off_grid, self.changes[:100]))

    def _find_if_off_grid(self, step: int) -> bool:
        """Grids are the multiples of `update_freq`, the last updates of epochs, and the end."""
        first, last = self.steps[0], self.steps[-1]
        for offset in (0, 1):
            for spacing in _divisors(step + offset):
                grid = range(first + 1 + (step - first - 1) % spacing, last + 1, spacing)
                if len(grid) > 1 and all(other in self._values for other in grid):
                    return False
        return step != last


class FormulaCurve(Curve):
    """A schedule: known at every step, and looked at on `steps`."""

    def __init__(self, schedule: Callable[[int], float], steps: Iterable[int]) -> None:
        super().__init__({step: schedule(step) for step in steps})
        self._schedule = schedule

    def at(self, step: int) -> float | None:
        return self._schedule(step) if step >= 0 else None


class Parting(NamedTuple):
    step: int
    a: float
    b: float


class Comparison:
    def __init__(self, a: Curve, b: Curve) -> None:
        self._a, self._b = a, b
        self._peak = max(a.peak, b.peak)
        self.compared: list[int] = []  # the steps at which both are known to agree
        self.parting: Parting | None = None
        for step in sorted({*a.steps, *b.steps}):
            if values := self._values(a, step, b, step):
                if not self._close(*values):
                    self.parting = Parting(step, *values)
                    break
                self.compared.append(step)

    def explanation(self) -> str | None:
        """How one curve is the other, shifted or sped up, if it is."""
        a, b = self._a, self._b
        if self._maps(a, b, 1, 1):
            return (
                "B is A shifted by one step: it shows at step s + 1 what A shows at s (B is late)"
            )
        if self._maps(b, a, 1, 1):
            return (
                "B is A shifted by one step: it shows at step s - 1 what A shows at s (B is early)"
            )
        for speedup in range(2, _MAX_SPEEDUP + 1):
            for names, (fast, slow) in (("AB", (a, b)), ("BA", (b, a))):
                # A scheduler that steps on every batch is read at an update's first or last one.
                if any(self._maps(fast, slow, speedup, shift) for shift in (0, speedup - 1)):
                    return (
                        f"{names[0]} runs {speedup} times too fast for {names[1]}, as when a "
                        "schedule is stepped for each micro-batch or each rank"
                    )
        return None

    def _maps(self, fast: Curve, slow: Curve, factor: int, shift: int) -> bool:
        """Whether `fast(s)` is `slow(factor·s + shift)`, and a change of value shows it."""

        def agreement(fast_steps: Iterable[int], slow_steps: Iterable[int]) -> Iterator[bool]:
            # For a step of `slow`: the first step of `fast` to reach it, and the one before.
            reached = (-((shift - step) // factor) for step in slow_steps)
            for step in itertools.chain(fast_steps, (s - d for s in reached for d in (0, 1))):
                if values := self._values(fast, step, slow, factor * step + shift):
                    yield self._close(*values)

        at_changes = agreement(fast.changes, slow.changes)  # first, as a wrong guess fails at once
        shown = any(self._values(fast, s, slow, factor * s + shift) for s in fast.changes[:1000])
        return shown and all(at_changes) and all(agreement(fast.steps, slow.steps))

    def _values(self, a: Curve, a_step: int, b: Curve, b_step: int) -> tuple[float, float] | None:
        """Both values, where they are known well enough to compare."""
        x, y = a.at(a_step), b.at(b_step)
        if x is None and y is not None:
            x = self._implied(a, a_step, y)
        elif y is None and x is not None:
            y = self._implied(b, b_step, x)
        return None if x is None or y is None else (x, y)

    def _implied(self, curve: Curve, step: int, other: float) -> float | None:
        """The value before the gap, if the gap bears out or rules out the `other` curve's."""
        if around := curve.around(step):
            before, after = around
            if self._close(other, after) and (before == after or curve.changed_later(step)):
                return before
        return None

    def _close(self, x: float, y: float) -> bool:
        if math.isclose(x, y, rel_tol=1e-6) or (math.isnan(x) and math.isnan(y)):
            return True
        # A cosine worked out in float32 ends with the rounding error of its peak.
        return abs(x - y) <= 2e-7 * self._peak and any(
            float(np.float32(v)) == v != 0 for v in (x, y)
        )


def _divisors(number: int) -> Iterator[int]:
    for small in range(1, math.isqrt(max(number, 0)) + 1):
        if number % small == 0:
            yield from (small, number // small)
