"""Finds the first step at which two curves differ, and whether a wrong clock explains it.

Two curves agree at a step if their bounds overlap there, after allowing for floating-point error.
Many differences come from stepping the right schedule at the wrong moments. To recognise those,
each common mistake is written as a `_Clock`, which maps the steps of one curve to steps of the
other. A mistake explains the difference if the curves agree under its clock.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lrlog.analysis.bounds import Bounds, Comparable
from lrlog.analysis.curves import Bools, Floats, Ints

# Values within a millionth of each other are the same. That is about eight float32 roundings.
_RELATIVE_TOLERANCE = 1e-6

# A cosine that is worked out in float32 ends with the rounding error of its peak, which is up to
# 1.2e-7 of the peak for each operation.
_FLOAT32_SHARE_OF_PEAK = 2e-7

# Just above 1.2e-38, the smallest normal float32. A tracker may store less than that as 0.
_FLOAT32_UNDERFLOW = 1e-37

# A constant curve agrees with itself under any clock. So a clock counts only if the compared
# values vary by this share of the peak, which is ten times the tolerance.
_MIN_VARIATION = 1e-5

# The usual numbers of micro-batches and ranks, which are all tried. A larger factor is estimated.
_SMALL_FACTORS = range(2, 65)

# An epoch's length or a factor is estimated from a curve's first changes, within this many steps.
_CHANGES_FOR_EPOCH = 3
_CHANGES_FOR_FACTOR = 4
_STEPS_FOR_ESTIMATES = 10**6

# A clock is tried on this many steps first, so that a wrong one is rejected at little cost.
_TRIAL_STEPS = 500


class Difference(NamedTuple):
    """A step at which two curves differ, with the value of each."""

    step: int
    a: float
    b: float


class _Changes(NamedTuple):
    """The steps at which a curve takes a new value, and those values."""

    steps: Ints
    values: Floats


@dataclass(frozen=True)
class _Clock:
    """Maps step `s` of one curve to step `s * multiplier // divisor + shift` of another."""

    multiplier: int = 1
    divisor: int = 1
    shift: int = 0

    def __call__(self, steps: Ints) -> Ints:
        return steps * self.multiplier // self.divisor + self.shift


class Comparison:
    """Compares two curves, A and B, at the steps where both are known.

    Args:
        a: The first curve.
        b: The second curve.
        epoch_length: The number of updates in an epoch, if that is known.

    Attributes:
        first_difference: The earliest difference, or None if the curves agree.
        compared: The first and the last step at which both are known, or None if there is none.
    """

    def __init__(self, a: Comparable, b: Comparable, epoch_length: int | None = None) -> None:
        self.first_difference: Difference | None = None
        self.compared: tuple[int, int] | None = None
        self._a = a
        self._b = b
        self._epoch_length = epoch_length
        self._peak = max(a.peak, b.peak)

        first = max(a.first, b.first)
        last = min(a.last, b.last)
        for curve in (a, b):
            for steps in curve.steps_to_compare(first, last):
                self._compare_at(steps)

    def explanation(self) -> str | None:
        """Say how one curve is the other on a wrong clock, or return None if it is not."""
        return self._explain_shift() or self._explain_slowness() or self._explain_speed()

    def _compare_at(self, steps: Ints) -> None:
        """Update `compared` and `first_difference` with one chunk of rising steps."""
        a = self._a.at(steps)
        b = self._b.at(steps)
        known_steps = steps[a.known & b.known]
        if len(known_steps):
            ends = [int(known_steps[0]), int(known_steps[-1]), *(self.compared or ())]
            self.compared = (min(ends), max(ends))

        differs = self._differ(a, b)
        if differs.any():
            index = differs.argmax()
            found = Difference(int(steps[index]), float(a.value[index]), float(b.value[index]))
            if self.first_difference is None or found.step < self.first_difference.step:
                self.first_difference = found

    def _explain_shift(self) -> str | None:
        shifted = "B is A shifted by one step"
        if self._agree_under(_Clock(shift=-1), self._b, self._a):
            return f"{shifted}: it shows at step s + 1 what A shows at s (B is late)"
        if self._agree_under(_Clock(shift=-1), self._a, self._b):
            return f"{shifted}: it shows at step s - 1 what A shows at s (B is early)"
        return None

    def _explain_slowness(self) -> str | None:
        for slow_name, slow, fast_name, fast in self._both_orders():
            for length in self._possible_epoch_lengths(slow, fast):
                if self._agree_under(_Clock(divisor=length), slow, fast):
                    return (
                        f"{slow_name} runs {length} times too slowly for {fast_name}, as when a "
                        f"schedule that counts updates is stepped once an epoch of {length} updates"
                    )
        return None

    def _explain_speed(self) -> str | None:
        # A scheduler that is stepped for each micro-batch is read at an update's first
        # micro-batch or at its last.
        for is_read_at_last in (False, True):
            for fast_name, fast, slow_name, slow in self._both_orders():
                for factor in _possible_factors(fast, slow):
                    clock = _Clock(multiplier=factor, shift=factor - 1 if is_read_at_last else 0)
                    if self._agree_under(clock, fast, slow):
                        return (
                            f"{fast_name} runs {factor} times too fast for {slow_name}, as when a "
                            "schedule is stepped for each micro-batch or each rank"
                        )
        return None

    def _both_orders(self) -> list[tuple[str, Comparable, str, Comparable]]:
        return [("A", self._a, "B", self._b), ("B", self._b, "A", self._a)]

    def _possible_epoch_lengths(self, slow: Comparable, fast: Comparable) -> list[int]:
        """Return the known length of an epoch, or else guesses from the curves.

        If one curve changes at every update and the other has stairs, a stair may be an epoch.
        """
        if self._epoch_length and self._epoch_length > 1:
            return [self._epoch_length]
        fast_changes = _first_changes(fast).steps[:_CHANGES_FOR_EPOCH]
        changes_at_every_update = (
            len(fast_changes) == _CHANGES_FOR_EPOCH and (np.diff(fast_changes) == 1).all()
        )
        if not changes_at_every_update:
            return []
        # The first stair is taken to begin at step 0.
        stair_lengths = np.diff(_first_changes(slow).steps[:_CHANGES_FOR_EPOCH], prepend=0)
        return [int(length) for length in stair_lengths if length > 1]

    def _agree_under(self, clock: _Clock, curve: Comparable, reference: Comparable) -> bool:
        """Tell whether `curve` at each step `s` is `reference` at `clock(s)`, and varies."""
        lowest = math.inf
        highest = -math.inf
        for steps in _with_trial_first(curve.steps_to_compare(curve.first, curve.last)):
            actual = curve.at(steps)
            expected = reference.at(clock(steps))
            if self._differ(actual, expected).any():
                return False
            compared_values = actual.value[actual.known & expected.known]
            if len(compared_values):
                lowest = min(lowest, compared_values.min())
                highest = max(highest, compared_values.max())
        return highest - lowest > _MIN_VARIATION * self._peak

    def _differ(self, a: Bounds, b: Bounds) -> Bools:
        """Tell for each step whether both curves are known there, and cannot be the same."""
        is_equal = a.value == b.value
        if is_equal.all():  # the usual result, which needs no tolerances
            return np.zeros(len(is_equal), bool)
        with np.errstate(all="ignore"):
            slack = _RELATIVE_TOLERANCE * np.maximum(np.abs(a.value), np.abs(b.value))
            has_float32 = _is_float32(a.value) | _is_float32(b.value)
            float32_slack = np.maximum(slack, _FLOAT32_SHARE_OF_PEAK * self._peak)
            slack = np.where(has_float32, float32_slack, slack) + _FLOAT32_UNDERFLOW
            overlap = (a.low <= b.high + slack) & (b.low <= a.high + slack)
        # An infinity or a NaN agrees only with itself.
        both_nan = np.isnan(a.value) & np.isnan(b.value)
        agree = (overlap & np.isfinite(slack)) | is_equal | both_nan
        differ: Bools = a.known & b.known & ~agree
        return differ


def _possible_factors(fast: Comparable, slow: Comparable) -> Iterator[int]:
    """Yield guesses of how many times faster one curve runs than the other.

    If the fast curve takes a value at step 1 that the slow curve takes at step 700, the factor may
    be 700. Such estimates come first, and the usual small factors after them.
    """
    fast_changes = _first_changes(fast)
    slow_changes = _first_changes(slow)
    if len(slow_changes.steps):
        for step, value in itertools.islice(zip(*fast_changes, strict=True), _CHANGES_FOR_FACTOR):
            slow_step = slow_changes.steps[np.abs(slow_changes.values - value).argmin()]
            factor = round(int(slow_step) / int(step))
            if factor > 1:
                yield factor
    yield from _SMALL_FACTORS


def _first_changes(curve: Comparable) -> _Changes:
    """Return the changes of value within the first chunk of a curve's steps."""
    last = min(curve.end, curve.first + _STEPS_FOR_ESTIMATES)
    steps = next(curve.steps_to_compare(curve.first, last))
    bounds = curve.at(steps)
    steps = steps[bounds.known]
    values = bounds.value[bounds.known]
    is_new = (values[1:] != values[:-1]) & np.isfinite(values[1:])
    return _Changes(steps[1:][is_new], values[1:][is_new])


def _with_trial_first(chunks: Iterator[Ints]) -> Iterator[Ints]:
    """Yield a small sample of the first chunk, and then all the chunks."""
    first_chunk = next(chunks)
    stride = len(first_chunk) // _TRIAL_STEPS + 1
    yield first_chunk[::stride]
    yield first_chunk
    yield from chunks


def _is_float32(values: Floats) -> Bools:
    """Tell which values float32 holds exactly. Zero is left out, since every type holds it."""
    is_exact: Bools = (values.astype(np.float32) == values) & (values != 0)
    return is_exact
