"""What lrlog's background threads share: when to wake up, and how to take from a queue."""

import math
import threading
import time
from collections import deque
from typing import TypeVar

_Item = TypeVar("_Item")

_LONGEST_SLEEP = 300.0  # Seconds.
_BACKOFF_FACTOR = 4


class Alarm:
    """The time at which a thread's next round of work is due. Any thread may bring it forward.

    Attributes:
        due: That time, by `time.monotonic`.
    """

    def __init__(self) -> None:
        self.due = math.inf
        # Its lock is reentrant, because a signal handler may save a checkpoint at any moment.
        self._changed = threading.Condition()

    def ring_within(self, seconds: float) -> None:
        """Make the next round due in `seconds`, unless it is due sooner already."""
        due = time.monotonic() + seconds
        with self._changed:
            if due < self.due:
                self.due = due
                self._changed.notify()

    def clear(self) -> None:
        """Note that a round has begun, so that none is due."""
        with self._changed:
            self.due = math.inf

    def wait(self) -> None:
        """Sleep until the next round is due."""
        with self._changed:
            while self.due > time.monotonic():
                self._changed.wait(min(self.due - time.monotonic(), _LONGEST_SLEEP))


class Backoff:
    """Makes a thread poll less and less often while it has no work.

    Attributes:
        is_idle: Whether the thread must be woken for new work. The training thread reads this at
            each update, which costs far less than to ring an alarm each time.
    """

    def __init__(self) -> None:
        self.is_idle = False
        self._seconds = 0.0

    def next_wait(self, interval: float, had_work: bool) -> float:
        """Return the seconds until the next round.

        The first idle wait is only `interval`, so work that arrives just as `is_idle` is being
        set is not left waiting.
        """
        if had_work:
            self.reset()
            return interval
        seconds = _BACKOFF_FACTOR * self._seconds if self._seconds else interval
        self._seconds = min(seconds, _LONGEST_SLEEP)
        self.is_idle = True
        return self._seconds

    def reset(self) -> None:
        """Note that there is work again."""
        self.is_idle = False
        self._seconds = 0.0


def take(queue: deque[_Item], count: int) -> list[_Item]:
    """Remove and return the oldest `count` items. Another thread may be adding to the queue."""
    pop = queue.popleft
    return [pop() for _ in range(min(count, len(queue)))]


def let_other_threads_run() -> None:
    """Release the GIL. A loop that reports as fast as it can would starve a thread that lags."""
    time.sleep(0)
