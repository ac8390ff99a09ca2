"""Estimates how long a fit is, in one optimizer's updates."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lrlog.integrations.keras.optimizers import OptimizerView, has_custom_step
from lrlog.planning.length import Pace, RunLength

Params = Mapping[str, Any] | None  # What Keras gives each callback about the fit.


def updates_per_epoch(view: OptimizerView, params: Params, given: int | None) -> float | None:
    """Return an epoch's length in updates. Keras accumulates across epochs, so it may be 2.5."""
    if given:
        return given
    batches = (params or {}).get("steps")
    return batches / view.accumulation if batches else None


class FitPosition:
    """Where a fit is, and how many batches it has left.

    If `steps_per_epoch` does not divide the data, Keras ends an epoch early each time that the data
    runs out. The sizes of the epochs then repeat in a cycle, which the first short epoch completes.

    Attributes:
        first_epoch: The epoch at which the fit began.
        end_epoch: The epoch before which it ends, if that is known.
        full_epoch: The batches in an epoch that does not end early, if that is known.
        epoch: The current epoch.
        batch: The current batch's index in its epoch.
        batches_done: The fit's batches before the current one.
    """

    def __init__(self, params: Params, first_epoch: int) -> None:
        self.first_epoch = first_epoch
        self.end_epoch: int | None = (params or {}).get("epochs")
        self.full_epoch: int | None = (params or {}).get("steps")
        self.epoch = first_epoch
        self.batch = 0
        self.batches_done = 0
        self._cycle = [self.full_epoch or 0]

    @property
    def epoch_size(self) -> int:
        """The batches in the current epoch."""
        return self._cycle[(self.epoch - self.first_epoch) % len(self._cycle)]

    @property
    def batches_left(self) -> int:
        """The batches until the fit ends, with the current one."""
        current = self._batches_before(self.epoch) + self.batch
        return self._batches_before(self.end_epoch or 0) - current

    def begin_batch(self, epoch: int, batch: int) -> None:
        """Move on to this batch."""
        if epoch == self.epoch:
            self.batches_done += batch - self.batch
        else:
            self._end_epoch(size=self.batch + 1)
            self.batches_done += 1 + batch
        self.epoch = epoch
        self.batch = batch

    def _end_epoch(self, size: int) -> None:
        """Learn the cycle of sizes from the first short epoch, such as [4, 4, 2] for 10 batches."""
        is_first_short_epoch = len(self._cycle) == 1 and size < self._cycle[0]
        if is_first_short_epoch:
            full_epochs = self.epoch - self.first_epoch
            full_size = self._cycle[0]
            self._cycle = [full_size] * full_epochs + [size]

    def _batches_before(self, epoch: int) -> int:
        cycles, rest = divmod(epoch - self.first_epoch, len(self._cycle))
        return cycles * sum(self._cycle) + sum(self._cycle[:rest])


class LengthEstimate:
    """Estimates the run's length for one optimizer, anew before each of its updates.

    Args:
        view: The optimizer.
        position: Where the fit is.
        epoch_length: The updates in an epoch, if that is known.
        offset: The run's step at the optimizer's own update 0.

    Attributes:
        at_start: The estimate as the fit began.
    """

    def __init__(
        self, view: OptimizerView, position: FitPosition, epoch_length: float | None, offset: int
    ) -> None:
        counter = view.read_counter()
        own_count = view.updates_at(counter)
        self._position = position
        self._accumulation = view.accumulation
        self._accumulated_at_start = counter % view.accumulation
        self._first_step = own_count + offset

        # A step of the user's own may make any number of updates, so its pace is measured.
        self._pace = Pace(Fraction(1, view.accumulation))
        self._measures_pace = has_custom_step(view.model)
        self._last_step = self._first_step
        self._last_batch = 0

        step_in_fit = int(position.first_epoch * (epoch_length or 0))
        updates_left = 0
        if epoch_length and position.end_epoch:
            updates_left = int(position.end_epoch * epoch_length) - step_in_fit
        self.at_start = RunLength(
            steps_per_epoch=epoch_length,
            total_steps=self._first_step + updates_left if updates_left else None,
            epoch_shift=step_in_fit - self._first_step,
            count_shift=-offset,
            carried=0 if step_in_fit else own_count,
        )

    def __call__(self, step: int) -> RunLength:
        """Return the estimate before the run's update `step`."""
        position = self._position
        self._measure_pace(step)
        if not position.full_epoch or not position.end_epoch:
            return self.at_start

        pace = self._pace.value
        accumulated = (self._accumulated_at_start + position.batches_done) % self._accumulation
        updates_left = _updates_in(accumulated + position.batches_left, pace)
        total_steps = step + max(updates_left, 1)
        if total_steps == self.at_start.total_steps:
            return self.at_start
        step_in_fit = _updates_in(position.epoch * position.epoch_size + position.batch, pace)
        return replace(
            self.at_start,
            steps_per_epoch=float(position.epoch_size * pace),
            total_steps=total_steps,
            epoch_shift=step_in_fit - step,
        )

    def _measure_pace(self, step: int) -> None:
        """Show `Pace` the previous batch, since only now is it clear whether that made updates."""
        last_batch_made_update = step != self._last_step
        if self._measures_pace and last_batch_made_update:
            self._pace.see(self._last_step - self._first_step, self._last_batch)
        self._last_step = step
        self._last_batch = self._position.batches_done


def _updates_in(batches: int, pace: Fraction) -> int:
    return batches * pace.numerator // pace.denominator
