"""Builds the adapters for one call of `fit`, each with its probe, schedule and diagnosis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras

from lrlog.integrations.callback import FitAdapters
from lrlog.integrations.keras import offsets
from lrlog.integrations.keras.diagnosis import FitFacts, KerasDiagnosis
from lrlog.integrations.keras.driving import Driver, has_last_word, scheduled_rate
from lrlog.integrations.keras.formula import StepMemory
from lrlog.integrations.keras.length import FitPosition, LengthEstimate, Params, updates_per_epoch
from lrlog.integrations.keras.optimizers import (
    OptimizerView,
    batches_per_call,
    has_custom_step,
    scales_loss,
    views_of,
)
from lrlog.integrations.keras.probe import KerasProbe
from lrlog.options import EVERY_STEP, Options
from lrlog.planning.binding import BoundSchedule, bind, shifted
from lrlog.planning.length import RunLength, known_epoch_length
from lrlog.recipes.modifiers import Modifier
from lrlog.recording.optimizer_adapter import DrivenGroup, OptimizerAdapter
from lrlog.recording.series import Series

KerasAdapter = OptimizerAdapter[KerasProbe]

_SILENCE = "no optimizer of the model made an update. For any other optimizer, use lrlog.Recorder"


@dataclass(frozen=True)
class FitStart:
    """What can be seen only as training begins, before the first epoch.

    Attributes:
        callbacks: All the fit's callbacks.
        train_function: The model's own, for which a stand-in may be in place later.
        plain_rates: Each optimizer's plain rate, by suffix, before a callback sets the epoch's.
    """

    callbacks: Sequence[object]
    train_function: object
    plain_rates: Mapping[str, float]

    @classmethod
    def of(cls, model: keras.Model, callbacks: Sequence[object]) -> "FitStart":
        """Return what this model shows now."""
        views = views_of(model).items()
        rates = {suffix: view.read_plain_rate() for suffix, view in views if view.has_plain_rate}
        return cls(callbacks, model.train_function, rates)


class KerasFit:
    """One fit, from its first batch on.

    Args:
        model: The model.
        params: What Keras says about the fit.
        first_epoch: The epoch of the first batch.
        start: What was seen as training began.
        modifier: What was given as `schedule=`, if that is a lone modifier.

    Attributes:
        position: Where the fit is.
        probes: One for each optimizer, once `make_adapters` has been called.
        accumulation: The most batches that any optimizer takes for an update.
        scales_loss: Whether loss scaling may skip updates.
    """

    def __init__(
        self,
        model: keras.Model,
        params: Params,
        first_epoch: int,
        start: FitStart,
        modifier: Modifier | None,
    ) -> None:
        _build_multi_optimizer(model)
        self._views = views_of(model)
        self._params = params
        self._start = start
        self._modifier = modifier
        self._batches_per_call = batches_per_call(model)

        self.position = FitPosition(params, first_epoch)
        self.probes: list[KerasProbe] = []
        self.accumulation = max((view.accumulation for view in self._views.values()), default=1)
        self.scales_loss = scales_loss(model)

    @property
    def is_in_last_call_of_epoch(self) -> bool:
        """Whether the current call of `train_function` is known to end the epoch."""
        full_epoch = self.position.full_epoch
        return bool(full_epoch and self.position.batch + self._batches_per_call >= full_epoch)

    def make_adapters(self, options: Options, has_window: bool) -> FitAdapters:
        """Return an adapter for each optimizer, and the run's length.

        Args:
            options: This fit's copy of the options. A lone modifier sets their window.
            has_window: Whether the user gave a window, which then stays.
        """
        adapters = []
        lengths = []
        for suffix, view in self._views.items():
            adapter, length = self._make_adapter(suffix, view, options)
            adapters.append(adapter)
            lengths.append(length)
        self.probes = [adapter.probe for adapter in adapters]
        if self._modifier and lengths and not has_window:
            options.window = _window_of(self._modifier, lengths[0])
        total_steps = max((length.total_steps or 0 for length in lengths), default=0)
        return FitAdapters(adapters, total_steps or None)

    def _make_adapter(
        self, suffix: str, view: OptimizerView, options: Options
    ) -> tuple[KerasAdapter, RunLength]:
        """Return one optimizer's adapter, placed in the run, and the run's length for it."""
        callbacks = self._start.callbacks
        first_epoch = self.position.first_epoch
        own_count = view.read_updates()
        is_loaded = own_count > 0 and not offsets.was_logged_before(view)
        epoch_length = updates_per_epoch(view, self._params, options.steps_per_epoch)
        offset = offsets.offset_of(view, own_count, first_epoch, epoch_length, callbacks)

        probe = KerasProbe(view, StepMemory.of(view, self._start.train_function), options)
        adapter = OptimizerAdapter(probe, options, suffix)
        adapter.silence = _SILENCE
        adapter.place_in_run(own_count, offset, is_new=own_count == 0)

        estimate = LengthEstimate(view, self.position, epoch_length, offset)
        if schedule := self._schedule_for(adapter, options, estimate):
            self._drive(adapter, schedule)

        facts = FitFacts(
            callbacks,
            first_epoch,
            total_steps=options.total_steps or estimate.at_start.total_steps,
            found_rate=self._start.plain_rates.get(suffix),
            is_loaded=is_loaded,
            has_lone_modifier=self._modifier is not None,
        )
        adapter.observer = KerasDiagnosis(adapter, facts)
        return adapter, estimate.at_start

    def _schedule_for(
        self, adapter: KerasAdapter, options: Options, estimate: LengthEstimate
    ) -> BoundSchedule | None:
        """Return the schedule that is to set this optimizer's rate, or None if there is none."""
        view = adapter.probe.view
        # A further optimizer with a schedule of its own, such as a teacher's, is only logged.
        # Only a further optimizer has a key: that of a plain `model.optimizer` is empty.
        is_bystander = adapter.key and has_custom_step(view.model) and not view.has_plain_rate
        if is_bystander and not isinstance(options.schedule, dict):
            return None
        keys = [suffix.removeprefix("/") for suffix in self._views]
        # A lone modifier keeps to the range of updates that it was given at the start.
        later_estimates = None if self._modifier else estimate
        return bind(options, estimate.at_start, adapter.key, keys, later_estimates)

    def _drive(self, adapter: KerasAdapter, schedule: BoundSchedule) -> None:
        """Have the schedule set the optimizer's rate: always, or over a lone modifier's range."""
        adapter.drive_with(schedule)
        view = adapter.probe.view
        rate, start = scheduled_rate(view, schedule, adapter.count)
        # A GAN's `compile` makes a default optimizer beside its two, whose rate no user chose.
        is_unused_default = not adapter.key and len(self._views) > 2
        group = DrivenGroup(Series(), rate, None if is_unused_default else start)

        updates = EVERY_STEP
        catches_up = False
        if self._modifier:
            # The modifier counts positions in the schedule, and the driver counts the optimizer's
            # updates. An update plus `offset` is the run's step, and that plus `shift` a position.
            epoch_length = known_epoch_length(schedule.run_length.steps_per_epoch)
            positions = self._modifier.acts_on(epoch_length)
            next_position = adapter.count + schedule.shift
            catches_up = has_last_word(positions, next_position, self._start.callbacks)
            updates = shifted(positions, -schedule.shift - adapter.offset)
        adapter.probe.drive(Driver(view, updates, catches_up), group)


def _build_multi_optimizer(model: keras.Model) -> None:
    """Build a `MultiOptimizer` whose optimizers a function picks, which has none until then."""
    if getattr(model.optimizer, "optimizers", None) == [] and model.built:
        model.optimizer.build(model.trainable_variables)


def _window_of(modifier: Modifier, length: RunLength) -> range:
    """Return the run's steps that are logged for a lone modifier, which are at least one."""
    positions = modifier.logs_over(known_epoch_length(length.steps_per_epoch))
    # A position is the fit's own step, plus the updates that the optimizer brought into the fit.
    steps = shifted(positions, -length.epoch_shift - length.carried)
    return range(steps.start, max(steps.stop, steps.start + 1))
