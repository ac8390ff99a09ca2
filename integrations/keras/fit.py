"""One `fit`: an adapter for each of the model's optimizers, and a driver where one is asked for."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from lrlog.integrations.callback import steps_so_far
from lrlog.integrations.diagnosis.callbacks import evidence_in_keras
from lrlog.integrations.keras import axis
from lrlog.integrations.keras.adapter import KerasAdapter
from lrlog.integrations.keras.driver import Driver, is_last_word, rate_for
from lrlog.integrations.keras.length import Epochs, LengthEstimate
from lrlog.integrations.keras.optimizer import OptimizerView, has_own_step, views_of
from lrlog.integrations.keras.series import Series
from lrlog.options import EVERY_STEP, Options
from lrlog.planning.binding import Rate, bind, shifted
from lrlog.planning.length import known_epoch_length
from lrlog.recipes.modifiers import Modifier


class KerasFit:
    """Make it at the first batch, which is in `epoch`."""

    def __init__(
        self,
        model: Any,
        params: Any,
        epoch: int,
        epoch_length: int | None,
        callbacks: Sequence[Any],
    ) -> None:
        if getattr(model.optimizer, "optimizers", None) == [] and model.built:
            model.optimizer.build(model.trainable_variables)  # a function picks its optimizers
        self.model, self._callbacks = model, callbacks
        self.adapters: list[KerasAdapter] = []
        self.epochs = Epochs(params, epoch)
        self._views = views = views_of(model)
        self._new = {suffix for suffix, view in views.items() if axis.is_new(view)}
        self._estimates = {}
        ended_at, backup = steps_so_far(model), axis.backup_file(callbacks)
        for suffix, view in views.items():
            length = axis.epoch_length(view, params, epoch_length)
            offset = axis.offset_of(view, epoch, length, ended_at, backup)
            self._estimates[suffix] = LengthEstimate(view, self.epochs, length, offset)
        self.accumulation = max((view.accumulation for view in views.values()), default=1)
        self.scales_loss = hasattr(model.optimizer, "inner_optimizer")
        batches = (params or {}).get("steps") or math.inf
        self.last_batch = batches - (model.steps_per_execution or 1)  # or any later one

    def make_adapters(
        self, options: Options, modifier: Modifier | None, found_rates: Mapping[str, float]
    ) -> tuple[list[KerasAdapter], int | None]:
        """`modifier` is the schedule, if it is one. `found_rates` precede the first epoch."""
        keys = [suffix[1:] for suffix in self._views]
        for suffix, view in self._views.items():
            estimate = self._estimates[suffix]
            bound = bind(options, estimate.first, suffix[1:], keys, estimate)
            if self._is_bystander(suffix, view) and not isinstance(options.schedule, dict):
                bound = None
            series = Series(view, options, suffix, -estimate.first.count_shift)
            total = options.total_steps or estimate.first.total_steps
            adapter = KerasAdapter(series, total, evidence_in_keras(self._callbacks))
            # One that has made updates elsewhere, and is now at epoch 0, may lack initial_epoch.
            is_suspect = not self.epochs.first
            if bound:
                rate, start = rate_for(view, bound, adapter.count)
                is_ignored = not suffix and len(keys) > 2  # `compile` made it; the step has others
                adapter.rate, adapter.start = rate, None if is_ignored else start
                adapter.driver = _driver(adapter, rate, modifier, self._callbacks)
                found = found_rates.get(suffix, 0)
                is_suspect = not modifier and not rate.explains(adapter.count, found)
            if is_suspect and suffix in self._new and adapter.count > adapter.series.offset:
                adapter.series.checkpoint_rate = found_rates.get(suffix)
            self.adapters.append(adapter)
        totals = (estimate.first.total_steps or 0 for estimate in self._estimates.values())
        return self.adapters, max(totals, default=0) or None

    def window_of(self, modifier: Modifier) -> range:
        """The run's steps that are logged for a lone modifier."""
        length = next(iter(self._estimates.values())).first
        own = modifier.logs_over(known_epoch_length(length.steps_per_epoch))
        steps = shifted(own, -length.epoch_shift - length.carried)
        return range(steps.start, max(steps.stop, steps.start + 1))

    def _is_bystander(self, suffix: str, view: OptimizerView) -> bool:
        """Whether it is a further one with a schedule of its own, such as a teacher's."""
        return bool(suffix) and has_own_step(self.model) and not view.has_plain_rate


def _driver(
    adapter: KerasAdapter, rate: Rate, modifier: Modifier | None, callbacks: Sequence[Any]
) -> Driver:
    bound, offset = rate.bound, adapter.series.offset
    steps, catches_up = EVERY_STEP, False
    if modifier:
        own = modifier.acts_on(known_epoch_length(bound.run_length.steps_per_epoch))
        steps = shifted(own, -bound.shift)
        catches_up = is_last_word(own, adapter.count + bound.shift, callbacks)

    def schedule(count: int) -> float | None:
        if not modifier:  # one of those keeps to the range that it was given
            bound.follow(count + offset)
        return rate(count + offset) if count + offset < bound.end else None

    return Driver(adapter.view, schedule, shifted(steps, -offset), catches_up)
