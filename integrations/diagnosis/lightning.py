"""What Lightning's configuration says about its schedulers."""

from typing import Any

from lrlog.analysis.evidence import Evidence
from lrlog.integrations.diagnosis.callbacks import stops_early
from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.schedulers import Stepped


def facts_of_lightning(trainer: Any) -> TrainerFacts:
    """Return what is known as a fit begins."""
    return TrainerFacts(_schedulers(trainer), Evidence(may_stop_early=_may_stop_early(trainer)))


def _schedulers(trainer: Any) -> list[Stepped]:
    """The pace is measured where the module steps them, or a frequency does not fit an epoch."""
    module = trainer.lightning_module
    is_plain = module.automatic_optimization and module.lr_scheduler_step.__module__.partition(".")[
        0
    ] in ("lightning", "pytorch_lightning")
    stepped = []
    for it in trainer.lr_scheduler_configs:
        by_epoch, metric = it.interval == "epoch", it.monitor or ""
        # Lightning counts a frequency in batches, and from each epoch's start.
        fits = (
            trainer.accumulate_grad_batches == 1 and not trainer.num_training_batches % it.frequency
        )
        if is_plain and (by_epoch or it.frequency == 1 or fits):
            stepped.append(Stepped(it.scheduler, it.frequency, by_epoch, metric=metric))
        else:
            stepped.append(Stepped(it.scheduler, times=None, metric=metric))
    return stepped


def _may_stop_early(trainer: Any) -> bool:
    """With no limit given, Lightning sets one of 1,000 epochs. Averaging takes the rate over."""
    return (
        stops_early(trainer.callbacks)
        or trainer.max_epochs == 1000
        or any(hasattr(callback, "swa_end") for callback in trainer.callbacks)
    )
