"""The callback for Lightning, under both of its package names. Pickles name this module."""

from typing import TYPE_CHECKING, Any

from lrlog.common.packages import needs_extra
from lrlog.integrations.callback import LoggingCallback

with needs_extra("lightning"):
    from lrlog.integrations.lightning.fit import LightningFit
    from lrlog.integrations.lightning.packages import Callback

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

__all__ = ["LearningRateLoggingCallback"]


class LearningRateLoggingCallback(LoggingCallback, Callback):
    """Logs the rate of each update of all the trainer's optimizers."""

    # Lightning lends a callback the module's `log` and `log_dict` at each fit.
    _TRANSIENT = (*LoggingCallback._TRANSIENT, "_fit", "log", "log_dict")  # noqa: SLF001
    _fit: LightningFit | None = None  # The latest fit.
    _is_resuming = False
    _batches = 0

    def on_train_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Attach to the optimizers. Only by now is a checkpoint loaded, with its `global_step`."""
        with self._rate_guard:
            self.close()
            # Only its first batch says for sure in which epoch a resumed fit goes on.
            self._is_resuming = trainer.global_step > 0
            if not self._is_resuming:
                self._start(trainer)

    def on_train_epoch_start(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Note the epoch's number."""
        with self._guard:
            self._begin_epoch(trainer.current_epoch)

    def on_train_batch_start(
        self, trainer: "Trainer", pl_module: "LightningModule", batch: Any, batch_idx: int
    ) -> None:
        """Attach to the optimizers of a resumed fit, at its first batch."""
        if self._is_resuming:
            self._is_resuming = False
            with self._rate_guard:
                self._start(trainer)

    def on_train_batch_end(self, trainer: "Trainer", *arguments: Any, **keywords: Any) -> None:
        """Give the rate to the progress bar, and to a row that Lightning is about to log."""
        recorder = self._recorder
        if recorder is None:
            return
        with self._guard:
            self._batches += 1
            if not recorder.has_updates:
                steps = self._batches // trainer.accumulate_grad_batches
                self._warn_if_no_update_yet(steps, _may_skip_updates(trainer))
            if recorder.shares_rows and _logs_next(trainer):
                recorder.hand_over()
            if self._options.progress:
                trainer.progress_bar_metrics.update(recorder.latest)

    def on_train_epoch_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Record the epoch's last update."""
        with self._guard:
            self._end_epoch(may_close_writers=False)

    def on_train_end(self, trainer: "Trainer", pl_module: "LightningModule") -> None:
        """Deliver what is left, and close the sinks."""
        with self._guard:
            self._end_fit()

    def on_exception(
        self, trainer: "Trainer", pl_module: "LightningModule", exception: BaseException
    ) -> None:
        """Close the sinks, and mark a run that lrlog started as failed or killed."""
        with self._guard:
            if self._recorder and isinstance(exception, SystemExit):  # That is so after SIGTERM.
                self._recorder.set_status("killed")
            self.close()

    def close(self, timeout: float | None = None) -> bool:
        """Deliver what is left and close the sinks, as the end of training does."""
        if self._fit:
            self._fit.end()
        return super().close(timeout)

    def _start(self, trainer: "Trainer") -> None:
        if not trainer.optimizers:
            return
        self._batches = 0
        fit = LightningFit(trainer, self._fit, self._guard)
        model = trainer.lightning_module
        recorder = self._begin_fit(
            model, fit.make_adapters, trainer.loggers, trainer.is_global_zero
        )
        if recorder:
            fit.follow_replacements(recorder, self._rate_guard)
            self._fit = fit
        self._begin_epoch(trainer.current_epoch)  # Lightning does not start a resumed epoch again.


def _may_skip_updates(trainer: "Trainer") -> bool:
    may_scale_loss = "16" in trainer.precision
    return may_scale_loss or not trainer.lightning_module.automatic_optimization


def _logs_next(trainer: "Trainer") -> bool:
    """Return whether Lightning logs a row after this batch."""
    if trainer.lightning_module.automatic_optimization:
        count = trainer.global_step
    else:
        count = trainer.fit_loop.total_batch_idx + 1
    return bool(trainer.log_every_n_steps) and count % trainer.log_every_n_steps == 0
