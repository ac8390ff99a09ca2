"""The operations that let one formula serve Python numbers, arrays and traced tensors.

A formula receives the step together with the `Ops` of the step's library. It does its step
arithmetic in integers and converts to floats last, because float32 cannot tell 2**24 from
2**24 + 1.
"""

import bisect
import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from lrlog.common.arguments import FieldError
from lrlog.common.packages import loaded

Numbers = Any
"""A number, or an array or tensor of NumPy, torch, JAX or TensorFlow. They share no type."""

Formula = Callable[[Numbers, "Ops"], Numbers]
"""A function from steps, which are never negative, to their rates."""

Part = tuple[Formula, int]
"""One phase of a schedule: its formula, and what to add to a step to get the phase's own step."""


@dataclass(frozen=True, slots=True)
class Ops:
    """The operations that are spelt differently in each library.

    Attributes:
        at_most: Caps steps at a limit.
        to_float: Converts integer steps to floats.
        sin: Computes the sine.
        power: Raises a constant base to exponents that vary with the step.
        branch: Takes `(step, boundaries, parts, ops)`, and evaluates the part that holds the step.
    """

    at_most: Callable[[Numbers, int], Numbers]
    to_float: Callable[[Numbers], Numbers]
    sin: Callable[[Numbers], Numbers]
    power: Callable[[float, Numbers], Numbers]
    branch: Callable[[Numbers, Sequence[int], Sequence[Part], "Ops"], Numbers]


def _scalar_branch(step: int, boundaries: Sequence[int], parts: Sequence[Part], ops: Ops) -> Any:
    formula, shift = parts[bisect.bisect_right(boundaries, step)]
    return formula(step + shift, ops)


SCALAR = Ops(at_most=min, to_float=float, sin=math.sin, power=operator.pow, branch=_scalar_branch)


def prepare(step: object) -> tuple[Numbers, Ops]:
    """Return `step` with negative values raised to 0, and the operations of its library.

    Arrays and tensors are cast to integers. No library is imported here, because the one that made
    `step` is loaded already.
    """
    if isinstance(step, int | float) and not isinstance(step, bool):
        return max(step, 0), SCALAR

    np = sys.modules.get("numpy")
    if np and isinstance(step, np.generic):
        return prepare(step.item())
    if np and isinstance(step, np.ndarray):
        return _prepare_array(np, step.astype(np.int64), lambda steps: steps * 1.0)

    torch = sys.modules.get("torch")
    if torch and isinstance(step, torch.Tensor):
        return _prepare_array(torch, step.long(), lambda steps: steps.float())

    jax = sys.modules.get("jax")
    if jax and isinstance(step, jax.Array):
        return _prepare_array(jax.numpy, step.astype(int), lambda steps: steps.astype(float))

    tf = sys.modules.get("tensorflow")
    if tf and tf.is_tensor(step):
        return _prepare_array(tf, tf.cast(step, tf.int64), lambda steps: tf.cast(steps, tf.float32))

    if isinstance(step, loaded("keras", "Variable")):
        return prepare(step.value)
    if step is None:
        # Keras passes no argument to a callable rate that is not one of its own schedules.
        raise TypeError(
            "The schedule was called without a step. To use it as a Keras optimizer's rate, wrap "
            "it in lrlog.integrations.keras.LearningRateSchedule(schedule)."
        )
    raise FieldError("step", "an integer, or an array or tensor of them", step)


def _prepare_array(
    library: ModuleType, step: Numbers, to_float: Callable[[Numbers], Numbers]
) -> tuple[Numbers, Ops]:
    """Build the operations from the library's `where`, since traced code cannot use `if`.

    In every library, `steps * 0` gives zeros with the shape, the dtype and the device of `steps`.
    """
    where = library.where

    def not_negative(steps: Numbers) -> Numbers:
        return where(steps > 0, steps, steps * 0)

    def at_most(steps: Numbers, limit: int) -> Numbers:
        return where(steps < limit, steps, steps * 0 + limit)

    def power(base: float, exponent: Numbers) -> Numbers:
        # A float32 base near 1 has lost the digits that a large exponent needs. Its log has not.
        return library.exp(exponent * math.log(base))

    def branch(steps: Numbers, boundaries: Sequence[int], parts: Sequence[Part], ops: Ops) -> Any:
        rates_by_part = (formula(not_negative(steps + shift), ops) for formula, shift in parts)
        chosen = next(rates_by_part)
        for boundary, rates in zip(boundaries, rates_by_part, strict=True):
            chosen = where(steps >= boundary, rates, chosen)
        return chosen

    return not_negative(step), Ops(at_most, to_float, library.sin, power, branch)


def constant(rate: Numbers, step: Numbers, ops: Ops) -> Numbers:
    """Return `rate` for each step, in the shape and the library of `step`."""
    return rate + ops.to_float(step * 0)


def line(start: float, end: float, length: int, step: Numbers, ops: Ops) -> Numbers:
    """Interpolate from `start` at step 0 to `end` at step `length`, and then stay at `end`.

    The result is a weighted mean of the two values, so that it is exact at both ends.
    """
    if not length or start == end:
        return constant(end, step, ops)
    done = ops.at_most(step, length)
    return start * (ops.to_float(length - done) / length) + end * (ops.to_float(done) / length)
