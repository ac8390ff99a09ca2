"""Regularizers, constraints, and the settings of a single parameter."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrlog.common.arguments import FieldError, number, positive

Array = NDArray[np.floating]

Transform = Callable[[Array, Array], Array]
"""A function that takes a gradient and the parameter's value, and returns a new gradient."""


@dataclass(frozen=True)
class L2Regularizer:
    """Weight decay, which adds `coefficient · value` to the gradient."""

    coefficient: float

    def __post_init__(self) -> None:
        number("coefficient", self.coefficient)

    def __call__(self, grad: Array, value: Array) -> Array:
        """Return the gradient with the decay added."""
        return grad + self.coefficient * value


@dataclass(frozen=True)
class L2Constraint:
    """Gradient clipping, which scales a gradient whose norm is above `threshold` down to it."""

    threshold: float

    def __post_init__(self) -> None:
        positive("threshold", self.threshold)

    def __call__(self, grad: Array, value: Array) -> Array:
        """Return the clipped gradient. The parameter's value plays no part."""
        norm = float(np.linalg.norm(grad))
        return grad * (self.threshold / norm) if norm > self.threshold else grad


@dataclass(frozen=True)
class ParamSpec:
    """The settings of one parameter, which `Optimizer.register` takes.

    Args:
        lr_mult: A factor on the optimizer's rate.
        decay_mult: A factor on what the regularizer adds to the gradient.
        regularizer: A function of `(grad, value)` to use in place of the optimizer's regularizer.
        constraint: A function of `(grad, value)` to use in place of the optimizer's constraint.
    """

    lr_mult: float = 1.0
    decay_mult: float = 1.0
    regularizer: Transform | None = None
    constraint: Transform | None = None

    def __post_init__(self) -> None:
        number("lr_mult", self.lr_mult)
        number("decay_mult", self.decay_mult)
        _check_transform("regularizer", self.regularizer)
        _check_transform("constraint", self.constraint)


def _check_transform(field: str, transform: object) -> None:
    if transform is not None and not callable(transform):
        raise FieldError(field, "a function of (grad, value), or None", transform)
