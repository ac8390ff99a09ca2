"""What all the NumPy optimizers share. Pickles hold their attributes by name."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lrlog.common.arguments import FieldError, number
from lrlog.optimizers.specs import Array, L2Regularizer, ParamSpec, Transform

_NO_SPEC = ParamSpec()


class Listener(Protocol):
    """What an optimizer tells a logger."""

    def before_update(self, epoch: int) -> None:
        """Learn that an update begins. This may set the optimizer's rate."""

    def after_parameter(self, name: str, lr: float, lr_mult: float) -> None:
        """Learn that a parameter has been updated at the rate `lr * lr_mult`."""


class Optimizer(ABC):
    """Updates named arrays in place. The calls with one `(epoch, step)` make up one update.

    Args:
        lr: The rate. Leave it out if you call `apply_with_lr`, or give a logger a schedule.
        weight_decay: The coefficient of an L2 penalty. Give either this or a `regularizer`.
        regularizer: A function of the gradient and the value that returns the gradient to use.
        constraint: Such a function too, which acts before the regularizer.
    """

    _start_lr: float | None = None

    def __init__(
        self,
        lr: float | None = None,
        *,
        weight_decay: float | None = None,
        regularizer: Transform | None = None,
        constraint: Transform | None = None,
    ) -> None:
        if weight_decay is not None:
            if regularizer is not None:
                raise ValueError("Give weight_decay or a regularizer, not both.")
            regularizer = L2Regularizer(number("weight_decay", weight_decay))
        self.lr = None if lr is None else number("lr", lr)
        self._common = ParamSpec(regularizer=regularizer, constraint=constraint)
        self._specs: dict[str, ParamSpec] = {}
        self._state: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._updates = 0
        self._current: tuple[int, int] | None = None  # The epoch and step of the latest call.
        self._observers: list[Listener] = []  # Pickles have the listeners under this name.

    @property
    def updates(self) -> int:
        """The number of updates so far."""
        return self._updates

    @property
    def weight_decay(self) -> float | None:
        """The coefficient of the L2 penalty, or None under a regularizer of another kind."""
        regularizer = self._common.regularizer
        return getattr(regularizer, "coefficient", None) if regularizer else 0.0

    @property
    def listeners(self) -> list[Listener]:
        """The loggers that are attached."""
        return self._observers

    @property
    def start_lr(self) -> float | None:
        """The rate before a logger's schedule first set it."""
        return self._start_lr

    @start_lr.setter
    def start_lr(self, lr: float | None) -> None:
        self._start_lr = lr

    def register(self, name: str, spec: ParamSpec) -> None:
        """Give the parameter `name` its own rules."""
        if not isinstance(spec, ParamSpec):
            raise FieldError("spec", "a ParamSpec", spec)
        self._specs[name] = spec

    def apply(self, epoch: int, grad: ArrayLike, value: Array, name: str, step: int) -> Array:
        """Update `value` in place at the optimizer's rate, and return it."""
        return self._apply(epoch, None, grad, value, name, step)

    def apply_with_lr(
        self, epoch: int, lr: float, grad: ArrayLike, value: Array, name: str, step: int
    ) -> Array:
        """Update `value` in place at the rate `lr`, and return it."""
        return self._apply(epoch, number("lr", lr), grad, value, name, step)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a pickle, which keeps the count of updates but no logger."""
        return vars(self) | {"_observers": []}

    def _apply(
        self, epoch: int, lr: float | None, grad: ArrayLike, value: Array, name: str, step: int
    ) -> Array:
        """Update one parameter, at the optimizer's rate if `lr` is None."""
        if grad is None or np.size(grad) == 0:
            return value
        gradient = _as_gradient(grad, value, name)
        begins_update = (epoch, step) != self._current
        if begins_update:
            for listener in self._observers:
                listener.before_update(epoch)
        if lr is None:
            lr = self.lr
        if lr is None:
            raise ValueError("The optimizer has no rate. Give it lr=, or call apply_with_lr.")
        if begins_update:  # It counts only now, because an update without a rate is none.
            self._updates += 1
            self._current = (epoch, step)

        spec = self._specs.get(name, _NO_SPEC)
        gradient = self._constrain_and_regularize(gradient, value, spec)
        value -= self._descent(lr * spec.lr_mult, gradient, self._state[name])
        for listener in self._observers:
            listener.after_parameter(name, lr, spec.lr_mult)
        return value

    def _constrain_and_regularize(self, gradient: Array, value: Array, spec: ParamSpec) -> Array:
        if constraint := spec.constraint or self._common.constraint:
            gradient = constraint(gradient, value)
        regularizer = spec.regularizer or self._common.regularizer
        if not regularizer:
            return gradient
        regularized = regularizer(gradient, value)
        if spec.decay_mult == 1:
            return regularized
        return gradient + spec.decay_mult * (regularized - gradient)

    @abstractmethod
    def _descent(self, lr: float, grad: Array, state: dict[str, Any]) -> Any:
        """Return what to subtract from the value. `state` is the parameter's, and starts empty."""


def _as_gradient(grad: ArrayLike, value: Array, name: str) -> Array:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        raise TypeError(f"{name} is updated in place, so it must be a NumPy array of floats.")
    gradient = np.asarray(grad, dtype=value.dtype)
    if gradient.shape != value.shape:
        raise ValueError(f"{name} has the shape {value.shape}, but its gradient {gradient.shape}.")
    return gradient
