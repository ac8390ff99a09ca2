"""Estimates how long a Lightning fit is, in one optimizer's updates."""

import math
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

from lrlog.planning.length import Pace, RunLength

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class _Progress(NamedTuple):
    """Where a fit is, in the optimizer's updates. A limit that does not exist is infinite.

    Attributes:
        position: The count that `max_steps` limits.
        left_by_steps: The updates that `max_steps` still allows.
        done_in_epoch: The updates so far in this epoch.
        epoch_length: The updates in this epoch, or None for a stream.
    """

    position: int
    left_by_steps: float | Fraction
    done_in_epoch: int
    epoch_length: float | Fraction | None


class LengthEstimate:
    """The run's length as it stands before each update.

    The accumulation and the data loader may change with each epoch, so it is worked out each time.

    Args:
        trainer: The trainer.
        offset: The updates that the model's earlier optimizers made.
    """

    def __init__(self, trainer: "Trainer", offset: int) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop.epoch_loop
        self._offset = offset
        self._is_automatic = trainer.lightning_module.automatic_optimization
        # StochasticWeightAveraging adds an epoch without updates, for batch norm.
        averaging = (callback for callback in trainer.callbacks if hasattr(callback, "swa_end"))
        self._averaging = next(averaging, None)
        # Under manual optimization, the module decides how often this optimizer is stepped.
        self._per_batch = Pace()
        self._per_global_step = Pace(Fraction(1, len(trainer.optimizers)))
        self._batch = -1
        self._length = RunLength()

    def __call__(self, step: int) -> RunLength:
        """Return the estimate. Under manual optimization, it is made once for each batch."""
        batch = self._loop.total_batch_idx
        is_same_batch = batch >= 0 and batch == self._batch
        if self._is_automatic or not is_same_batch:
            self._batch = batch
            self._length = self._estimate(step)
        return self._length

    def _estimate(self, step: int) -> RunLength:
        """Take the nearer of the fit's two limits, `max_steps` and `max_epochs`."""
        own_count = step - self._offset
        if self._is_automatic:
            progress = self._automatic_progress()
        else:
            progress = self._manual_progress(own_count)

        # The fit's own step, had all its epochs been as long as this one.
        position_by_epochs = progress.position
        left_by_epochs: float | Fraction = math.inf
        if progress.epoch_length:
            epoch_start = math.floor(self._trainer.current_epoch * progress.epoch_length)
            position_by_epochs = epoch_start + progress.done_in_epoch
            if epochs := self._epochs_with_updates():
                left_by_epochs = epochs * progress.epoch_length - position_by_epochs

        left = min(progress.left_by_steps, left_by_epochs)
        is_limited_by_steps = progress.left_by_steps <= left_by_epochs
        return RunLength(
            steps_per_epoch=_as_plain_number(progress.epoch_length),
            total_steps=step + max(math.floor(left), 1) if left < math.inf else None,
            epoch_shift=position_by_epochs - step,
            count_shift=-self._offset,
            limit_shift=progress.position - step if is_limited_by_steps else None,
            carried=max(own_count - progress.position, 0),
        )

    def _automatic_progress(self) -> _Progress:
        trainer = self._trainer
        batches = trainer.num_training_batches
        accumulation = trainer.accumulate_grad_batches
        return _Progress(
            position=trainer.global_step,
            left_by_steps=self._global_steps_left(),
            done_in_epoch=max(self._loop.batch_idx, 0) // accumulation,
            epoch_length=math.ceil(batches / accumulation) if batches < math.inf else None,
        )

    def _manual_progress(self, own_count: int) -> _Progress:
        self._per_batch.see(own_count, max(self._batch, 0))
        self._per_global_step.see(own_count, self._trainer.global_step)
        pace = self._per_batch.value
        global_steps_left = self._global_steps_left()
        updates_left: float | Fraction = math.inf
        if global_steps_left < math.inf:
            updates_to_limit = global_steps_left * self._per_global_step.value
            # The last batch makes all its updates, even past the limit.
            per_batch = max(pace, Fraction(1))
            updates_left = math.ceil(updates_to_limit / per_batch) * per_batch
        batches = self._trainer.num_training_batches
        return _Progress(
            position=own_count,
            left_by_steps=updates_left,
            done_in_epoch=math.floor(max(self._loop.batch_idx, 0) * pace),
            epoch_length=batches * pace if batches < math.inf else None,
        )

    def _global_steps_left(self) -> float:
        trainer = self._trainer
        return trainer.max_steps - trainer.global_step if trainer.max_steps > 0 else math.inf

    def _epochs_with_updates(self) -> int | None:
        max_epochs: int | None = self._trainer.max_epochs
        if max_epochs is None or max_epochs <= 0:
            return None
        return self._averaging.swa_end + 1 if self._averaging else max_epochs


def _as_plain_number(length: float | Fraction | None) -> float | None:
    if not length:
        return None
    return int(length) if length == int(length) else float(length)
