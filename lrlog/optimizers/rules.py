"""The update rules of the NumPy optimizers.

Each rule keeps a parameter's buffers in a dict, under the letters of its formula. Stored pickles
hold those keys.
"""

import math
from typing import Any

import numpy as np

from lrlog.common.arguments import FieldError, number
from lrlog.optimizers.base import Optimizer
from lrlog.optimizers.specs import Array


class SGD(Optimizer):
    """Stochastic gradient descent: `h = momentum·h + lr·g`, and then `w −= h`.

    The rate enters the momentum buffer `h`, so a new rate takes effect gradually.

    Args:
        lr: The rate. It may be left out for `apply_with_lr` or a logger's schedule.
        momentum: The share of the last update that the next one keeps.
        **common: `weight_decay`, `regularizer` and `constraint`, as for `Optimizer`.
    """

    def __init__(self, lr: float | None = None, momentum: float = 0.0, **common: Any) -> None:
        super().__init__(lr, **common)
        self.momentum = number("momentum", momentum)

    def _descent(self, lr: float, grad: Array, state: dict[str, Any]) -> Any:
        state["h"] = self.momentum * state.get("h", 0) + lr * grad
        return state["h"]


class Nesterov(SGD):
    """SGD with Nesterov's momentum, which looks one update ahead.

    The update is `h' = momentum·h + lr·g`, and then `w −= (1 + momentum)·h' − momentum·h`. The
    arguments are those of `SGD`.
    """

    def __init__(self, lr: float | None = None, momentum: float = 0.9, **common: Any) -> None:
        super().__init__(lr, momentum, **common)

    def _descent(self, lr: float, grad: Array, state: dict[str, Any]) -> Any:
        old_buffer = state.get("h", 0)
        new_buffer = super()._descent(lr, grad, state)
        return (1 + self.momentum) * new_buffer - self.momentum * old_buffer


class RMSProp(Optimizer):
    """Divides each gradient by the root of a running mean of its squares.

    The update is `h = rho·h + (1 − rho)·g²`, and then `w −= lr·g / √(h + epsilon)`.

    Args:
        lr: The rate. It may be left out for `apply_with_lr` or a logger's schedule.
        rho: The share of the mean that each update keeps.
        epsilon: A small number under the root, which prevents a division by 0.
        **common: `weight_decay`, `regularizer` and `constraint`, as for `Optimizer`.
    """

    def __init__(
        self, lr: float | None = None, rho: float = 0.9, epsilon: float = 1e-8, **common: Any
    ) -> None:
        super().__init__(lr, **common)
        self.rho = _as_fraction("rho", rho)
        self.epsilon = number("epsilon", epsilon)

    def _descent(self, lr: float, grad: Array, state: dict[str, Any]) -> Any:
        state["h"] = self.rho * state.get("h", 0) + (1 - self.rho) * grad**2
        return lr * grad / np.sqrt(state["h"] + self.epsilon)


class AdaGrad(Optimizer):
    """Divides each gradient by the root of the sum of all its squares so far.

    The update is `h += g²`, and then `w −= lr·g / √(h + epsilon)`.

    Args:
        lr: The rate. It may be left out for `apply_with_lr` or a logger's schedule.
        epsilon: A small number under the root, which prevents a division by 0.
        **common: `weight_decay`, `regularizer` and `constraint`, as for `Optimizer`.
    """

    def __init__(self, lr: float | None = None, epsilon: float = 1e-8, **common: Any) -> None:
        super().__init__(lr, **common)
        self.epsilon = number("epsilon", epsilon)

    def _descent(self, lr: float, grad: Array, state: dict[str, Any]) -> Any:
        state["h"] = state.get("h", 0) + grad**2
        return lr * grad / np.sqrt(state["h"] + self.epsilon)


class Adam(Optimizer):
    """Divides a running mean of the gradient by the root of a running mean of its squares.

    With those means as `m` and `v`, the update is
    `w −= lr · √(1 − beta_2**t) / (1 − beta_1**t) · m / (√v + epsilon)`. Here `t` counts the
    optimizer's updates from 1, including any in which this parameter had no gradient.

    Args:
        lr: The rate. It may be left out for `apply_with_lr` or a logger's schedule.
        beta_1: The share of `m` that each update keeps.
        beta_2: The share of `v` that each update keeps.
        epsilon: A small number beside the root, which prevents a division by 0.
        **common: `weight_decay`, `regularizer` and `constraint`, as for `Optimizer`.
    """

    def __init__(
        self,
        lr: float | None = None,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        **common: Any,
    ) -> None:
        super().__init__(lr, **common)
        self.beta_1 = _as_fraction("beta_1", beta_1)
        self.beta_2 = _as_fraction("beta_2", beta_2)
        self.epsilon = number("epsilon", epsilon)

    def _descent(self, lr: float, grad: Array, state: dict[str, Any]) -> Any:
        state["m"] = self.beta_1 * state.get("m", 0) + (1 - self.beta_1) * grad
        state["v"] = self.beta_2 * state.get("v", 0) + (1 - self.beta_2) * grad**2
        # Both means start at 0, so they are too small during the first updates.
        updates = self._updates
        bias_correction = math.sqrt(1 - self.beta_2**updates) / (1 - self.beta_1**updates)
        return lr * bias_correction * state["m"] / (np.sqrt(state["v"]) + self.epsilon)


def _as_fraction(field: str, value: float) -> float:
    if number(field, value) >= 1:
        raise FieldError(field, "at least 0 and below 1", value)
    return float(value)
