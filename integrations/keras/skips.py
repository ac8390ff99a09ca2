"""Keras 2 counts the updates that loss scaling skipped in `iterations`. This takes them out."""

import math
import weakref
from typing import Any

_BY_OPTIMIZER: "weakref.WeakKeyDictionary[Any, Skips]" = weakref.WeakKeyDictionary()


def skips_of(optimizer: Any) -> "Skips | None":
    """The tally of a Keras 2 optimizer with a dynamic loss scale, shared by callbacks and fits."""
    if getattr(optimizer, "dynamic_counter", None) is None:
        return None
    skips = _BY_OPTIMIZER.setdefault(optimizer, Skips())
    skips.catch_up(optimizer)
    return skips


class Skips:
    """A skip halves the loss scale, and sets the streak of finite updates back to 0."""

    total = 0
    placed_from = 0  # all `total` skips came before this update; of earlier ones it is not known
    _seen = (0, 0, 1.0)

    def catch_up(self, optimizer: Any) -> None:
        """Start from the optimizer's present state, which a checkpoint may have replaced."""
        before, self._seen = self._seen, _look(optimizer)
        if self._seen[0] < before[0]:
            self.total = self.placed_from = 0

    def update(self, optimizer: Any) -> None:
        """Take in the batches since the last call."""
        (began, streak_before, scale_before), self._seen = self._seen, _look(optimizer)
        iterations, streak, scale = self._seen
        unbroken = streak_before + iterations - began
        grew = scale > scale_before and streak == unbroken % optimizer.dynamic_growth_steps
        if streak != unbroken and not grew:
            self.total += max(round(math.log2(scale_before / scale)), 1)
            self.placed_from = iterations - self.total - streak


def _look(optimizer: Any) -> tuple[int, int, float]:
    return (
        int(optimizer.iterations.numpy()),
        int(optimizer.dynamic_counter.numpy()),
        float(optimizer.loss_scale),
    )
