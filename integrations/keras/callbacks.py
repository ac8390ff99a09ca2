"""The two callbacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras

from lrlog.driving import known_epoch_length, rate_function
from lrlog.integrations.callback import LoggingCallback
from lrlog.integrations.keras.driver import Driver
from lrlog.integrations.keras.logger import KerasLogger
from lrlog.integrations.keras.neighbours import Neighbours
from lrlog.integrations.keras.optimizer import OptimizerView
from lrlog.messages import log
from lrlog.options import Sinks, as_window
from lrlog.recipes.modifiers import NO_END, Modifier
from lrlog.schedules.curves import as_schedule


class _Callback(keras.callbacks.Callback):
    """A callback of Keras 3 that Keras 2 accepts as well.

    It must never be marked `async_safe`: its hooks have to run between the right two batches.
    """

    _sets_rate = True
    _starting = False  # whether no batch of this epoch has begun
    _epoch = 0

    def __init__(self) -> None:
        super().__init__()
        self._supports_tf_logs = True  # or Keras 2 would copy the logs to the host for us

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._starting = epoch, True

    def _driven_steps(self) -> range:
        """The updates whose rate it sets in this fit."""
        return range(NO_END if self._sets_rate else 0)

    def _make_driver(
        self, view: OptimizerView, schedule: Callable[[int], float], neighbours: Neighbours
    ) -> Driver:
        own = self._driven_steps()
        others = [other._driven_steps() for other in neighbours.all if isinstance(other, _Callback)]

        def is_superseded(step: int) -> bool:
            later = (other for other in others if other and other.stop > own.stop)
            return neighbours.set_rate_by_epoch or any(other.start <= step for other in later)

        return Driver(view, schedule, own, is_superseded)

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    _implements_predict_batch_hooks = _implements_test_batch_hooks


class LearningRateLoggingCallback(LoggingCallback, _Callback):
    """Logs the rate of each update of the model's optimizer.

    One modifier given as `schedule=` sets the rate over its own range only, and is logged over
    that range unless `start_step` or `end_step` is given.
    """

    _logger: KerasLogger | None

    def __init__(self, sinks: Sinks = None, **options: Any) -> None:
        super().__init__(sinks, **options)
        schedule = options.get("schedule")
        self._sets_rate = schedule is not None
        self._modifier = schedule if isinstance(schedule, Modifier) else None
        self._has_window = "start_step" in options or "end_step" in options
        self._neighbours: Neighbours | None = None  # from the start of a fit to its first batch

    def on_train_begin(self, logs: Any = None) -> None:
        # The logger starts at the first batch, when other callbacks have restored the optimizer
        # and started their runs.
        self._neighbours, self._starting = Neighbours(self), True

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._neighbours:
            neighbours, self._neighbours = self._neighbours, None
            self._logger = self._start(neighbours)
        if self._logger and not self._logger._closed:
            if self._starting:
                self._starting = False
                self._logger.begin_epoch(self._epoch)
            self._logger.before_batch()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._logger and not self._logger._closed:
            self._logger.after_batch()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        if self._logger and not self._logger.step:
            log.warning(
                "nothing was logged: model.optimizer made no update. For others, use a Recorder"
            )
        self._neighbours = None
        self.close()

    def _start(self, neighbours: Neighbours) -> KerasLogger:
        options, view = self._next_options(), OptimizerView(self.model)
        length, driver = self._epoch_length(), None
        if options.schedule is not None:
            view.check_settable("schedule=")
            schedule = rate_function(options.schedule, length, view.plain_rate())
            driver = self._make_driver(view, schedule, neighbours)
        if self._modifier and not self._has_window:
            own = self._modifier._logs_over(known_epoch_length(length))
            options = replace(options, start_step=own.start, end_step=max(own.stop, own.start + 1))
        return KerasLogger(view, self._sinks, options, neighbours, length, driver)

    def _epoch_length(self) -> float | None:
        """In updates. Keras accumulates across epochs, so it may be a fraction."""
        batches = (self.params or {}).get("steps")
        from_keras = batches / OptimizerView(self.model).accumulation if batches else None
        return self._options.steps_per_epoch or from_keras

    def _driven_steps(self) -> range:
        if self._modifier:
            return self._modifier._acts_on(known_epoch_length(self._epoch_length()))
        return super()._driven_steps()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": None, "_neighbours": None}


class LRModifierCallback(_Callback):
    """Applies `learning_rate`, a number or a schedule, from `start_step` up to `end_step`.

    A schedule counts from `start_step`. From `end_step` the last value stays, until something else
    sets the rate.
    """

    def __init__(self, learning_rate: Any, start_step: int = 0, end_step: int | None = -1) -> None:
        super().__init__()
        self._schedule = as_schedule(learning_rate)
        self._steps = as_window(start_step, end_step)

    def on_train_begin(self, logs: Any = None) -> None:
        self._view = OptimizerView(self.model)
        self._view.check_settable("LRModifierCallback")
        start = self._steps.start
        self._driver = self._make_driver(
            self._view, lambda step: self._schedule(step - start), Neighbours(self)
        )

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        starting, self._starting = self._starting, False
        self._driver.before_batch(self._view.recount() if starting else self._view.count())

    def _driven_steps(self) -> range:
        return self._steps

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None, "_view": None, "_driver": None}
