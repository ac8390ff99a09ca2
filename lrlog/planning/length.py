"""A run's length, as a trainer estimates it."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from lrlog.common.guard import ReachesUser


@dataclass(frozen=True)
class RunLength:
    """A run's length in one optimizer's updates, and how a trainer's counts relate to its step.

    The run's step counts all of a model's updates, over all fits and optimizers. Add a shift to it
    to get another count. Say that a first fit made 100 updates, and a second begins at epoch 0.
    With a new optimizer, `epoch_shift` and `count_shift` are both -100. With the same optimizer,
    `epoch_shift` is -100, `count_shift` is 0, and `carried` is 100.

    Attributes:
        steps_per_epoch: The updates in the epoch that is under way.
        total_steps: The run's step at which the fit ends.
        epoch_shift: The shift to the fit's own step, had all its epochs been as long as this one.
        count_shift: The shift to the optimizer's own count.
        limit_shift: The shift to the count that limits the fit, as Lightning's `max_steps` does.
            It is None if the epochs limit the fit.
        carried: The updates that the optimizer made before the fit's own step 0.
    """

    steps_per_epoch: float | None = None
    total_steps: int | None = None
    epoch_shift: int = 0
    count_shift: int = 0
    limit_shift: int | None = None
    carried: int = 0


# Given the step of the next update, it returns the length as a trainer estimates it by then.
Estimate = Callable[[int], RunLength]


class Pace:
    """Measures how many updates an optimizer makes per batch, where the user's code decides that.

    Attributes:
        value: The pace so far. Until there is a measurement, it is the guess.
    """

    def __init__(self, guess: Fraction = Fraction(1)) -> None:
        self.value = guess
        self._first: tuple[int, int] | None = None

    def see(self, count: int, batch: int) -> None:
        """Note that the optimizer's update number `count` is the first of this batch."""
        if self._first is not None:
            first_count, first_batch = self._first
            if count > first_count and batch > first_batch:
                self.value = Fraction(count - first_count, batch - first_batch)
                return
        # No span can be measured yet, so begin one here, and go by the average since batch 0.
        self._first = (count, batch)
        if batch:
            self.value = Fraction(count + 1, batch + 1)


class UnknownEpochLength(ReachesUser, ValueError):
    """A recipe cannot be applied, because nothing says how long an epoch is."""


def known_epoch_length(steps_per_epoch: float | None) -> float:
    """Return the length of an epoch for a recipe, or raise if it is not known."""
    if not steps_per_epoch:
        raise UnknownEpochLength(
            "A recipe counts in epochs, and the length of an epoch is not known here. To give it "
            "in updates, pass steps_per_epoch=."
        )
    return steps_per_epoch
