"""Whether a scheduler stands still, or cuts the rate, without reason."""

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from lrlog.integrations.diagnosis.schedulers import Stepped, length_of, warmup_of
from lrlog.planning.length import RunLength

EPOCHS = 3  # that show a pace by the epoch, or none

_DONE = 0.8  # of its length, that a scheduler must still be able to reach


class Look(NamedTuple):
    """An update's rate in the first group, and each scheduler's count."""

    step: int
    rate: float
    counts: list[int]


class Orphan:
    """The scheduler of another optimizer of the same parameters."""

    def __init__(self, scheduler: Any) -> None:
        self.name, self._scheduler = type(scheduler).__name__, weakref.ref(scheduler)
        self._count, self._is_in_use = scheduler.last_epoch, False
        self._hook = scheduler.optimizer.register_step_post_hook(self._after_step)

    def _after_step(self, *arguments: Any) -> None:
        self._is_in_use = True

    def is_stepped_in_vain(self) -> bool:
        scheduler = self._scheduler()
        return bool(scheduler and scheduler.last_epoch > self._count) and not self._is_in_use

    def forget(self) -> None:
        self._hook.remove()


def standstill(looks: Sequence[Look], length: RunLength) -> int | None:
    """Since when the rate has been as it is, if that is three epochs, or a fifth of the run."""
    last, epoch = looks[-1], length.steps_per_epoch
    moves = (index + 1 for index in reversed(range(len(looks))) if looks[index].rate != last.rate)
    since = looks[min(next(moves, 0), len(looks) - 1)].step
    patience = EPOCHS * epoch if epoch else max((length.total_steps or math.inf) / 5, 20)
    return since if last.step - since >= patience else None


def cannot_finish(one: Stepped, step: int, length: RunLength, is_last: bool) -> bool:
    """One that has no end may begin as late as it likes, so only the run's end tells."""
    total, own = length.total_steps, length_of(one.scheduler) or warmup_of(one.scheduler)
    if not hasattr(one.scheduler, "last_epoch"):
        return False
    if is_last and step + 1 >= (total or 0):
        return one.count < _DONE * (own or 1) and bool(total or not one.count)
    if not (total and own):
        return False
    epoch = length.steps_per_epoch or 1
    may_begin_late = total / epoch < own < 0.95 * total  # its length is in updates, and leaves room
    pace = one.pace(epoch) or (1 if may_begin_late else 1 / epoch)
    return one.count + (total - step) * pace < _DONE * own


def has_cut_in_vain(plateau: Any, looks: Sequence[Look]) -> bool:
    """Had its metric ever got better, some of its steps would not have led up to a cut."""
    first, now = looks[0], looks[-1].rate
    if first.step or not 0 < now < first.rate:  # after a resume, the best may be long past
        return False
    cuts = round(math.log(now / first.rate, plateau.factor))
    spent = plateau.last_epoch - 1 - plateau.num_bad_epochs + plateau.cooldown_counter
    return bool(cuts >= 2 and spent == cuts * (plateau.patience + 1 + plateau.cooldown))
