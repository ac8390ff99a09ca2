"""Has the probes read their optimizers right after each batch.

A callback's hook for the end of a batch would make `fit` wait for the device at every batch, and
other callbacks could set the rate between the update and that hook. So as each batch begins, the
model's `train_function` is replaced by a stand-in for one call, which reads after the real one.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from lrlog.common.guard import Guard
from lrlog.integrations.keras.base import Logs
from lrlog.integrations.keras.optimizers import has_custom_step
from lrlog.integrations.keras.probe import KerasProbe
from lrlog.integrations.keras.variables import backend_of, wrap_next_batch


class Batches:
    """Follows the batches of one fit.

    A loop of the user's own may call the callback's hooks and never `train_function`. Then a batch
    is taken to last until the next hook.

    Args:
        model: The model.
        probes: One for each of its optimizers.
        guard: The callback's guard.
        after_batch: It gets each batch's logs, before any callback does.
    """

    def __init__(
        self,
        model: keras.Model,
        probes: Sequence[KerasProbe],
        guard: Guard,
        after_batch: Callable[[Logs], None],
    ) -> None:
        self._model = model
        self._probes = probes
        self._guard = guard
        self._after_batch = after_batch
        self._history = getattr(model, "history", None)  # Keras makes a new one for each fit.
        self._is_on_jax = backend_of(model) == "jax"
        self._has_custom_step = has_custom_step(model)
        self._undo_stand_in: Callable[[], None] | None = None
        self._calls_train_function = False
        self._is_in_batch = False

    def begin(self, starts_epoch: bool) -> None:
        """End the last batch, and prepare for the next, which includes setting its rate."""
        with self._guard:
            self.end()
        for probe in self._probes:
            probe.begin_batch(starts_epoch)
        with self._guard:
            self._undo_stand_in = wrap_next_batch(self._model, self._train)
            self._is_in_batch = True
            # Until the stand-in has been called, this may be a user's loop that never calls it.
            if not self._calls_train_function:
                for probe in self._probes:
                    probe.observe_before()

    def end(self) -> None:
        """Read the optimizers after a batch of the user's own loop."""
        self.remove_stand_in()
        was_in_batch = self._is_in_batch
        self._is_in_batch = False
        if was_in_batch and not self._calls_train_function:
            for probe in self._probes:
                probe.observe_after()

    def remove_stand_in(self) -> None:
        """Give the model its `train_function` back, if the stand-in has not been called."""
        if self._undo_stand_in is not None:
            self._undo_stand_in()
            self._undo_stand_in = None

    def _train(self, train_function: Callable[..., Any], *arguments: Any) -> Any:
        """Call the model's `train_function`, whose errors are the user's, and read around it."""
        is_same_fit = False
        with self._guard:
            # If this fit crashed, its last stand-in is called by the next fit.
            is_same_fit = getattr(self._model, "history", None) is self._history
            if is_same_fit:
                self._before_step(arguments)
        result = train_function(*arguments)
        if is_same_fit:
            with self._guard:
                self._after_step(result)
        return result

    def _before_step(self, arguments: Sequence[Any]) -> None:
        """Read the optimizers if the step is the user's, as only that may change their rates.

        Before Keras's own step, drop any reading from `begin`, which other callbacks may have
        outdated by setting the rate.
        """
        self._calls_train_function = True
        for probe in self._probes:
            if self._has_custom_step:
                probe.observe_before(arguments[0] if self._is_on_jax else None)
            else:
                probe.forget_before()

    def _after_step(self, result: Any) -> None:
        logs, state = result if self._is_on_jax else (result, None)
        for probe in self._probes:
            probe.observe_after(state)
        self._after_batch(logs)
