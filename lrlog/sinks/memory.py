from collections.abc import Sequence
from typing import Any

from lrlog.points import Point
from lrlog.sinks.base import Sink


class MemorySink(Sink):
    """Keeps every point in `points`, for tests. Read it after the logger's `flush` or `close`."""

    _local = True

    def __init__(self, **cadence: Any) -> None:
        super().__init__(**cadence)
        self.points: list[Point] = []

    def write(self, points: Sequence[Point]) -> None:
        self.points.extend(points)
