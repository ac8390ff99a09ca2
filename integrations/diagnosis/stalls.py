"""Tells whether a scheduler stands still without reason, or cuts the rate to no avail."""

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from torch.optim.lr_scheduler import ReduceLROnPlateau

from lrlog.integrations.diagnosis.pace import EPOCHS_TO_MEASURE, Observation
from lrlog.integrations.diagnosis.schedulers import Scheduler, Stepped, count_of, curve_length_of
from lrlog.integrations.torch.hooks import Hook
from lrlog.planning.length import RunLength

# Without a known epoch, a rate stands still after this share of the run, and at least this long.
_STILL_SHARE = 1 / 5
_FEWEST_STILL_UPDATES = 20

_SHARE_TO_FINISH = 0.8  # A scheduler that can still cover this much of its length is merely late.
_SHARE_OF_WHOLE_RUN = 0.99  # A loss scale may skip the rest.
_SHARE_WITH_ROOM = 0.95  # A length under this share of the run leaves room to begin late.


class OtherOptimizersScheduler:
    """Watches the scheduler of another optimizer of the same parameters, from now on.

    Attributes:
        name: The name of its class.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.name = type(scheduler).__name__
        self._scheduler = weakref.ref(scheduler)
        self._first_count = count_of(scheduler)
        self._is_optimizer_in_use = False
        self._handle = scheduler.optimizer.register_step_post_hook(Hook(self._after_step))

    def is_stepped_alone(self) -> bool:
        """Return whether the scheduler has been stepped, while its optimizer has not."""
        return count_of(self._scheduler()) > self._first_count and not self._is_optimizer_in_use

    def detach(self) -> None:
        """Stop watching."""
        self._handle.remove()

    def _after_step(self, *arguments: object) -> None:
        self._is_optimizer_in_use = True


class PlateauState(NamedTuple):
    """What a plateau scheduler has done up to one update.

    Attributes:
        factor: What each cut multiplies the rate by.
        steps_per_cut: The steps from one cut to the next, if its metric never improves.
        steps_taken: Its steps after the first, up to the end of the latest cut's cooldown or up to
            the latest improvement, whichever came later.
    """

    factor: float
    steps_per_cut: int
    steps_taken: int

    @classmethod
    def of(cls, plateau: ReduceLROnPlateau) -> "PlateauState":
        """Read the scheduler as it is now."""
        steps_taken = plateau.last_epoch - 1 - plateau.num_bad_epochs + plateau.cooldown_counter
        return cls(plateau.factor, plateau.patience + 1 + plateau.cooldown, steps_taken)

    def cuts_without_improvement(self, observations: Sequence[Observation]) -> int:
        """Return the cuts so far, if the metric has never beaten its first value, or else 0.

        The fall of the rate gives the number of cuts. Had the metric ever improved, the scheduler
        would have taken more steps than those cuts account for.
        """
        first = observations[0]
        rate = observations[-1].rate
        is_resumed = first.step > 0  # The best value may then be long past.
        if is_resumed or not 0 < rate < first.rate:
            return 0
        cuts = round(math.log(rate / first.rate, self.factor))
        return cuts if self.steps_taken == cuts * self.steps_per_cut else 0


def still_since(observations: Sequence[Observation], length: RunLength) -> int | None:
    """Return the update since which the rate has not changed, if that is remarkably long ago."""
    latest = observations[-1]
    since = latest.step
    for seen in reversed(observations):
        if seen.rate != latest.rate:
            break
        since = seen.step
    if length.steps_per_epoch:
        patience = EPOCHS_TO_MEASURE * length.steps_per_epoch
    else:
        patience = max(_STILL_SHARE * (length.total_steps or math.inf), _FEWEST_STILL_UPDATES)
    return since if latest.step - since >= patience else None


def cannot_finish(stepped: Stepped, latest: Observation, length: RunLength, is_last: bool) -> bool:
    """Return whether a scheduler that stands still has too little of the run left for its curve.

    One that states no length may begin as late as it likes, so only the run's end tells.
    """
    if not hasattr(stepped.scheduler, "last_epoch"):
        return False
    (count,) = latest.counts
    total = length.total_steps
    steps = curve_length_of(stepped.scheduler)
    if is_last and not total:
        return count == 0
    if is_last and total and latest.step + 1 >= _SHARE_OF_WHOLE_RUN * total:
        return count < _SHARE_TO_FINISH * (steps or 1)
    if not (total and steps):
        return False

    # If its pace is not known, a length between the run's epochs and its updates counts updates.
    epoch = length.steps_per_epoch or 1
    counts_updates = total / epoch < steps < _SHARE_WITH_ROOM * total
    pace = stepped.pace(epoch) or (1 if counts_updates else 1 / epoch)
    reachable = count + (total - latest.step) * pace
    return reachable < _SHARE_TO_FINISH * steps
