"""Finds where a resumed run goes on, if its optimizer keeps no count, as SGD does not.

A scheduler's count gives the position if the scheduler was loaded too, and is stepped once for each
update. A count above 0 alone proves nothing, because skipped updates raise it as well.
"""

import itertools
import weakref
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from lrlog.integrations.torch_adapters import TorchAdapter, is_stepped_by

# The pace is judged by the last few updates, because a loss scale skips some of the first.
_STEADY_UPDATES = 5

_counts_at_load = WeakIdKeyDictionary()  # By scheduler.


def note_load(scheduler: Any) -> None:
    """Remember the count that a scheduler has just loaded."""
    _counts_at_load[scheduler] = getattr(scheduler, "last_epoch", 0)


class LoadedScheduler:
    """A loaded scheduler, whose count is the run's position unless its pace proves otherwise.

    Attributes:
        count_at_load: That count.
    """

    def __init__(self, scheduler: Any, count_at_load: int) -> None:
        self.count_at_load = count_at_load
        self._scheduler = weakref.ref(scheduler)
        self._counts: dict[int, int] = {}  # Before each update, by the adapter's count.

    @classmethod
    def of(cls, adapter: TorchAdapter) -> "LoadedScheduler | None":
        """Return the optimizer's loaded scheduler, if it has one that has been stepped."""
        loaded = [item for item in _counts_at_load.items() if is_stepped_by(adapter, item[0])]
        # The phases of a `SequentialLR` are loaded too, and each has only a part of its count.
        scheduler, count = max(loaded, key=lambda item: item[1], default=(None, 0))
        return cls(scheduler, count) if count > 0 else None

    def note_step(self, updates: int) -> None:
        """Note the scheduler's count before a step, after this many updates."""
        self._counts[updates] = getattr(self._scheduler(), "last_epoch", 0)

    @property
    def is_stepped_by_update(self) -> bool:
        """Whether its count has gone up by one for each update."""
        latest = list(self._counts.items())[-_STEADY_UPDATES - 1 :]
        pairs = list(itertools.pairwise(latest))
        return bool(pairs) and all(
            next_count - count == next_updates - updates
            for (updates, count), (next_updates, next_count) in pairs
        )
