"""Reads and sets an optimizer's scalar variables on each backend, without waiting for a device."""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from lrlog.integrations.keras import _compat

Variable = Any  # Keras 3 has its own class, and Keras 2 uses TensorFlow's.

# What the step takes and returns on JAX: lists of arrays for the model's trainable variables, its
# other variables, its optimizer's and its metrics'.
JaxState = Sequence[list[Any]]

# TensorFlow cannot say whether a tensor on a device has been computed. After this many seconds it
# is taken to be, as the host seldom runs further ahead. A wrong guess costs only a short wait.
_TENSORFLOW_LAG = 0.25


class Snapshot(NamedTuple):
    """The values that some variables have once the work that is queued so far is done.

    Attributes:
        result: It waits for the values, and returns them as Python numbers.
        is_ready: It returns whether `result` would return at once.
    """

    result: Callable[[], Sequence[float]]
    is_ready: Callable[[], bool] = lambda: True


def is_keras_3(model_or_optimizer: object) -> bool:
    """Return False for an object of Keras 2, which is `tf_keras`, or `keras` before version 3."""
    keras_3_classes = (keras.Model, keras.optimizers.Optimizer) if hasattr(keras, "ops") else ()
    return isinstance(model_or_optimizer, keras_3_classes)


def backend_of(model: keras.Model) -> str:
    """Return "tensorflow", "jax" or "torch"."""
    return str(keras.backend.backend()) if is_keras_3(model) else "tensorflow"


def is_step_compiled(model: keras.Model) -> bool:
    """Return whether the training step is traced once, and then run without its Python code."""
    if model.run_eagerly:
        return False
    return backend_of(model) == "tensorflow" or bool(model.jit_compile)


def fill_variables(model: keras.Model) -> None:
    """Put the values back into the variables, which `fit` empties on JAX.

    Call it only between two batches. Within the call of `train_function`, it would restore the
    state from before the batch.
    """
    if backend_of(model) == "jax":
        model.jax_state_sync()


