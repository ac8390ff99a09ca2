"""Points as arrays, while they wait for a sink."""

import functools
import itertools
import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from lrlog.points import Point

# Points wait and travel in arrays of this type. As objects they cost several times as much, and
# bring on full garbage collections. A tag is its `number_of`, and an unknown epoch is NaN.
POINT = np.dtype(list(zip(Point._fields, ("i8", "i8", "f8", "f8", "f8"), strict=True)))
PointArray = Any
TAGS: dict[int, str] = {}  # by number
_numbers = itertools.count()


@functools.cache
def number_of(tag: str) -> int:
    TAGS[number := next(_numbers)] = tag
    return number


def as_array(points: Sequence[Sequence[Any]]) -> PointArray:
    """From points, or from tuples that begin like one."""
    if isinstance(points, np.ndarray):
        return points
    array = np.empty(len(points), POINT)
    for place, name in enumerate(Point._fields):
        column = map(itemgetter(place), points)
        array[name] = np.fromiter(map(number_of, column) if name == "tag" else column, POINT[name])
    return array


def as_points(array: PointArray) -> list[Point]:
    return [
        Point(step, TAGS[number], value, time, None if math.isnan(epoch) else int(epoch))
        for step, number, value, time, epoch in array.tolist()
    ]


class Buffer:
    """Points that wait, oldest first. One thread may extend it while another pops."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes) // POINT.itemsize

    def extend(self, array: PointArray) -> None:
        self._bytes += array.tobytes()

    def peek(self, count: int) -> PointArray:
        return np.frombuffer(self._bytes[: count * POINT.itemsize], POINT)

    def pop(self, count: int) -> PointArray:
        array = self.peek(count)
        del self._bytes[: array.nbytes]
        return array
