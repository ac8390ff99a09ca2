"""The callback for the Hugging Face Trainer."""

import math
import sys
from typing import Any

from lrlog.integrations.callback import LoggingCallback, fellow_callbacks, is_a
from lrlog.messages import needs_extra
from lrlog.sinks.base import TrainerRuns

with needs_extra("transformers"):
    from transformers import TrainerCallback

    from lrlog.integrations.torch.logger import TorchLogger

__all__ = ["LearningRateLoggingCallback"]


class LearningRateLoggingCallback(LoggingCallback, TrainerCallback):
    """Logs the rate of each update of the Trainer's optimizer."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._logger = TorchLogger(
            objects["optimizer"],
            self._sinks,
            self._next_options(),
            _runs(fellow_callbacks(self)),
            writes=state.is_world_process_zero,
            epoch_length=_epoch_length(objects["train_dataloader"], args),
            fallbacks=[state.global_step],
        )

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if self._logger:
            self._logger._epoch = int((state.epoch or 0) + 1e-9)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._end_epoch()

    def on_train_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self.close()


def _epoch_length(batches: Any, args: Any) -> int | None:
    try:
        return math.ceil(len(batches) / int(args.gradient_accumulation_steps))
    except TypeError:  # a stream has no length
        return None


def _runs(callbacks: list[Any]) -> TrainerRuns:
    """The Trainer's own reporting callbacks come first in its list, so they are set up by now."""
    runs = TrainerRuns()
    for callback in callbacks:
        if is_a(callback, "transformers", "TensorBoardCallback") and callback.tb_writer:
            runs.tensorboard_dirs.append(str(callback.tb_writer.log_dir))
        elif is_a(callback, "transformers", "MLflowCallback"):
            runs.logs_rate_to_mlflow = True
        elif is_a(callback, "transformers", "WandbCallback"):
            runs.wandb_run = sys.modules["wandb"].run
    return runs
