"""LARS, layer-wise adaptive rate scaling, for Keras 3.

LARS multiplies the rate of each variable by a trust ratio, `eeta · ‖weight‖ / ‖update‖`, so that
every layer moves by about the same share of its size.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from lrlog.common.arguments import number, positive
from lrlog.common.patterns import Patterns

_Tensor = Any  # Each backend of Keras has its own type.

_NO_RATE_YET = -1.0  # No real rate is negative, so a logger can tell that there was no update.


@keras.saving.register_keras_serializable(package="lrlog")
class LARS(keras.optimizers.Optimizer):
    """Layer-wise adaptive rate scaling, with the arithmetic of the TensorFlow Model Garden's LARS.

    To load a saved model that uses it, import this class before you call `load_model`.

    Args:
        learning_rate: The rate or its schedule, before each layer's trust ratio.
        momentum: The share of the last update that the next one keeps.
        weight_decay_rate: The factor of the weights that is added to the gradient.
        eeta: The factor in the trust ratio, `eeta · ‖weight‖ / ‖update‖`.
        nesterov: Whether to use Nesterov's momentum.
        classic_momentum: Whether the rate scales the gradient before it enters the momentum
            buffer. Otherwise it scales what comes out of the buffer.
        exclude_from_weight_decay: Regular expressions. A variable in whose path one of them is
            found gets no weight decay.
        exclude_from_layer_adaptation: Regular expressions for the variables whose trust ratio
            is 1. The default is the list in `exclude_from_weight_decay`.
        name: The optimizer's name.
        **kwargs: The arguments that every Keras optimizer takes, such as `clipnorm`.
    """

    def __init__(
        self,
        learning_rate: float | Callable[..., Any] = 0.01,
        momentum: float = 0.9,
        weight_decay_rate: float = 0.0,
        eeta: float = 0.001,
        nesterov: bool = False,
        classic_momentum: bool = True,
        exclude_from_weight_decay: Sequence[str] | None = None,
        exclude_from_layer_adaptation: Sequence[str] | None = None,
        name: str = "LARS",
        **kwargs: Any,
    ) -> None:
        rate = learning_rate if callable(learning_rate) else number("learning_rate", learning_rate)
        super().__init__(learning_rate=rate, name=name, **kwargs)
        self.momentum = number("momentum", momentum)
        self.weight_decay_rate = number("weight_decay_rate", weight_decay_rate)
        self.eeta = positive("eeta", eeta)
        self.nesterov = nesterov
        self.classic_momentum = classic_momentum
        self._no_decay = Patterns("exclude_from_weight_decay", exclude_from_weight_decay)
        self._no_adaptation = self._no_decay
        if exclude_from_layer_adaptation is not None:
            field = "exclude_from_layer_adaptation"
            self._no_adaptation = Patterns(field, exclude_from_layer_adaptation)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Match the exclusions, and create a momentum buffer and a rate for each variable."""
        if self.built:
            return
        super().build(variables)
        self._paths = [getattr(variable, "path", variable.name) for variable in variables]
        self._no_decay.warn_of_unused(self._paths)
        if self._no_adaptation.texts != self._no_decay.texts:
            self._no_adaptation.warn_of_unused(self._paths)
        self._decayed = [not self._no_decay.match(path) for path in self._paths]
        self._adapted = [not self._no_adaptation.match(path) for path in self._paths]
        self._buffers = [
            self.add_variable_from_reference(variable, "momentum") for variable in variables
        ]
        # A compiled step can hand each layer's latest rate to a logger only through a variable.
        self._rates = [
            self.add_variable(
                (), keras.initializers.Constant(_NO_RATE_YET), name=f"layer_rate_{index}"
            )
            for index in range(len(variables))
        ]

    def update_step(
        self, gradient: _Tensor, variable: keras.Variable, learning_rate: _Tensor
    ) -> None:
        """Update one variable and its momentum buffer."""
        # `_get_variable_index` looks private, but Keras's example of a subclass uses it.
        index = self._get_variable_index(variable)
        buffer = self._buffers[index]
        weight = ops.convert_to_tensor(variable)
        # Even a decay of 0 is added, because that makes a sparse gradient dense for its norm.
        decay = self.weight_decay_rate if self._decayed[index] else 0.0
        gradient = ops.add(decay * weight, ops.cast(gradient, weight.dtype))

        def scaled(update: _Tensor) -> _Tensor:
            """Multiply an update by this layer's rate, and record that rate."""
            rate = ops.cast(learning_rate, "float32")
            if self._adapted[index]:
                rate = rate * self._trust_ratio(weight, update)
                self.assign(self._rates[index], rate)
            return ops.cast(rate, weight.dtype) * update

        # Classic momentum scales what enters the buffer. The other kind scales what comes out.
        entering = scaled(gradient) if self.classic_momentum else gradient
        new_buffer = self.momentum * ops.convert_to_tensor(buffer) + entering
        leaving = self.momentum * new_buffer + entering if self.nesterov else new_buffer
        update = leaving if self.classic_momentum else scaled(leaving)
        self.assign_sub(variable, update)
        self.assign(buffer, new_buffer)

    def get_config(self) -> dict[str, Any]:
        """Return the constructor's arguments, with both lists of exclusions."""
        return {
            **super().get_config(),
            "momentum": self.momentum,
            "weight_decay_rate": self.weight_decay_rate,
            "eeta": self.eeta,
            "nesterov": self.nesterov,
            "classic_momentum": self.classic_momentum,
            "exclude_from_weight_decay": list(self._no_decay.texts),
            "exclude_from_layer_adaptation": list(self._no_adaptation.texts),
        }

    def latest_rates(self) -> Iterator[tuple[str, keras.Variable]]:
        """Yield a unique name for each adapted layer, with the variable of its latest rate."""
        path_counts = Counter(self._paths)
        for index, path in enumerate(self._paths):
            if self._adapted[index]:
                name = f"{path}#{index}" if path_counts[path] > 1 else path
                yield name, self._rates[index]

    def _trust_ratio(self, weight: _Tensor, update: _Tensor) -> _Tensor:
        """Return `eeta · ‖weight‖ / ‖update‖`, or 1 if either norm is 0."""
        weight_norm = _norm(weight)
        update_norm = _norm(update)
        has_norms = ops.logical_and(weight_norm > 0, update_norm > 0)
        # `where` computes both of its branches, so the unused one must not divide by 0 either.
        divisor = ops.where(has_norms, update_norm, 1.0)
        return ops.where(has_norms, self.eeta * weight_norm / divisor, 1.0)


def _norm(tensor: _Tensor) -> _Tensor:
    return ops.sqrt(ops.sum(ops.square(ops.cast(tensor, "float32"))))
