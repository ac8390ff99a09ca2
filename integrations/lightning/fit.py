"""Keeps an adapter on each optimizer of one Lightning fit."""

import itertools
import operator
from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from lrlog.common.guard import Guard
from lrlog.common.messages import CannotFollow
from lrlog.integrations import torch_adapters
from lrlog.integrations.callback import FitAdapters, steps_so_far
from lrlog.integrations.diagnosis.lightning import facts_of_lightning
from lrlog.integrations.lightning.length import LengthEstimate
from lrlog.integrations.torch.hooks import Hook
from lrlog.integrations.torch_adapters import TorchAdapter
from lrlog.options import Options
from lrlog.recording.recorder import Recorder

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class LightningFit:
    """One call of `Trainer.fit`.

    Args:
        trainer: The trainer.
        previous: The callback's fit before this one.
        guard: The callback's guard.

    Attributes:
        adapters: One for each of the trainer's present optimizers.
        ended_at: The trainer's `global_step` when the fit ended.
    """

    def __init__(self, trainer: "Trainer", previous: "LightningFit | None", guard: Guard) -> None:
        self.adapters: list[TorchAdapter] = []
        self.ended_at: int | None = None
        self._trainer: Any = trainer
        self._guard = guard
        self._optimizers: list[Optimizer] = []
        self._hook: RemovableHandle | None = None
        # Lightning builds new optimizers for each fit, even where the same trainer goes on.
        if previous and trainer.global_step and previous.ended_at == trainer.global_step:
            self.adapters = previous.adapters

    def make_adapters(self, options: Options) -> FitAdapters:
        """Build adapters for the trainer's optimizers, which go on from the adapters so far."""
        trainer = self._trainer
        self._optimizers = list(trainer.optimizers)
        adapters = torch_adapters.adapters_for(self._optimizers, options)
        if self.adapters:
            # There may be more optimizers now, and each needs a count to go on from.
            for adapter, earlier in zip(adapters, itertools.cycle(self.adapters)):
                torch_adapters.place_after(adapter, earlier)
        else:
            # `global_step` counts the steps of every optimizer.
            count = trainer.global_step // len(self._optimizers)
            earlier_steps = steps_so_far(trainer.lightning_module) or 0
            for adapter in adapters:
                torch_adapters.place_in_fit(adapter, count, earlier_steps)

        estimates = [LengthEstimate(trainer, adapter.offset) for adapter in adapters]
        facts = torch_adapters.NO_FACTS
        with self._guard:
            facts = facts_of_lightning(trainer)
        is_within_fit = self._hook is not None
        replaced = self.adapters if is_within_fit else ()
        total_steps = torch_adapters.prepare(adapters, options, estimates, facts, replaced)
        self.adapters = adapters
        return FitAdapters(adapters, total_steps)

    def follow_replacements(self, recorder: Recorder, guard: Guard) -> None:
        """Switch to new optimizers whenever the trainer replaces its own.

        That may happen within a batch, so only torch's hook for all optimizers comes in time.
        """
        strategy = self._trainer.strategy

        def before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            with guard:
                if not _are_same(strategy.optimizers, self._optimizers):
                    self._replace_adapters(recorder)

        self._hook = register_optimizer_step_pre_hook(Hook(before_step))

    def end(self) -> None:
        """Remove the hook, and let go of the trainer."""
        if self._hook is not None:
            self._hook.remove()
        if self._trainer is not None:
            self.ended_at = self._trainer.global_step
            self._trainer = None
            self._optimizers = []

    def _replace_adapters(self, recorder: Recorder) -> None:
        for adapter in self.adapters:
            recorder.remove(adapter)
        try:
            for new_adapter in self.make_adapters(recorder.options).adapters:
                recorder.add(new_adapter)
        except CannotFollow as error:
            self.adapters = []
            recorder.leave_out(recorder.options.tag, str(error))


def _are_same(optimizers: list[Optimizer], others: list[Optimizer]) -> bool:
    return len(optimizers) == len(others) and all(map(operator.is_, optimizers, others))
