"""Counts the updates that loss scaling skipped, which Keras 2 includes in `iterations`."""

import math
import weakref
from typing import NamedTuple

import keras


class _LossScaleState(NamedTuple):
    """What a `LossScaleOptimizer` shows at one moment."""

    iterations: int
    streak: int  # The finite updates since the scale last changed.
    scale: float

    @classmethod
    def of(cls, optimizer: keras.optimizers.Optimizer) -> "_LossScaleState":
        return cls(
            int(optimizer.iterations.numpy()),
            int(optimizer.dynamic_counter.numpy()),
            float(optimizer.loss_scale),
        )


class SkipTally:
    """The skips of one `LossScaleOptimizer`, worked out from how its state changes.

    A skip halves the loss scale, and sets the streak of finite updates back to 0. The streak also
    returns to 0 when it reaches `dynamic_growth_steps`, but then the scale doubles.

    Attributes:
        total: The skips so far.
        first_update_after: The first update that came after all of those skips.
    """

    def __init__(self) -> None:
        self.total = 0
        self.first_update_after = 0
        self._last = _LossScaleState(0, 0, 1.0)

    def start_from(self, optimizer: keras.optimizers.Optimizer) -> None:
        """Go on from the optimizer's present state, which a checkpoint may have replaced."""
        now = _LossScaleState.of(optimizer)
        if now.iterations < self._last.iterations:
            self.total = 0
            self.first_update_after = 0
        self._last = now

    def count(self, optimizer: keras.optimizers.Optimizer) -> None:
        """Add the skips since the last call.

        Without a skip, the streak has risen as far as `iterations` has, or has begun again because
        the scale grew. Any other streak means skips, and the scale shows how many.
        """
        last = self._last
        now = _LossScaleState.of(optimizer)
        self._last = now
        streak_without_skips = last.streak + now.iterations - last.iterations
        streak_after_growth = streak_without_skips % optimizer.dynamic_growth_steps
        has_only_grown = now.scale > last.scale and now.streak == streak_after_growth
        if now.streak == streak_without_skips or has_only_grown:
            return
        halvings = round(math.log2(last.scale / now.scale))
        self.total += max(halvings, 1)  # The scale is never halved below 1.
        # The streak counts the updates since the last skip.
        self.first_update_after = now.iterations - self.total - now.streak


# All callbacks and fits share an optimizer's tally.
_tallies: weakref.WeakKeyDictionary[object, SkipTally] = weakref.WeakKeyDictionary()


def tally_for(optimizer: keras.optimizers.Optimizer) -> SkipTally | None:
    """Return the tally of a Keras 2 optimizer, or None if it has no dynamic loss scale."""
    if getattr(optimizer, "dynamic_counter", None) is None:
        return None
    tally = _tallies.setdefault(optimizer, SkipTally())
    tally.start_from(optimizer)
    return tally
