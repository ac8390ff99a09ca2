"""The probe for a Keras optimizer, which sees its updates by reading it after each batch."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lrlog.common.arguments import as_rate
from lrlog.common.guard import Guard
from lrlog.common.messages import SCALED_BY_PARAMETER, Unknown
from lrlog.common.packages import loaded
from lrlog.integrations.keras import variables
from lrlog.integrations.keras.driving import Driver
from lrlog.integrations.keras.formula import RateFormula, RateSettings, StepMemory
from lrlog.integrations.keras.optimizers import (
    OPTIMIZERS,
    OptimizerView,
    batches_per_call,
    has_custom_step,
)
from lrlog.integrations.keras.variables import JaxState, Scalars, Snapshot
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule
from lrlog.recording.extras import no_layer_rates, read_extra
from lrlog.recording.optimizer_adapter import DrivenGroup, OptimizerAdapter, Probe
from lrlog.recording.series import LAYER_RATES, RATE, Series, Values

_SET_DURING_BATCH = (
    "it was set during the batch, and nothing shows whether before the update or after it. Set it "
    "in a callback, or use a LearningRateSchedule"
)
_NOT_LAST_OF_EXECUTION = "under steps_per_execution, only the last update of each call shows them"


class _Observation(NamedTuple):
    """An optimizer at one moment: its counter and any plain rate, and its other settings."""

    numbers: Snapshot
    settings: RateSettings


class KerasProbe(Probe):
    """Reads and sets the rate of one Keras optimizer, in one fit.

    Only the optimizer's counter shows what a batch did: it may have made no update, or several.

    Attributes:
        view: The optimizer.
        driver: It sets the rate under `schedule=`. See `drive`.
    """

    adapter: OptimizerAdapter["KerasProbe"]

    def __init__(self, view: OptimizerView, memory: StepMemory, options: Options) -> None:
        self.view = view
        self.driver: Driver | None = None
        self._memory = memory
        self._rate_reader = options.rate_reader
        self._shows_progress = options.progress
        self._extras = [name for name in options.extras if name != LAYER_RATES]
        self._has_layer_rates = LAYER_RATES in options.extras
        if self._has_layer_rates and not hasattr(view.optimizer, "latest_rates"):
            raise no_layer_rates("keras")

        self._is_adafactor = isinstance(view.optimizer, loaded(OPTIMIZERS, "Adafactor"))
        self._is_on_jax = variables.backend_of(view.model) == "jax"
        self._has_custom_step = has_custom_step(view.model)
        self._batches_per_call = batches_per_call(view.model)
        self._driven_groups: list[DrivenGroup] = []
        self._guard = Guard()
        self._before: _Observation | None = None
        self._must_wait = False  # Whether to wait for the device, to report the latest batch.
        self._reports_late = False  # Whether that report comes only as the next batch begins.
        self._has_made_update = False  # Since the fit began, or a checkpoint was loaded.

    def attach(self, adapter: OptimizerAdapter["KerasProbe"]) -> None:
        """Take the adapter. Keras has no hooks on an optimizer, so `Batches` calls this probe."""
        self.adapter = adapter
        # The driver does not depend on the readings, so they may fail even under `schedule=`.
        self._guard = adapter.recorder.guard.for_part(f"{adapter.stem} is not logged from here on.")

    def formula(self) -> RateFormula:
        """Return the formula for the optimizer's rate, with its settings as they are now."""
        return self._memory.formula_for(self.view, RateSettings.of(self.view))

    def read_sampled(self) -> Values:
        """Return the rate of each layer, if the optimizer is LARS and they were asked for."""
        if not self._has_layer_rates or not self._has_made_update or self._guard.has_failed:
            return {}
        series, scalars = self._layers
        rates = scalars.fetch().result() if scalars else ()
        # LARS marks a layer that has had no update with a negative rate.
        return {layer: rate for layer, rate in zip(series, rates, strict=True) if not rate < 0}

    # Setting the rate.

    def take_schedule(self, schedule: BoundSchedule) -> None:
        """Raise if a callback cannot set this optimizer's rate for each update."""
        self.view.check_settable("schedule=")

    def drive(self, driver: Driver, group: DrivenGroup) -> None:
        """Have `driver` set the scheduled rate. A Keras optimizer has only this one group."""
        self.driver = driver
        self._driven_groups = [group]

    def driven_groups(self) -> Sequence[DrivenGroup]:
        """Return what `drive` was given."""
        return self._driven_groups

    def set_rates(self, rates: Sequence[float]) -> bool:
        """Write the rate into the optimizer's variable."""
        return self.driver is not None and self.driver.write(rates[0])

    # Around a batch.

    def begin_batch(self, starts_epoch: bool) -> None:
        """Report the updates that cannot wait any longer, and set the rate of the next."""
        adapter = self.adapter
        with self._guard:
            if starts_epoch and not self._guard.has_failed:
                adapter.read_pending(wait=True)
                self._resume_if_count_jumped(self.view.read_updates())
            elif self._reports_late:
                self._report_pending()
        if self.driver is not None:
            with adapter.step_guard:
                update = self.driver.begin_batch(starts_epoch)
                if update is not None:
                    adapter.set_rates(update + adapter.offset)

    def observe_before(self, state: JaxState | None = None) -> None:
        """Read the optimizer before code of the user's runs, which may change more than a step."""
        with self._guard:
            if not self._guard.has_failed:
                self._before = self._observe(state)

    def forget_before(self) -> None:
        """Drop what `observe_before` read."""
        self._before = None

    def observe_after(self, state: JaxState | None = None) -> None:
        """Read the optimizer after a batch, and report its updates if that needs no wait."""
        with self._guard:
            if self._guard.has_failed:
                return
            before = self._before
            self._before = None
            after = self._observe(state)
            formula = self._memory.formula_for(self.view, after.settings)
            doubt = self._memory.doubt_about(RATE, after.settings)
            extras = {Series(name): self._read_extra(name) for name in self._extras}
            self.adapter.defer(_BatchReading(self, before, after, formula, doubt, extras))

            # The report normally comes whenever the device is done. It cannot be put off if a check
            # may raise, since all ranks must stop in the same batch, or if it reads anything that
            # the next batch may change.
            may_raise = self.adapter.recorder.may_raise
            calls_schedule = formula.schedule is not None and formula.schedule.may_read_variables
            self._must_wait = may_raise or calls_schedule or self._report_reads_optimizer()

            # On JAX, `fit` has yet to store the new state. Until it has, the optimizer cannot be
            # read, and an error would lose the weights.
            needs_stored_state = may_raise or self._has_layer_rates or bool(self._rate_reader)
            self._reports_late = self._is_on_jax and needs_stored_state
            if not self._reports_late:
                self._report_pending()

    def report_batch(self, reading: "_BatchReading") -> None:
        """Report the updates of one batch."""
        with self._guard:
            if self._guard.has_failed:
                return
            counter, *plain = reading.after.numbers.result()
            plain_rate = float(plain[0]) if plain else None
            updates = self._updates_in_batch(reading.before, int(counter))
            self._resume_if_count_jumped(updates.start)
            doubt = reading.doubt or _doubt_from_change(reading.before, reading.after)
            for update in updates:
                values = self._rates_of(update, reading.formula, plain_rate, doubt)
                self._report_update({**values, **reading.extras}, is_last=update == updates[-1])

    def _report_pending(self) -> None:
        if self._must_wait or self._shows_progress:
            self.adapter.read_pending(wait=self._must_wait)
        else:
            self.adapter.read_pending_if_due()

    def _observe(self, state: JaxState | None) -> _Observation:
        settings = RateSettings.of(self.view)  # This comes first, as it notices a new schedule.
        return _Observation(self.view.fetch(state), settings)

    def _report_reads_optimizer(self) -> bool:
        """Return whether reporting the latest batch may read the optimizer, and not just copies.

        A rate reader and the tally of skips always do. Layer rates are read only at sampled steps,
        which can be foreseen only if each batch makes exactly one update.
        """
        view = self.view
        if self._rate_reader or view.skips is not None:
            return True
        if not self._has_layer_rates:
            return False
        is_one_update = view.is_regular and view.accumulation == self._batches_per_call == 1
        if not is_one_update or not self._has_made_update:  # The first update opens the sinks.
            return True
        latest_step = self.adapter.count + self.adapter.pending_count - 1
        return self.adapter.recorder.samples(latest_step)

    def _updates_in_batch(self, before: _Observation | None, counter: int) -> range:
        """Return the optimizer's own numbers of the updates that a batch is known to have made.

        The counter gives their end. Their start is the count before the batch, if that was read.
        Otherwise it is where the last report ended, provided that one call of `train_function`
        can have led from there to the end.

        Args:
            before: The optimizer before the batch, if it was read then.
            counter: The optimizer's counter after the batch.
        """
        view = self.view
        view.count_skips()
        end = view.updates_at(counter)
        if before is not None and view.skips is None:
            start = view.updates_at(int(before.numbers.result()[0]))
            return range(min(start, end), end)

        start = self.adapter.count - self.adapter.offset
        if end - start > self._batches_per_call:  # Keras 2 may raise that number as it trains.
            self._batches_per_call = max(self._batches_per_call, batches_per_call(view.model))
        is_too_far = end - start > self._batches_per_call and not self._has_custom_step
        if start <= end and not is_too_far:
            return range(start, end)
        # A callback has loaded a checkpoint since the last batch, so the start was not seen.
        # It can be worked out only if the batch is known to have added 1 to the counter.
        is_one_batch = view.is_regular and self._batches_per_call == 1
        start = view.updates_at(counter - 1) if is_one_batch else end
        return range(start, end)

    def _resume_if_count_jumped(self, own_count: int) -> None:
        """Go on from the optimizer's count if it is unexpected, as after loading a checkpoint."""
        if own_count + self.adapter.offset != self.adapter.count:
            self._has_made_update = False
            self.adapter.resume(own_count)

    def _report_update(self, values: Values, is_last: bool) -> None:
        adapter = self.adapter
        step = adapter.count
        adapter.record_update(values)
        self._has_made_update = True
        if self._has_layer_rates and adapter.recorder.samples(step):
            if not is_last:
                adapter.recorder.leave_out(LAYER_RATES, _NOT_LAST_OF_EXECUTION)
            elif not adapter.pending_count:  # Otherwise the optimizer shows a later batch.
                adapter.sample()

    def _rates_of(
        self, update: int, formula: RateFormula, plain_rate: float | None, doubt: Unknown | None
    ) -> Values:
        if doubt is not None:
            return {Series(): doubt}
        if self._is_adafactor and not self._rate_reader:
            return {Series(): Unknown(SCALED_BY_PARAMETER)}
        try:
            rate = formula.rate_of(update, plain_rate)
            if self._rate_reader:
                variables.fill_variables(self.view.model)
                group = {"lr": rate, "step": update}
                rate = as_rate(self._rate_reader(self.view.optimizer, group))
        except Exception as error:  # The user's schedule or reader may raise anything.
            return {Series(): error}
        return {series: rate * factor for series, factor in formula.factors.items()}

    def _read_extra(self, name: str) -> float | Exception:
        """Return a setting that `extras=` names, or else the reason why it is not known."""
        try:
            setting = read_extra(name, self._optimizer_setting)
            value = as_rate(setting)
        except (Unknown, TypeError) as error:
            return Unknown(str(error))
        # A compiled step keeps a Python number from when it was traced, but reads a variable anew.
        is_traced = isinstance(setting, int | float)
        doubt = self._memory.doubt_about(name, value) if is_traced else None
        return doubt or value

    def _optimizer_setting(self, name: str) -> Any:
        """Return a setting, or None if there is no such setting. Keras has None for "off"."""
        if not hasattr(self.view.optimizer, name):
            return None
        setting = getattr(self.view.optimizer, name)
        return 0.0 if setting is None else setting

    @functools.cached_property
    def _layers(self) -> tuple[list[Series], Scalars | None]:
        """The layers' series and variables. On TensorFlow, the first update creates those."""
        by_name = dict(self.view.optimizer.latest_rates())
        series = [Series(LAYER_RATES, f"/{name}") for name in by_name]
        if not by_name:
            return series, None
        return series, variables.scalars_of(self.view.model, list(by_name.values()))


@dataclass
class _BatchReading:
    """What was read around one batch, while its numbers are copied from the device.

    Attributes:
        before: The optimizer before the batch, if code of the user's ran within it.
        doubt: Why the rate cannot be known, if that was clear at once.
    """

    probe: KerasProbe
    before: _Observation | None
    after: _Observation
    formula: RateFormula
    doubt: Unknown | None
    extras: Values

    def is_ready(self) -> bool:
        return self.after.numbers.is_ready()

    def deliver(self) -> None:
        self.probe.report_batch(self)


def _doubt_from_change(before: _Observation | None, after: _Observation) -> Unknown | None:
    """Return why a batch's rate cannot be known, if it was changed within the batch."""
    if before is None:
        return None
    # The texts are compared, because NaN would differ from itself.
    has_same_rate = repr(before.numbers.result()[1:]) == repr(after.numbers.result()[1:])
    if has_same_rate and before.settings == after.settings:
        return None
    return Unknown(_SET_DURING_BATCH)
