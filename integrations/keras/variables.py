"""Cheap reads of an optimizer's scalar variables in the middle of `fit`."""

import sys
from collections.abc import Callable
from typing import Any

import keras


def backend_of(model: Any) -> str:
    return str(keras.backend.backend()) if isinstance(model, keras.Model) else "tensorflow"


def reader(model: Any, variable: Any) -> Callable[[], Any]:
    """A function that returns the variable's current value as a Python number."""
    backend = backend_of(model)
    if backend == "jax":
        return _jax_reader(model, variable)
    if backend != "tensorflow":
        item: Callable[[], Any] = variable.value.item  # torch assigns in place
        return item
    native = variable.value if isinstance(variable, keras.Variable) else variable
    local = model.distribute_strategy.experimental_local_results(native)[0]
    read = sys.modules["tensorflow"].raw_ops.ReadVariableOp
    handle, dtype = local.handle, local.dtype
    number = float if dtype.is_floating else int
    return lambda: number(read(resource=handle, dtype=dtype))  # far cheaper than `numpy()`


def _jax_reader(model: Any, variable: Any) -> Callable[[], Any]:
    """During `fit` on JAX the variables are empty, and their values travel in a private state.

    The public way to them copies the whole model's state back first, and the next batch copies it
    out again: milliseconds for a real model.
    """
    index = [id(other) for other in model.optimizer.variables].index(id(variable))

    def read() -> Any:
        if getattr(model, "_jax_state_synced", True) or not model._jax_state:
            return variable.value.item()
        return model._jax_state["optimizer_variables"][index].item()

    return read


def sync(model: Any) -> None:
    """Fill the variables on JAX, so that they can be assigned or read as usual."""
    if hasattr(model, "jax_state_sync"):
        model.jax_state_sync()
