"""The callback for Lightning, under both of its package names."""

import importlib
import importlib.util
import math
from typing import Any

from lrlog.integrations.callback import LoggingCallback, is_a
from lrlog.messages import needs_extra
from lrlog.sinks.base import TrainerRuns

with needs_extra("lightning"):
    from lrlog.integrations.torch.logger import TorchLogger

    # Each package's Trainer accepts only its own Callback, so ours descends from all there are.
    _NAMES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    _MODULES = [name for package, name in _NAMES.items() if importlib.util.find_spec(package)]
    _Callback: Any = type(
        "Callback",
        tuple(importlib.import_module(name).Callback for name in _MODULES or ["lightning"]),
        {},
    )

__all__ = ["LearningRateLoggingCallback"]

_PACKAGES = "lightning pytorch_lightning"
_BATCH_HOOKS = (
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
)


class LearningRateLoggingCallback(LoggingCallback, _Callback):
    """Logs the rate of each update of all the trainer's optimizers."""

    _logger: TorchLogger | None
    _ended_at: int | None = None  # the trainer's global_step at the end of the last fit

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        # Lightning spends more on calling these empty hooks than logging costs. It skips a None.
        for hook in _BATCH_HOOKS:
            if getattr(type(self), hook) is getattr(_Callback, hook):
                setattr(self, hook, None)
        # Not earlier: by now the checkpoint is loaded, and global_step restored.
        options, optimizers = self._next_options(), trainer.optimizers
        if not optimizers:
            return
        # global_step counts every optimizer's steps, and skipped ones too: a last resort.
        counts = [trainer.global_step // len(optimizers)] * len(optimizers)
        if self._logger and trainer.global_step == self._ended_at:  # a second fit
            counts = (self._logger._counts() + counts)[: len(optimizers)]
        batches = trainer.num_training_batches
        self._logger = TorchLogger(
            optimizers,
            self._sinks,
            options,
            _runs(trainer) if trainer.is_global_zero else None,
            writes=trainer.is_global_zero,
            epoch_length=(
                math.ceil(batches / trainer.accumulate_grad_batches) if batches < math.inf else None
            ),
            fallbacks=counts,
        )
        self._logger._epoch = trainer.current_epoch  # a resumed epoch has no start

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if self._logger:
            self._logger._epoch = trainer.current_epoch

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_epoch()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._ended_at = trainer.global_step
        self.close()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """Without the model's methods, which Lightning lends to a callback at each fit."""
        return {k: v for k, v in super().__getstate__().items() if k not in ("log", "log_dict")}


def _runs(trainer: Any) -> TrainerRuns:
    runs = TrainerRuns()
    for logger in trainer.loggers:
        if is_a(logger, _PACKAGES, "TensorBoardLogger"):
            runs.tensorboard_dirs.append(logger.log_dir)
        elif is_a(logger, _PACKAGES, "MLFlowLogger"):
            runs.mlflow_runs.append((logger.run_id, logger.experiment.tracking_uri))
        elif is_a(logger, _PACKAGES, "WandbLogger"):
            runs.wandb_run = logger.experiment
    return runs
