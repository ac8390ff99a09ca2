"""Decides which modifier of a recipe sets the rate at each step, and finds overlaps."""

import heapq
import itertools
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from lrlog.recipes.modifiers import NO_END, Modifier, SetLearningRateModifier


class Stretch(NamedTuple):
    """Consecutive steps whose rate one modifier sets. Where none does, `modifier` is None."""

    steps: range
    modifier: Modifier | None


class Overlap(NamedTuple):
    """Two modifiers that both set the rate of some group, from `epoch` on."""

    epoch: float
    first: Modifier
    second: Modifier


def split_into_stretches(modifiers: Sequence[Modifier], steps_per_epoch: float) -> list[Stretch]:
    """Split all steps, from 0 to `NO_END`, by the modifier that sets their rate.

    The winner can change only where a modifier starts or stops. This sweeps over those steps in
    order, with a heap of the modifiers that have started. So the time depends on the number of
    modifiers, and not on the length of the run.
    """
    # A modifier's rank is its index here, and the lowest rank wins. Of two with equal precedence,
    # the one that was written last must come first. `[::-1]` does that, unlike `reverse=True`.
    ranked = sorted(modifiers, key=_precedence)[::-1]
    ranges = [modifier.acts_on(steps_per_epoch) for modifier in ranked]
    edges = {0, NO_END}
    for steps in ranges:
        edges.update((steps.start, steps.stop))

    waiting_ranks = deque(sorted(range(len(ranked)), key=lambda rank: ranges[rank].start))
    started_ranks: list[int] = []
    stretches: list[Stretch] = []
    for start, stop in itertools.pairwise(sorted(edges)):
        while waiting_ranks and ranges[waiting_ranks[0]].start <= start:
            heapq.heappush(started_ranks, waiting_ranks.popleft())
        # Only the top of the heap can win, so a modifier that has stopped leaves when it is on top.
        while started_ranks and ranges[started_ranks[0]].stop <= start:
            heapq.heappop(started_ranks)
        winner = ranked[started_ranks[0]] if started_ranks else None

        if stretches and stretches[-1].modifier is winner:
            stretches[-1] = Stretch(range(stretches[-1].steps.start, stop), winner)
        else:
            stretches.append(Stretch(range(start, stop), winner))
    return stretches


def _precedence(modifier: Modifier) -> tuple[float, float]:
    """Return a key by which the modifier that ends last is highest, then the last to start.

    A `SetLearningRateModifier` has no end, so it ranks high on the one step at which it acts.
    """
    return _end_epoch(modifier), _start_epoch(modifier)


def find_overlap(modifiers: Sequence[Modifier]) -> Overlap | None:
    """Find a modifier that starts while another acts on one of the same groups."""

    def by_start_and_longest_first(modifier: Modifier) -> tuple[float, float]:
        return _start_epoch(modifier), -_last_acting_epoch(modifier)

    ordered = sorted(modifiers, key=by_start_and_longest_first)
    for index, first in enumerate(ordered):
        for second in ordered[index + 1 :]:
            if _start_epoch(second) >= _last_acting_epoch(first):
                break
            if _share_a_group(first, second):
                return Overlap(_start_epoch(second), first, second)
    return None


def _share_a_group(first: Modifier, second: Modifier) -> bool:
    if not second.param_groups:  # It covers every group.
        return True
    return any(first.covers(group) for group in second.param_groups)


def _start_epoch(modifier: Modifier) -> float:
    return max(modifier.start_epoch, 0)


def _end_epoch(modifier: Modifier) -> float:
    return modifier.end_epoch if modifier.end_epoch >= 0 else NO_END


def _last_acting_epoch(modifier: Modifier) -> float:
    """Return the modifier's end, or its start if it sets the rate only once."""
    if isinstance(modifier, SetLearningRateModifier):
        return _start_epoch(modifier)
    return _end_epoch(modifier)
