"""Measures how often a scheduler is really stepped, from its count at some of the updates."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from lrlog.integrations.diagnosis import _compat
from lrlog.planning.length import RunLength

UPDATES_TO_MEASURE = 12  # A pace per update is measured over this many.
EPOCHS_TO_MEASURE = 3  # Fewer would not tell a pace per epoch from a coincidence.

# Of those updates only the last count, because a loss scale skips most often at the start.
_UPDATES_THAT_COUNT = 8
# A loss scale starts at 2**16 and halves at each skip, so it may skip a few dozen updates.
_MOST_SKIPS = 30


class Observation(NamedTuple):
    """One update, as diagnosis has seen it.

    Attributes:
        step: The update's number.
        rates: The rate that each param group used, where that is known.
        counts: Each scheduler's count at that moment. It is empty if they had not been found yet.
    """

    step: int
    rates: Sequence[float | None]
    counts: Sequence[int]

    @property
    def rate(self) -> float:
        """The rate of the first group that has one."""
        return next((rate for rate in self.rates if rate is not None), 0.0)


def steps_per_update(observations: Sequence[Observation], index: int) -> int | None:
    """Return how often the scheduler at `index` is stepped per update, if that is steady.

    Many loops step the scheduler even when a loss scale skips the update. The count then moves by
    a multiple of the pace. So the pace is the move that most of the consecutive observations show,
    provided that all the other moves are multiples of it.
    """
    pairs = itertools.pairwise(observations[-_UPDATES_THAT_COUNT - 1 :])
    moves = [after.counts[index] - before.counts[index] for before, after in pairs]
    if not moves or min(moves) <= 0:
        return None
    usual = statistics.mode(moves)
    is_majority = moves.count(usual) > len(moves) / 2
    return usual if is_majority and all(move % usual == 0 for move in moves) else None


def is_stepped_by_epoch(observations: Sequence[Observation], index: int, length: RunLength) -> bool:
    """Return whether the count of the scheduler at `index` has kept up with the epochs exactly.

    It has if one constant, added to the epoch of each observation, gives its count. Skipped updates
    make an epoch end a little before its nominal step, so an observation just before that step may
    belong to either epoch.
    """
    slack = min(_MOST_SKIPS, int(length.steps_per_epoch or 0) // 2)
    # Each observation allows a range for the constant. These bound what all the ranges share.
    lowest = max(seen.counts[index] - epoch_of(seen.step + slack, length) for seen in observations)
    highest = min(seen.counts[index] - epoch_of(seen.step, length) for seen in observations)
    return lowest <= highest


def epoch_of(step: int, length: RunLength) -> int:
    """Return the epoch that an update belongs to, or 0 if the length of an epoch is not known."""
    if not length.steps_per_epoch:
        return 0
    return int((step + length.epoch_shift) // length.steps_per_epoch)


def why_stepped_often(pace: float) -> str | None:
    """Return which of Accelerate's settings a pace above 1 equals, for `Evidence.why_often`."""
    if pace <= 1:
        return None
    if pace == _compat.accelerate_processes():
        return "ranks"
    return "accumulation" if pace == _compat.accelerate_accumulation() else None
