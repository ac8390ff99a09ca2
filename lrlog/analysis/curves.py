"""One series as arrays: gathering it from points, resolving its resumes, and downsampling it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from lrlog.points import Point

Array = Any

UNKNOWN, LINE = -1.0, -2.0  # kinds of gap

_BATCH = 5000  # points
_TAG = Point._fields.index("tag")
_COLUMNS = {"step": np.int64, "value": np.float64, "wall_time": np.float64, "epoch": np.float32}


@dataclass(frozen=True)
class Curve:
    """The points of one series. An epoch that is not known is NaN.

    `gaps` says what is known of the updates between each point and the one before: nothing, that
    they lie on a `LINE`, or that the earlier value held within this tolerance. `rounding` is
    how far a printed value may be from the true one.
    """

    steps: Array
    values: Array
    times: Array
    epochs: Array
    gaps: Array
    rounding: Array

    @classmethod
    def of(cls, steps: Any, values: Any, times: Any = 0.0, epochs: Any = math.nan) -> "Curve":
        """Each value holds until the next."""
        return cls(*np.broadcast_arrays(steps, values, times, epochs, np.float32(0), np.float32(0)))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> "Curve":
        return Curve(*(column[index] for column in vars(self).values()))

    def followed_by(self, other: "Curve") -> "Curve":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Curve(*map(np.concatenate, pairs))

    def changes(self) -> Array:
        """The index of its first point, and of each that has a new value."""
        return np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))

    def held_at(self, steps: Any) -> Array:
        """The value of the latest point up to each step; 0 before the first."""
        after = np.searchsorted(self.steps, steps, side="right")
        return np.where(after > 0, self.values[after - 1], 0.0)

    def points(self, tag: str) -> Iterator[Point]:
        for start in range(0, len(self), _BATCH):
            columns = (it.tolist() for it in vars(self[start : start + _BATCH]).values())
            for step, value, time, epoch, *_ in zip(*columns, strict=True):
                yield Point(step, tag, value, time, None if math.isnan(epoch) else int(epoch))


def batches(points: Iterable[Any], size: int = _BATCH) -> Iterator[list[Any]]:
    rest = iter(points)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def gather(point_batches: Iterable[Sequence[Sequence[Any]]]) -> dict[str, Curve]:
    """Sort points into one curve for each tag, in the order of writing.

    A point may be any tuple that begins with the fields of a `Point`. Each column grows in place
    in a buffer, because joining arrays would need twice the memory.
    """
    buffers: defaultdict[str, list[bytearray]] = defaultdict(
        lambda: [bytearray() for _ in _COLUMNS]
    )
    for batch in point_batches:
        points_by_tag = defaultdict(list)
        for point in batch:
            points_by_tag[point[_TAG]].append(point)
        for tag, points in points_by_tag.items():
            for buffer, (name, dtype) in zip(buffers[tag], _COLUMNS.items(), strict=True):
                column = map(itemgetter(Point._fields.index(name)), points)
                buffer += np.fromiter(column, dtype, len(points)).data
    return {
        tag: Curve.of(*map(np.frombuffer, columns, _COLUMNS.values()))
        for tag, columns in buffers.items()
    }


def surviving(written: Curve) -> Curve:
    """A series that goes back to a step was resumed, and what it held from there on is void."""
    steps = written.steps
    if (steps[1:] > steps[:-1]).all():
        return written
    lowest_later = np.minimum.accumulate(steps[:0:-1])[::-1]
    return written[np.append(steps[:-1] < lowest_later, True)]


def downsample(curve: Curve, limit: int) -> Curve:
    """At most `limit` points: the first, and the lowest, highest and last of each segment.

    So no spike is lost, and a lone drop keeps both its corners.
    """
    if len(curve) <= limit:
        return curve
    rows = _extremes(curve, 9 * limit // 20)  # where it only rises or falls, a segment gives two
    if len(rows) > limit:
        rows = _extremes(curve, limit // 3 - 1)
    is_broken = np.logical_or.reduceat(curve.gaps == UNKNOWN, np.append(0, rows[:-1] + 1))
    return replace(curve[rows], gaps=np.where(is_broken, UNKNOWN, curve.gaps[rows]))


def _extremes(curve: Curve, segments: int) -> Array:
    edges = np.linspace(curve.steps[0], curve.steps[-1], max(segments, 1), endpoint=False)
    starts = np.unique(np.append(0, np.searchsorted(curve.steps, edges[1:])))
    values, rows, sizes = curve.values, np.arange(len(curve)), np.diff(starts, append=len(curve))
    is_lowest, is_highest = (
        np.isnan(values) | (values == np.repeat(extreme.reduceat(values, starts), sizes))
        for extreme in (np.minimum, np.maximum)
    )
    first_lowest = np.minimum.reduceat(np.where(is_lowest, rows, len(rows)), starts)
    last_highest = np.maximum.reduceat(np.where(is_highest, rows, 0), starts)
    return np.unique(np.concatenate([[0], first_lowest, last_highest, starts + sizes - 1]))


def sample_steps(first: int, end: int, edges: Iterable[int], count: int) -> list[int]:
    """All steps up to `end`, or about `count` of them with both ends and both sides of `edges`."""
    steps = range(first, end)
    # A stride that is a prime falls in with no cycle's length but its own.
    stride = len(steps) // count + 1
    while any(stride % factor == 0 for factor in range(2, math.isqrt(stride) + 1)):
        stride += 1
    near = (edge + side for edge in edges for side in (-1, 0, 1))
    return sorted({*steps[::stride], *steps[:20], *steps[-20:], *filter(steps.__contains__, near)})
