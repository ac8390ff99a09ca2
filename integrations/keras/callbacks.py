"""The two callbacks. Pickles name this module, so both classes stay here."""

import functools
from collections.abc import Sequence
from typing import Any

from lrlog.integrations._compat import all_callbacks
from lrlog.integrations.callback import FitAdapters, LoggingCallback
from lrlog.integrations.keras import axis
from lrlog.integrations.keras.batches import Batches
from lrlog.integrations.keras.driver import Driver, is_last_word
from lrlog.integrations.keras.fit import KerasFit
from lrlog.integrations.keras.hooks import Callback, is_last, without_model
from lrlog.integrations.keras.optimizer import OptimizerView, views_of
from lrlog.options import EVERY_STEP, Options, as_window
from lrlog.planning.length import known_epoch_length
from lrlog.recipes.modifiers import Modifier
from lrlog.schedules.curves import as_resolved


class LearningRateLoggingCallback(LoggingCallback, Callback):
    """Logs the rate of each update of the model's optimizers.

    One modifier given as `schedule=` sets the rate over its own range only, and is logged over
    that range unless `start_step` or `end_step` is given.
    """

    _TRANSIENT = (*LoggingCallback._TRANSIENT, "_batches", "_fit", "_callbacks")
    _fit: KerasFit | None = None  # the latest
    _batches: Batches | None = None  # while it is being logged
    _callbacks: list[Any] | None = None  # from the start of a fit to its first batch

    def on_train_begin(self, logs: Any = None) -> None:
        # The recorder starts at the first batch, when other callbacks have restored the optimizer
        # and started their runs.
        self.close()
        self._callbacks, self._starts_epoch, self._epoch = all_callbacks(self), True, 0
        views = views_of(self.model).items()
        self._found_rates = {suffix: it.plain_rate() for suffix, it in views if it.has_plain_rate}

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._callbacks is not None:
            callbacks, self._callbacks = self._callbacks, None
            self._start(callbacks)
        if self._batches and self._fit:
            starts_epoch, self._starts_epoch = self._starts_epoch, False
            if starts_epoch:
                self._begin_epoch(self._epoch)
            self._warn_if_no_update_yet(batch // self._fit.accumulation, self._fit.scales_loss)
            self._ends_epoch = batch >= self._fit.last_batch
            self._fit.epochs.begin_batch(self._epoch, batch)
            self._batches.begin(starts_epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._batches:
            self._batches.end()
        self._end_epoch()
        if self._options.progress and logs is not None:
            logs.update(self.last)

    def on_train_end(self, logs: Any = None) -> None:
        if self._batches:
            self._batches.end()
        self._callbacks = None
        self._end_fit()

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what is left and close the sinks, as the end of training does."""
        if self._batches:
            self._batches.take_back()
        self._batches = None
        return super().close(timeout)

    def driven_steps(self) -> range:
        """The updates whose rate it sets in this fit."""
        if self._modifier:
            view = next(iter(views_of(self.model).values()))
            length = axis.epoch_length(view, self.params, self._options.steps_per_epoch)
            return self._modifier.acts_on(known_epoch_length(length))
        return range(0) if self._options.schedule is None else EVERY_STEP

    @functools.cached_property
    def _modifier(self) -> Modifier | None:
        return self._options.schedule if isinstance(self._options.schedule, Modifier) else None

    @functools.cached_property
    def _has_window(self) -> bool:
        return (self._options.start_step, self._options.end_step) != (None, None)

    def _start(self, callbacks: Sequence[Any]) -> None:
        model, length = self.model, self._options.steps_per_epoch
        self._fit = fit = KerasFit(model, self.params, self._epoch, length, callbacks)

        def make_adapters(options: Options) -> FitAdapters:
            if self._modifier and not self._has_window:
                options.window = fit.window_of(self._modifier)
            return FitAdapters(*fit.make_adapters(options, self._modifier, self._found_rates))

        if self._begin_fit(model, make_adapters, callbacks):
            self._batches = Batches(model, fit.adapters, is_last(self, callbacks), self._show)

    def _show(self, logs: Any) -> None:
        """In the batch's own logs, every callback sees the rate, wherever it stands in the list."""
        options, recorder = self._options, self._recorder
        # A reader or a layer's rate needs the optimizer, which on JAX is not back yet.
        can_wait = self._ends_epoch and not (options.rate_reader or options.extras)
        if recorder and can_wait:  # W&B's callback may come before ours, and logs the epoch
            recorder.hand_over()
        if recorder and options.progress and isinstance(logs, dict):
            logs.update(recorder.last if can_wait else recorder.latest)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | without_model(self)


class LRModifierCallback(Callback):
    """Sets the rate over a range of updates. From its end, the last value stays.

    Args:
        learning_rate: A number, or a schedule, which counts from `start_step`.
        start_step: The first update whose rate it sets.
        end_step: The first whose rate it does not set. None or -1 is no end.
    """

    def __init__(self, learning_rate: Any, start_step: int = 0, end_step: int | None = -1) -> None:
        super().__init__()
        self._schedule = as_resolved(learning_rate)
        self._steps = as_window(start_step, end_step)

    def on_train_begin(self, logs: Any = None) -> None:
        self._views = list(views_of(self.model).values())
        for view in self._views:
            view.check_settable("LRModifierCallback")
        self._callbacks, self._starts_epoch = all_callbacks(self), True
        self._drivers: list[Driver] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._drivers = self._drivers or list(map(self._make_driver, self._views))
        starts_epoch, self._starts_epoch = self._starts_epoch, False
        for driver in self._drivers:
            driver.before_batch(starts_epoch)

    def driven_steps(self) -> range:
        """The updates whose rate it sets."""
        return self._steps

    def _make_driver(self, view: OptimizerView) -> Driver:
        steps, count = self._steps, view.updates(view.batches(is_fresh=True))
        catches_up = is_last_word(steps, count, self._callbacks)
        return Driver(view, lambda step: self._schedule(step - steps.start), steps, catches_up)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_views": [], "_drivers": [], "_callbacks": []} | without_model(self)
