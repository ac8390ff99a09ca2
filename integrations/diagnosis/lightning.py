"""What Lightning's configuration says about its schedulers."""

from typing import TYPE_CHECKING

from lrlog.analysis.evidence import Evidence, Ignored
from lrlog.integrations.diagnosis.callbacks import stops_early
from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.schedulers import Stepped

if TYPE_CHECKING:
    from lightning.pytorch import Trainer
    from lightning.pytorch.utilities.types import LRSchedulerConfig

_PACKAGES = ("lightning", "pytorch_lightning")
_EPOCHS_WITHOUT_LIMIT = 1000  # Lightning sets this `max_epochs` if it is given no limit at all.


def facts_of_lightning(trainer: "Trainer") -> TrainerFacts:
    """Return what is known as a fit begins."""
    configs = trainer.lr_scheduler_configs
    is_automatic = trainer.lightning_module.automatic_optimization
    ignored = [
        Ignored("frequency", str(config.frequency), str(trainer.num_training_batches))
        for config in configs
        if is_automatic and _is_never_due(config, trainer)
    ]
    return TrainerFacts(
        schedulers=[_stepped(config, trainer) for config in configs],
        evidence=Evidence(may_stop_early=_may_stop_early(trainer), ignored=tuple(ignored[:1])),
        lightning_has_none=is_automatic and not configs,
    )


def _stepped(config: "LRSchedulerConfig", trainer: "Trainer") -> Stepped:
    """Return a scheduler with its configured pace, or with none if that has to be measured."""
    module = trainer.lightning_module
    has_usual_step = module.lr_scheduler_step.__module__.partition(".")[0] in _PACKAGES
    is_stepped_by_lightning = module.automatic_optimization and has_usual_step
    by_epoch = config.interval == "epoch"
    # Lightning counts a frequency in batches, and from the start of each epoch.
    divides_epoch = trainer.num_training_batches % config.frequency == 0
    counts_updates = divides_epoch and trainer.accumulate_grad_batches == 1
    is_steady = by_epoch or config.frequency == 1 or counts_updates

    metric = config.monitor or ""
    if is_stepped_by_lightning and is_steady:
        return Stepped(config.scheduler, config.frequency, by_epoch, metric=metric)
    return Stepped(config.scheduler, times=None, metric=metric)


def _is_never_due(config: "LRSchedulerConfig", trainer: "Trainer") -> bool:
    """Return whether every epoch ends before a scheduler's frequency is reached."""
    may_have_longer_epochs = bool(trainer.reload_dataloaders_every_n_epochs)
    is_too_rare = config.interval == "step" and config.frequency > trainer.num_training_batches
    # A trial run, as with `fast_dev_run`, shortens the epochs on purpose.
    # The float 1.0 means all the batches, but the integer 1 means a single batch.
    is_shortened = trainer.limit_train_batches != 1 or isinstance(trainer.limit_train_batches, int)
    return is_too_rare and not (may_have_longer_epochs or is_shortened)


def _may_stop_early(trainer: "Trainer") -> bool:
    """Return whether the fit, or its scheduler's part in it, may end before its stated length."""
    callbacks = trainer.callbacks
    averages_weights = any(hasattr(callback, "swa_end") for callback in callbacks)
    has_no_limit = trainer.max_epochs == _EPOCHS_WITHOUT_LIMIT
    return stops_early(callbacks) or has_no_limit or averages_weights
