"""The two callbacks."""

from dataclasses import replace
from typing import Any

import keras

from lrlog.driving import TWO_OWNERS, known_epoch_length
from lrlog.integrations.callback import LoggingCallback
from lrlog.integrations.keras.driver import Driver
from lrlog.integrations.keras.logger import KerasLogger
from lrlog.integrations.keras.neighbours import Neighbours
from lrlog.integrations.keras.optimizer import OptimizerView
from lrlog.messages import Warnings, log
from lrlog.options import Sinks, as_window
from lrlog.recipes.modifiers import Modifier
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

    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    _implements_predict_batch_hooks = _implements_test_batch_hooks


class LearningRateLoggingCallback(LoggingCallback, _Callback):
    """Logs the rate of each update of the model's optimizer.

    One modifier given as `schedule=` acts only from its start, and is logged over its own range
    unless `start_step` or `end_step` is given.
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
        batches = (self.params or {}).get("steps")
        length = options.steps_per_epoch or (batches / view.accumulation if batches else None)
        drives_from = 0
        if self._modifier:
            own = self._modifier._logs_over(known_epoch_length(length))
            drives_from = own.start
            if own and not self._has_window:
                options = replace(options, start_step=own.start, end_step=own.stop)
        return KerasLogger(view, self._sinks, options, neighbours, length, drives_from)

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
        self._driver, self._warn = Driver(self._schedule), Warnings()
        self._neighbours: Neighbours | None = Neighbours(self)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = self._view.recount() if self._starting else self._view.count()
        neighbours, self._neighbours, self._starting = self._neighbours, None, False
        if step in self._steps:
            if self._driver.drive(self._view, step - self._steps.start):
                self._warn.once(TWO_OWNERS, step)
        elif step >= self._steps.stop and neighbours and not self._has_successor(neighbours, step):
            self._driver.drive(self._view, len(self._steps) - 1)  # resumed after the range

    def _has_successor(self, neighbours: Neighbours, step: int) -> bool:
        """Whether another callback has had its turn since, so that the present rate is right."""
        return neighbours.set_rate_by_epoch or any(
            isinstance(other, LRModifierCallback) and self._steps.start < other._steps.start <= step
            for other in neighbours.all
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None, "_view": None, "_neighbours": None}
