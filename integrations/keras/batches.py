"""Lets adapters see a model's optimizers right after each batch.

A batch-end hook would make `fit` wait for the device at every batch, and other callbacks could set
the rate between a hook and the update. So at each batch's begin, the model's `train_function` is
replaced by one that puts it back, calls it, and looks.
"""

from collections.abc import Callable, Sequence
from typing import Any

from lrlog.integrations.keras.adapter import KerasAdapter
from lrlog.integrations.keras.optimizer import has_own_step
from lrlog.integrations.keras.variables import around_next_batch, backend_of


class Batches:
    """`is_last` says that no callback's batch hook follows ours. `after` gets each batch's logs."""

    def __init__(
        self,
        model: Any,
        adapters: Sequence[KerasAdapter],
        is_last: bool,
        after: Callable[[Any], None],
    ) -> None:
        self._model, self._adapters, self._is_last, self._after = model, adapters, is_last, after
        self._history = getattr(model, "history", None)  # each fit has its own
        self._has_state = backend_of(model) == "jax"
        self._has_own_step = has_own_step(model)
        self.take_back: Callable[[], object] = bool
        self._is_under_way = self._is_fit = False

    def begin(self, starts_epoch: bool) -> None:
        self.end()
        self.take_back = around_next_batch(self._model, self._train)
        for adapter in self._adapters:
            adapter.before_batch(starts_epoch)
            if not self._is_fit:
                adapter.look_before(is_final=self._is_last)
        self._is_under_way = True

    def end(self) -> None:
        """A loop of the user's own may call the hooks, and never `train_function`."""
        self.take_back()
        if self._is_under_way and not self._is_fit:
            for adapter in self._adapters:
                adapter.look_after()
        self._is_under_way = False

    def _train(self, function: Any, *arguments: Any) -> Any:
        if getattr(self._model, "history", None) is not self._history:  # our fit has crashed
            return function(*arguments)
        self._is_fit = True
        for adapter in self._adapters:
            adapter.forget_look()
            if self._has_own_step:
                adapter.look_before(arguments[0] if self._has_state else None)
        result = function(*arguments)
        logs, state = result if self._has_state else (result, None)
        for adapter in self._adapters:
            adapter.look_after(state)
        self._after(logs)
        return result
