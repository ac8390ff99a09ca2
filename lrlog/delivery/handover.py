"""Gets the newest points to a sink that shares the user's rows, before the user's next row."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable

from lrlog.delivery.arrays import PointArray, as_points
from lrlog.points import Point
from lrlog.sinks.base import Sink

_SHARE = 0.01  # of the time, that the training thread may spend on it unasked
_MOST_SAVED = 0.005  # seconds of that which it may save up


class Handover:
    """What the training thread cannot afford, the sink's own thread hands over a little later."""

    def __init__(self, sink: Sink, collect: Callable[[], None]) -> None:
        self._sink, self._collect = sink, collect
        self._newest: dict[str, Point] = {}  # by tag, and not yet handed over
        self._lock = threading.Lock()
        self._costs = deque([0.0] * 5, maxlen=5)
        self._credit, self._since = _MOST_SAVED, time.monotonic()

    def take(self, points: PointArray) -> None:
        self._newest.update((point.tag, point) for point in as_points(points))

    def if_affordable(self) -> None:
        began = time.monotonic()
        self._credit = min(self._credit + _SHARE * (began - self._since), _MOST_SAVED)
        self._since = began
        if self._credit > 0:
            self.now()
            self._costs.append(time.monotonic() - began)
            self._credit -= sorted(self._costs)[2]  # the median: one slow call need not cost rows

    def now(self, trainer_logs: bool = False) -> None:
        """A tracker that fails does so in `write` too, where that is retried and reported."""
        with self._lock, contextlib.suppress(Exception):
            self._collect()
            points = [self._newest.pop(tag) for tag in list(self._newest)]
            if points or trainer_logs:
                self._sink.write_newest(points, trainer_logs)
