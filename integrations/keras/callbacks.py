"""The two callbacks for `fit`. Pickles name this module, both classes and their attributes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lrlog.common.messages import Warnings, progress_bar_owners
from lrlog.integrations._compat import all_callbacks
from lrlog.integrations.callback import LoggingCallback
from lrlog.integrations.keras.base import BatchCallback, Logs, state_without_model
from lrlog.integrations.keras.batches import Batches
from lrlog.integrations.keras.driving import Driver, has_last_word
from lrlog.integrations.keras.fit import FitStart, KerasFit
from lrlog.integrations.keras.length import updates_per_epoch
from lrlog.integrations.keras.optimizers import OptimizerView, views_of
from lrlog.options import EVERY_STEP, as_window
from lrlog.planning.length import known_epoch_length
from lrlog.recipes.modifiers import Modifier
from lrlog.recording.optimizer_adapter import TWO_OWNERS
from lrlog.schedules.curves import as_resolved


class LearningRateLoggingCallback(LoggingCallback, BatchCallback):
    """Logs the rate of each update of the model's optimizers.

    One modifier given as `schedule=` sets the rate over its own range only, and is logged over
    that range unless `start_step` or `end_step` is given.
    """

    # A copy or a pickle leaves these attributes out, and so has these defaults.
    _fit_start: FitStart | None = None  # It is set from the start of a fit to its first batch.
    _fit: KerasFit | None = None
    _batches: Batches | None = None  # It is set while a fit is being logged.

    def on_train_begin(self, logs: Logs = None) -> None:
        """Look at the model before any callback begins an epoch.

        The recorder starts only at the first batch, when other callbacks have restored the
        optimizer and started their trackers' runs.
        """
        self._epoch = 0
        self._starts_epoch = True
        with self._guard:
            self.close()
        with self._rate_guard:
            self._fit_start = FitStart.of(self.model, all_callbacks(self))

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Set the rate under `schedule=`, and arrange to read the optimizers after this batch."""
        with self._rate_guard:
            if self._fit_start is not None:
                self._start_logging(self._fit_start)
            if self._fit is None or self._batches is None:
                return
            starts_epoch = self._begin_batch()
            with self._guard:
                if starts_epoch:
                    self._begin_epoch(self._epoch)
                self._warn_if_no_update_yet(batch // self._fit.accumulation, self._fit.scales_loss)
            self._fit.position.begin_batch(self._epoch, batch)
            self._batches.begin(starts_epoch)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Record the epoch's last update, and show its rate if `progress=True` asks for that."""
        with self._guard:
            if self._batches:
                self._batches.end()
            self._end_epoch()
            if self._options.progress and logs is not None:
                logs.update(self.last)

    def on_train_end(self, logs: Logs = None) -> None:
        """Deliver what is left, and close the sinks."""
        self._fit_start = None
        with self._guard:
            progress_bar_owners.discard(self)
            if self._batches:
                self._batches.end()
        with self._guard:
            self._end_fit()

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what is left and close the sinks, as the end of training does."""
        progress_bar_owners.discard(self)
        if self._batches:
            self._batches.remove_stand_in()
        self._batches = None
        return super().close(timeout)

    def driven_steps(self) -> range:
        """Return the updates whose rate `schedule=` sets in this fit."""
        if self._modifier:
            view = next(iter(views_of(self.model).values()))
            epoch_length = updates_per_epoch(view, self.params, self._options.steps_per_epoch)
            return self._modifier.acts_on(known_epoch_length(epoch_length))
        return range(0) if self._options.schedule is None else EVERY_STEP

    def __getstate__(self) -> dict[str, Any]:
        """Return the options only, without the model."""
        state = super().__getstate__() | state_without_model()
        for name in ("_fit_start", "_fit", "_batches"):
            state.pop(name, None)
        return state

    # The next two are cached properties, so that a pickle of format 1 overrides them with the
    # values that it stores. They cannot be derived from such a pickle's options.

    @functools.cached_property
    def _modifier(self) -> Modifier | None:
        schedule = self._options.schedule
        return schedule if isinstance(schedule, Modifier) else None

    @functools.cached_property
    def _has_window(self) -> bool:
        return self._options.start_step is not None or self._options.end_step is not None

    def _start_logging(self, start: FitStart) -> None:
        self._fit_start = None
        model = self.model
        self._fit = KerasFit(model, self.params, self._epoch, start, self._modifier)
        make_adapters = functools.partial(self._fit.make_adapters, has_window=self._has_window)
        if self._begin_fit(model, make_adapters, start.callbacks):
            self._batches = Batches(model, self._fit.probes, self._guard, self._share_rates)

    def _share_rates(self, logs: Logs) -> None:
        """Pass the rates on right after a batch, so that the order of callbacks does not matter."""
        recorder = self._recorder
        if recorder is None or self._fit is None:
            return
        # A rate reader or a layer's rate needs the optimizer's state, which JAX has yet to store.
        may_need_state = self._options.rate_reader or self._options.extras
        waits_for_device = self._fit.is_in_last_call_of_epoch and not may_need_state
        if waits_for_device:
            # W&B's callback may come before this one, and logs its row as the epoch ends.
            recorder.hand_over()
        if self._options.progress and isinstance(logs, dict):
            # `last` waits for the pending readings, and `latest` has only those that have arrived.
            logs.update(recorder.last if waits_for_device else recorder.latest)


@dataclass
class _DrivenFit:
    """What an `LRModifierCallback` holds during one fit."""

    views: list[OptimizerView]
    callbacks: Sequence[object]
    drivers: list[Driver] = field(default_factory=list)
    warnings: Warnings = field(default_factory=Warnings)


class LRModifierCallback(BatchCallback):
    """Sets the rate over a range of updates. After the range, its last value stays.

    Its errors are not caught, because to go on would be to train at the wrong rate.

    Args:
        learning_rate: A number, or a schedule, which counts from `start_step`.
        start_step: The first update whose rate it sets.
        end_step: The first update whose rate it does not set. None or -1 means no end.
    """

    _fit: _DrivenFit | None = None  # A copy or a pickle leaves it out.

    def __init__(self, learning_rate: Any, start_step: int = 0, end_step: int | None = -1) -> None:
        super().__init__()
        self._schedule = as_resolved(learning_rate)
        self._steps = as_window(start_step, end_step)

    def on_train_begin(self, logs: Logs = None) -> None:
        """Raise if the rate of each update cannot be set."""
        views = list(views_of(self.model).values())
        for view in views:
            view.check_settable("LRModifierCallback")
        self._fit = _DrivenFit(views, all_callbacks(self))
        self._starts_epoch = True

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        """Set the rate, if the next update lies in the range."""
        fit = self._fit
        if fit is None:
            raise RuntimeError("LRModifierCallback needs on_train_begin() before the first batch.")
        if not fit.drivers:  # Only by now has any backup been restored.
            fit.drivers = [self._make_driver(view, fit.callbacks) for view in fit.views]
        starts_epoch = self._begin_batch()
        for driver in fit.drivers:
            update = driver.begin_batch(starts_epoch)
            if update is None:
                continue
            has_other_owner = driver.write(float(self._schedule(update - self._steps.start)))
            if has_other_owner:
                fit.warnings.once(TWO_OWNERS, update)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """Note whether loss scaling skipped the epoch's last batch."""
        if self._fit is not None:
            for view in self._fit.views:
                view.count_skips()

    def on_train_end(self, logs: Logs = None) -> None:
        """Let go of the optimizers."""
        progress_bar_owners.discard(self)
        self._fit = None

    def driven_steps(self) -> range:
        """Return the range of updates."""
        return self._steps

    def __getstate__(self) -> dict[str, Any]:
        """Return the schedule and the range, without the model and the fit."""
        state = vars(self) | state_without_model()
        state.pop("_fit", None)
        return state

    def _make_driver(self, view: OptimizerView, callbacks: Sequence[object]) -> Driver:
        catches_up = has_last_word(self._steps, view.read_updates(), callbacks)
        return Driver(view, self._steps, catches_up)
