"""The probe for the NumPy optimizers."""

from collections.abc import Sequence
from typing import Any

from lrlog.common.messages import Unknown
from lrlog.optimizers.base import Optimizer
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule, bind
from lrlog.planning.info import ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.extras import read_extra
from lrlog.recording.optimizer_adapter import TWO_OWNERS, DrivenGroup, OptimizerAdapter, Probe
from lrlog.recording.series import LAYER_RATES, RATE, Series, Values


def adapter_for(optimizer: Optimizer, options: Options) -> OptimizerAdapter["NumpyProbe"]:
    """Return the adapter for one of `lrlog.optimizers`."""
    if options.rate_reader or LAYER_RATES in options.extras or options.step is not None:
        raise ValueError("rate_reader, layer_rates and step do not apply to lrlog.optimizers.")
    probe = NumpyProbe(optimizer, options.extras)
    adapter = OptimizerAdapter(probe, options, own_count=optimizer.updates)
    if schedule := bind(options, RunLength()):
        adapter.drive_with(schedule)
    return adapter


class NumpyProbe(Probe):
    """Reads an optimizer that is called once for each parameter.

    There is a series for the optimizer's rate, and one for each parameter whose rate differs.
    """

    _adapter: OptimizerAdapter["NumpyProbe"]

    def __init__(self, optimizer: Optimizer, extras: Sequence[str]) -> None:
        self._optimizer = optimizer
        self._extras = extras
        self._driven_groups: list[DrivenGroup] = []
        self._last_rate_set = optimizer.lr
        self._epoch = 0
        self._rate_of_update: float | None = None  # That of the update's first parameter.
        self._names_with_own_rate: set[str] = set()

    def attach(self, adapter: OptimizerAdapter["NumpyProbe"]) -> None:
        """Listen to the optimizer."""
        self._adapter = adapter
        self._optimizer.listeners.append(self)
        adapter.recorder.begin_epoch(0)
        if self._driven_groups:
            self._optimizer.start_lr = self._driven_groups[0].start
        else:
            adapter.recorder.describe(ScheduleInfo())

    def detach(self) -> None:
        """Stop listening."""
        self._optimizer.listeners.remove(self)

    def take_schedule(self, schedule: BoundSchedule) -> None:
        """Note the starting rate. A relative schedule scales the one before any logger set it."""
        start = self._optimizer.lr
        if schedule.relative and self._optimizer.start_lr is not None:
            start = self._optimizer.start_lr
        self._driven_groups = [DrivenGroup(Series(), schedule.rate(start), start)]

    def driven_groups(self) -> Sequence[DrivenGroup]:
        """Return the optimizer's one rate."""
        return self._driven_groups

    def set_rates(self, rates: Sequence[float]) -> bool:
        """Set the optimizer's `lr`, and return whether something else had changed it."""
        is_contested = self._optimizer.lr != self._last_rate_set
        self._optimizer.lr = rates[0]
        self._last_rate_set = rates[0]
        return is_contested

    def before_update(self, epoch: int) -> None:
        """Follow the epoch, and set the rate if a schedule drives it."""
        adapter = self._adapter
        with adapter.step_guard:
            if epoch != self._epoch:
                adapter.recorder.end_epoch()
                adapter.recorder.begin_epoch(epoch)
                self._epoch = epoch
            self._rate_of_update = None
            adapter.set_rates(adapter.count)

    def after_parameter(self, name: str, lr: float, lr_mult: float) -> None:
        """Report the update at its first parameter, and any parameter with a rate of its own."""
        adapter = self._adapter
        with adapter.step_guard:
            if self._rate_of_update is None:
                self._rate_of_update = float(lr)
                adapter.record_update({Series(): self._rate_of_update, **self._read_extras()})
            step = adapter.count - 1
            if adapter.driven_rates and lr != self._last_rate_set:
                adapter.recorder.warn(TWO_OWNERS, step)
            if lr_mult != 1 or lr != self._rate_of_update:
                self._names_with_own_rate.add(name)
            if name in self._names_with_own_rate:
                adapter.report(step, {Series(RATE, f"/{name}"): float(lr * lr_mult)})

    def _read_extras(self) -> Values:
        values: dict[Series, float | Exception] = {}
        for extra in self._extras:
            try:
                values[Series(extra)] = float(read_extra(extra, self._setting))
            except Unknown as error:
                values[Series(extra)] = error
        return values

    def _setting(self, name: str) -> Any:
        return getattr(self._optimizer, name, None)
