"""Evaluates a framework's schedule for many steps in one call, for Keras and optax."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lrlog.analysis.curves import sample_steps

# A call into a framework costs about as much for this many steps as for a single step.
_BLOCK_SIZE = 4096
_ROWS_FOR_PLAN = 5000  # A plan is thinned from these to the 1,000 points that show its shape.
_ROWS_FOR_CHECKS = 100  # A check then knows where a mistake lies to within 1% of the run.

Steps = NDArray[np.int64]


def steps_ahead(first: int, end: int, is_for_plan: bool) -> list[int]:
    """Return the steps at which to look ahead at a schedule, for a plan or only for the checks."""
    return list(sample_steps(first, end, (), _ROWS_FOR_PLAN if is_for_plan else _ROWS_FOR_CHECKS))


class ScheduleBlocks:
    """Gives a schedule's rates from blocks of steps that are evaluated together.

    All blocks have the same size, so that a compiled schedule is compiled only once.

    Args:
        evaluate: It returns the rate at each of an array of steps, and depends on nothing else.
    """

    def __init__(self, evaluate: Callable[[Steps], list[float]]) -> None:
        self._evaluate = evaluate
        self._cached_block = functools.lru_cache(maxsize=1)(self._block)

    def rate_at(self, step: int) -> float:
        """Return the rate at one step. The steps after it then cost almost nothing."""
        index, position = divmod(step, _BLOCK_SIZE)
        return self._cached_block(index)[position]

    def rates_at(self, steps: Sequence[int]) -> Iterator[float]:
        """Yield the rate at each of these steps, which may lie far apart."""
        block_indices = {step // _BLOCK_SIZE for step in steps}
        if len(block_indices) == 1:  # Many short fits in a row then share one evaluation.
            yield from map(self.rate_at, steps)
            return
        # Scattered steps are packed into arrays of a block's size, and the padding is dropped.
        for start in range(0, len(steps), _BLOCK_SIZE):
            wanted = steps[start : start + _BLOCK_SIZE]
            padded = np.zeros(_BLOCK_SIZE, np.int64)
            padded[: len(wanted)] = wanted
            yield from self._evaluate(padded)[: len(wanted)]

    def _block(self, index: int) -> list[float]:
        start = index * _BLOCK_SIZE
        return self._evaluate(np.arange(start, start + _BLOCK_SIZE, dtype=np.int64))
