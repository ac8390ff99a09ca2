"""Checks the arguments that users pass in. `field` is always the name that the user wrote."""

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
    """A bad argument.

    Attributes:
        field: The argument's name, so that a file's reader can point to its line.
    """

    def __init__(self, field: str, expected: str, value: object) -> None:
        super().__init__(field, expected, reprlib.repr(value))
        self.field = field

    def __str__(self) -> str:
        field, expected, value = self.args
        return f"{field} must be {expected}, got {value}."


def is_whole(value: object) -> bool:
    """Return whether the value is an integer, and no bool."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    """Return whether the value is a real number, and no bool."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return is_number(value) and math.isfinite(value)


def whole(field: str, value: Any, minimum: int = 0) -> int:
    """Return the value as an int. A float such as `1e4` passes if it is whole."""
    if not _is_finite(value) or value != int(value) or value < minimum:
        raise FieldError(field, f"a whole number of {minimum} or more", value)
    return int(value)


def number(field: str, value: Any, minimum: float = 0) -> float:
    """Return the value as a finite float of `minimum` or more."""
    if not _is_finite(value) or value < minimum:
        bound = f" of {minimum:g} or more" if math.isfinite(minimum) else ""
        raise FieldError(field, f"a finite number{bound}", value)
    return float(value)


def positive(field: str, value: Any) -> float:
    """Return the value as a finite float above 0."""
    if not _is_finite(value) or value <= 0:
        raise FieldError(field, "a finite number above 0", value)
    return float(value)


def flag(field: str, value: object) -> bool:
    """Return the value if it is a bool."""
    if not isinstance(value, bool):
        raise FieldError(field, "True or False", value)
    return value


def numeric(value: Any) -> Any:
    """Return the number that a text spells, or else the value. YAML 1.1 reads `1e-3` as text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def spelt(name: Any, known: Collection[str]) -> Any:
    """Return the known name that differs from `name` only in case or spaces around, or `name`."""
    if not isinstance(name, str) or name in known:
        return name
    return next((other for other in known if other.lower() == name.strip().lower()), name)


def one_of(field: str, value: Any, known: Collection[str]) -> str:
    """Return the known name that the value spells."""
    name = spelt(value, known)
    if not isinstance(name, str) or name not in known:
        *others, last = known
        raise FieldError(field, f"{', '.join(others)} or {last}" if others else last, value)
    return name


def refuse_tracing(*values: object) -> None:
    """Raise within a traced function, whose Python code runs once and sees no numbers."""
    inside_function = getattr(sys.modules.get("tensorflow"), "inside_function", None)
    is_in_tensorflow = inside_function is not None and inside_function()
    is_in_jax = any(isinstance(value, loaded("jax.core", "Tracer")) for value in values)
    if is_in_tensorflow or is_in_jax:
        raise TypeError(
            "record() cannot run inside tf.function or jax.jit. Return the step and the rate from "
            "that function, and record them outside it."
        )


def as_step(step: Any) -> int:
    """Return an update's number, from an int or any framework's integer scalar."""
    try:
        # A Keras variable has no `__index__`, but its NumPy value does.
        scalar = step if hasattr(step, "__index__") else step.numpy()
        index = operator.index(scalar)
        if 0 <= index < sys.maxsize and not isinstance(scalar, bool):
            return index
    except (TypeError, AttributeError):
        pass
    raise FieldError("step", "an integer of 0 or more, within 64 bits", step)


def as_rate(rate: Any) -> float:
    """Return a float, from a number or any framework's scalar."""
    if type(rate) is float:
        return rate
    try:
        if not isinstance(rate, bool | str | bytes):
            return float(rate)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(
        f"A learning rate must be one number, but it is {reprlib.repr(rate)}. Pass a float or a "
        "scalar tensor. For a schedule, pass its value: schedule(step)."
    )
