"""The callback for the Hugging Face Trainer."""

import functools
import math
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import Any

from lrlog.common.packages import needs_extra
from lrlog.integrations._compat import all_callbacks
from lrlog.integrations.callback import FitAdapters, LoggingCallback, steps_so_far
from lrlog.options import Options
from lrlog.planning.length import RunLength

with needs_extra("transformers"):
    from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

    from lrlog.integrations import torch_adapters
    from lrlog.integrations.diagnosis.trainer import facts_of_trainer
    from lrlog.integrations.torch import _compat
    from lrlog.integrations.torch_adapters import TorchAdapter

__all__ = ["LearningRateLoggingCallback"]

_EPOCH_ROUNDING = 1e-9  # The Trainer's epoch is a float, which may fall just short of a whole one.


@dataclass
class _Training:
    """One call of `Trainer.train`. Its steps are the Trainer's `global_step`."""

    first_step: int = 0
    adapters: list[TorchAdapter] = field(default_factory=list)
    updates_seen: int = 0
    step_of_last_update: int = 0

    @property
    def updates(self) -> int:
        """The sum of the optimizers' counts."""
        return sum(adapter.count for adapter in self.adapters)

    def idle_steps(self, global_step: int) -> int:
        """Return how many steps have passed since the optimizer last made an update."""
        updates = self.updates
        if updates != self.updates_seen:
            self.updates_seen = updates
            self.step_of_last_update = global_step
        return global_step - self.step_of_last_update


class LearningRateLoggingCallback(LoggingCallback, TrainerCallback):
    """Logs the rate of each update of the Trainer's optimizer."""

    _TRANSIENT = (*LoggingCallback._TRANSIENT, "_training")  # noqa: SLF001
    _training = _Training()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Attach to the optimizer, into which any checkpoint has been loaded by now."""
        with self._rate_guard:
            self._training = _Training(state.global_step, step_of_last_update=state.global_step)
            callbacks = all_callbacks(self)
            make_adapters = functools.partial(self._make_adapters, args, state, objects, callbacks)
            self._begin_fit(objects["model"], make_adapters, callbacks, state.is_world_process_zero)
            self._training.updates_seen = self._training.updates

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Note the epoch's number."""
        with self._guard:
            self._begin_epoch(int((state.epoch or 0) + _EPOCH_ROUNDING))

    def on_optimizer_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Have the Trainer's own chart show the rate that `schedule=` applied."""
        with self._guard:
            self._show_driven_rates(objects["lr_scheduler"])

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Overrule the Trainer's scheduler, which has just been stepped, and prepare its log."""
        training = self._training
        with self._rate_guard:
            for adapter in training.adapters:
                adapter.take_back_rates()
        with self._guard:
            self._show_driven_rates(objects["lr_scheduler"])
            if self._recorder and control.should_log:
                self._recorder.hand_over()
            self._warn_if_no_update_yet(state.global_step - training.first_step, args.fp16)
            # The Trainer tells no callback that its optimizer has been replaced.
            idle_steps = training.idle_steps(state.global_step)
            if self._recorder and self._recorder.has_updates:
                self._warn_if_updates_stopped(idle_steps, args.fp16)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Put the rates into the Trainer's own log, if `progress=True` asks for that."""
        with self._guard:
            logs = objects["logs"]
            if self._options.progress and "learning_rate" in logs:
                for row in (logs, *state.log_history[-1:]):
                    row.update(self.last)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Record the epoch's last update."""
        with self._guard:
            self._end_epoch()

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **objects: Any
    ) -> None:
        """Deliver what is left, and close the sinks."""
        with self._guard:
            self._end_fit()

    def _make_adapters(
        self,
        args: TrainingArguments,
        state: TrainerState,
        objects: dict[str, Any],
        callbacks: list[TrainerCallback],
        options: Options,
    ) -> FitAdapters:
        adapters = torch_adapters.adapters_for(objects["optimizer"], options)
        epoch_length = _epoch_length(objects["train_dataloader"], args)
        earlier_steps = steps_so_far(objects["model"]) or 0
        estimates = []
        for adapter in adapters:
            torch_adapters.place_in_fit(adapter, state.global_step, earlier_steps)
            estimates.append(functools.partial(_run_length, state, epoch_length, adapter.offset))
        facts = torch_adapters.NO_FACTS
        with self._guard:
            facts = facts_of_trainer(args, state, objects["lr_scheduler"], callbacks)
        total_steps = torch_adapters.prepare(adapters, options, estimates, facts)
        self._training.adapters = adapters
        return FitAdapters(adapters, total_steps)

    def _show_driven_rates(self, scheduler: Any) -> None:
        """Set the scheduler's `get_last_lr()`, from which the Trainer's own chart is drawn."""
        rates = [rate for adapter in self._training.adapters for rate in adapter.driven_rates]
        if rates:
            unwrapped = getattr(scheduler, "scheduler", scheduler)  # Accelerate wraps it.
            _compat.set_last_rates(unwrapped, rates)


def _run_length(state: TrainerState, epoch_length: int | None, offset: int, step: int) -> RunLength:
    """Estimate the run's length before the update `step`.

    The Trainer's `global_step` counts skipped updates too, and begins again with each `train()`.
    """
    shift = state.global_step - step
    own_count = step - offset
    return RunLength(
        steps_per_epoch=epoch_length,
        total_steps=state.max_steps - shift,
        epoch_shift=shift,
        count_shift=-offset,
        carried=max(own_count - state.global_step, 0),
    )


def _epoch_length(batches: Sized, args: TrainingArguments) -> int | None:
    try:
        return math.ceil(len(batches) / int(args.gradient_accumulation_steps))
    except TypeError:  # A stream has no length.
        return None