def wrap_next_batch(model: keras.Model, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Have the next call of `train_function` go to `wrapper(train_function, *arguments)`.

    Returns:
        A function that undoes this, in case that call never comes.
    """
    attributes = vars(model)  # Keras's `setattr` looks for variables to track, which is slow.
    train_function = attributes.get("train_function")

    def stand_in(*arguments: Any) -> Any:
        attributes["train_function"] = train_function
        return wrapper(train_function, *arguments)

    def undo() -> None:
        if attributes.get("train_function") is stand_in:
            attributes["train_function"] = train_function

    if train_function is not None:
        attributes["train_function"] = stand_in
    return undo


class Scalars:
    """Some scalar variables of one of a model's optimizers. Each backend has a subclass."""

    def fetch(self, state: JaxState | None = None) -> Snapshot:
        """Begin to copy their values.

        Args:
            state: Within the call of `train_function` on JAX, what it takes or has returned.
        """
        raise NotImplementedError

    def assign(self, value: float) -> None:
        """Set the first variable, before a batch."""
        raise NotImplementedError

    def is_out_of_reach(self) -> bool:
        """Return whether no callback can have changed the variables since the last batch."""
        return False


def scalars_of(model: keras.Model, variables: Sequence[Variable]) -> Scalars:
    """Return the reader of these variables for the model's backend."""
    classes = {"jax": _JaxScalars, "tensorflow": _TensorFlowScalars, "torch": _TorchScalars}
    return classes[backend_of(model)](model, variables)


class _TorchScalars(Scalars):
    """Reads a tensor on the CPU at once, and queues a copy of one on a device."""

    def __init__(self, model: keras.Model, variables: Sequence[Variable]) -> None:
        self._variables = variables

    def fetch(self, state: JaxState | None = None) -> Snapshot:
        tensors = [variable.value for variable in self._variables]
        if tensors[0].is_cpu:
            values = [tensor.item() for tensor in tensors]
            return Snapshot(lambda: values)

        from lrlog.integrations.torch.devices import HostCopy  # The other backends need no torch.

        copies = HostCopy(tensors)
        return Snapshot(lambda: [tensor.item() for tensor in copies.result()], copies.is_ready)

    def assign(self, value: float) -> None:
        self._variables[0].value.data.fill_(value)


class _TensorFlowScalars(Scalars):
    """Uses TensorFlow's raw operations, because `numpy()` on a variable takes over 100 µs."""

    def __init__(self, model: keras.Model, variables: Sequence[Variable]) -> None:
        self._raw_ops = sys.modules["tensorflow"].raw_ops
        if is_keras_3(model):
            variables = [variable.value for variable in variables]
        # Under a distribution strategy, each replica has a copy with the same value.
        local_copies_of = model.distribute_strategy.experimental_local_results
        copies = [local_copies_of(variable)[0] for variable in variables]
        self._first = variables[0]
        self._is_distributed = copies[0] is not variables[0]
        self._resources = [(copy.handle, copy.dtype) for copy in copies]
        is_on_host = all("CPU" in copy.device for copy in copies)
        self._lag = 0.0 if is_on_host else _TENSORFLOW_LAG

    def fetch(self, state: JaxState | None = None) -> Snapshot:
        read = self._raw_ops.ReadVariableOp
        tensors = [read(resource=handle, dtype=dtype) for handle, dtype in self._resources]
        ready_at = time.monotonic() + self._lag

        def result() -> list[float]:
            return [tensor.numpy().item() for tensor in tensors]

        return Snapshot(result, lambda: time.monotonic() >= ready_at)

    def assign(self, value: float) -> None:
        if self._is_distributed:
            self._first.assign(value)
        else:
            handle, dtype = self._resources[0]
            # TensorFlow takes a Python float for a float32, six times faster than a NumPy number.
            number = float(value) if dtype.name == "float32" else dtype.as_numpy_dtype(value)
            self._raw_ops.AssignVariableOp(resource=handle, value=number)


class _JaxScalars(Scalars):
    """Finds the values in the state that `fit` passes from batch to batch.

    The variables themselves are empty during an epoch, unless a callback has had them filled.
    """

    def __init__(self, model: keras.Model, variables: Sequence[Variable]) -> None:
        self._model = model
        self._variables = variables
        optimizer_variables = model.optimizer.variables if model.optimizer else ()
        parts = (model.trainable_variables, model.non_trainable_variables, optimizer_variables)
        positions = {
            id(variable): (part, index)
            for part, members in enumerate(parts)
            for index, variable in enumerate(members)
        }
        # Each is a list of the state and an index in it, or None if the state lacks the variable.
        self._positions = [positions.get(id(variable)) for variable in variables]

    def fetch(self, state: JaxState | None = None) -> Snapshot:
        state = state or _compat.live_jax_state(self._model)
        arrays = []
        for variable, position in zip(self._variables, self._positions, strict=True):
            if state and position is not None:
                part, index = position
                arrays.append(state[part][index])
            else:
                arrays.append(variable.value)
        copies = _compiled_copy()(arrays)  # The next step overwrites the state's own arrays.
        return Snapshot(lambda: [np.asarray(copy).item() for copy in copies], copies[0].is_ready)

    def assign(self, value: float) -> None:
        """Put the value into the state that the next batch takes, or else into the variable."""
        state = _compat.live_jax_state(self._model)
        position = self._positions[0]
        if state is None or position is None:
            self._variables[0].assign(value)
            return
        part, index = position
        old = state[part][index]
        new = np.asarray(value, old.dtype)
        sharding = getattr(old, "sharding", None)
        if sharding is not None and len(sharding.device_set) > 1:
            new = sys.modules["jax"].device_put(new, sharding)
        state[part][index] = new

        def train_with_new_value(train_function: Any, batch_state: JaxState, data: object) -> Any:
            # `fit` keeps a reference of its own to the state, which may still have the old array.
            if batch_state[part][index] is old:
                batch_state = tuple(list(arrays) for arrays in batch_state)
                batch_state[part][index] = new
            return train_function(batch_state, data)

        wrap_next_batch(self._model, train_with_new_value)

    def is_out_of_reach(self) -> bool:
        return _compat.live_jax_state(self._model) is not None


@functools.cache
def _compiled_copy() -> Any:
    jax = sys.modules["jax"]
    return jax.jit(lambda arrays: [jax.numpy.copy(array) for array in arrays])
