"""Gets the newest points into the user's next row, for a sink that shares rows, as W&B's does."""

import contextlib
import statistics
import threading
import time
from collections import deque
from collections.abc import Sequence

from lrlog.points import Point
from lrlog.sinks.base import Sink

_SHARE_OF_TIME = 0.01  # The training thread may spend this share of its time on hand-overs.
_MOST_SAVED = 0.005  # Seconds of that allowance which it may save up.
_COSTS_KEPT = 5  # The median of these is charged, so that one slow call does not cost rows.


class Handover:
    """Calls a sink's `write_newest` with the newest point of each series.

    The user's next row may follow an update at once, so the training thread makes the call itself
    as long as that is cheap. Otherwise the sink's own thread makes it a little later.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._newest: dict[str, Point] = {}  # By tag, the points that it has not sent yet.
        self._lock = threading.RLock()
        self._costs = deque([0.0] * _COSTS_KEPT, maxlen=_COSTS_KEPT)
        self._allowance = _MOST_SAVED
        self._allowance_time = time.monotonic()

    def note(self, points: Sequence[Point]) -> None:
        """Keep these points for the next call."""
        for point in points:
            self._newest[point.tag] = point

    def send_if_affordable(self) -> None:
        """Send the newest points, unless hand-overs have taken too much of training's time."""
        now = time.monotonic()
        earned = _SHARE_OF_TIME * (now - self._allowance_time)
        self._allowance = min(self._allowance + earned, _MOST_SAVED)
        self._allowance_time = now
        if self._allowance > 0 and self._newest:
            self.send()
            self._costs.append(time.monotonic() - now)
            self._allowance -= statistics.median(self._costs)

    def send(self, trainer_logs: bool = False) -> None:
        """Send the newest points now. `trainer_logs` says that a trainer's row comes next."""
        # A tracker that fails here fails in `write` too, where that is retried and reported.
        with self._lock, contextlib.suppress(Exception):
            points = [self._newest.pop(tag) for tag in list(self._newest)]
            if points or trainer_logs:
                self._sink.write_newest(points, trainer_logs)
