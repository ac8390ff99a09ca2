"""Checks of the arguments that users pass in."""

import math
import numbers
import operator
import reprlib
import sys
from collections.abc import Collection
from typing import Any

from lrlog.common.guard import ReachesUser
from lrlog.common.packages import loaded


class FieldError(ReachesUser, ValueError):
    """A bad argument. It carries its name, so that a file's reader can point to its line."""

    def __init__(self, field: str, expected: str, value: object) -> None:
        super().__init__(field, expected, reprlib.repr(value))
        self.field = field

    def __str__(self) -> str:
        return "{} must be {}, got {}".format(*self.args)


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def whole(field: str, value: Any, minimum: int = 0) -> int:
    """`value` as an int. Floats such as `1e4` pass when they are whole."""
    if not (is_number(value) and math.isfinite(value) and value == int(value) >= minimum):
        raise FieldError(field, f"a whole number of {minimum} or more", value)
    return int(value)


def number(field: str, value: Any, minimum: float = 0) -> float:
    if not (is_number(value) and math.isfinite(value) and value >= minimum):
        bound = f" of {minimum:g} or more" if math.isfinite(minimum) else ""
        raise FieldError(field, f"a finite number{bound}", value)
    return float(value)


def positive(field: str, value: Any) -> float:
    if not (is_number(value) and math.isfinite(value) and value > 0):
        raise FieldError(field, "a finite number above 0", value)
    return float(value)


def flag(field: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise FieldError(field, "True or False", value)
    return value


def numeric(value: Any) -> Any:
    """The number that `value` spells, if it is such text: YAML 1.1 takes `1e-3` for text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def spelt(name: Any, known: Collection[str]) -> Any:
    """The known name that `name` is, but for its letter case and the space around it."""
    if not isinstance(name, str) or name in known:
        return name
    return next((other for other in known if other.lower() == name.strip().lower()), name)


def one_of(field: str, value: Any, known: Collection[str]) -> str:
    if not isinstance(name := spelt(value, known), str) or name not in known:
        raise FieldError(field, " or ".join(", ".join(known).rsplit(", ", 1)), value)
    return name


def refuse_tracing(*values: Any) -> None:
    """A traced function's Python runs once, and sees no numbers."""
    tensorflow, tracers = sys.modules.get("tensorflow"), loaded("jax.core", "Tracer")
    is_tracing = hasattr(tensorflow, "inside_function") and tensorflow.inside_function()  # type: ignore[union-attr]
    if is_tracing or any(isinstance(value, tracers) for value in values):
        raise TypeError(
            "record() cannot run inside tf.function or jax.jit; return the step and the rate from "
            "that function, and record them outside it"
        )


def as_step(step: Any) -> int:
    """An update's number, from an int or any framework's integer scalar."""
    try:
        number = step if hasattr(step, "__index__") else step.numpy()  # a Keras variable has none
        if not isinstance(number, bool) and 0 <= (index := operator.index(number)) < sys.maxsize:
            return index
    except (TypeError, AttributeError):
        pass
    raise FieldError("step", "an integer of 0 or more, within 64 bits", step)


def as_rate(rate: Any) -> float:
    """A float, from a number or any framework's scalar."""
    if type(rate) is float:
        return rate
    try:
        if not isinstance(rate, bool | str | bytes):
            return float(rate)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(
        f"a learning rate must be one number, got {reprlib.repr(rate)}; "
        "pass a float or a scalar tensor, and for a schedule its value: schedule(step)"
    )
