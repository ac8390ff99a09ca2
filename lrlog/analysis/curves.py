"""A series of points as arrays, and ways to build it, resolve its resumes and downsample it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lrlog.points import Point

Floats = NDArray[np.floating]
Ints = NDArray[np.signedinteger]
Bools = NDArray[np.bool_]

# The special values of `Curve.gaps`. Any other value is a tolerance.
HELD = 0.0
UNKNOWN = -1.0
LINE = -2.0

# Points are Python objects in batches of this size: about a megabyte, and enough to make the
# cost of a NumPy call negligible.
_BATCH_SIZE = 5000

# A schedule is sampled at every step this close to either end, where short warmups and
# off-by-one mistakes show.
_STEPS_AT_EACH_END = 20

_TAG_INDEX = Point._fields.index("tag")

# The fields of a point that become columns, in the order in which `Curve.of` takes them.
_COLUMN_TYPES = {
    "step": np.int64,
    "value": np.float64,
    "wall_time": np.float64,
    "epoch": np.float32,
}

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Curve:
    """The points of one series, as arrays of equal length.

    Attributes:
        steps: The step of each point.
        values: The rate, or the value of an extra such as the momentum.
        times: The wall time, in Unix seconds.
        epochs: The epoch, or NaN where it is not known.
        gaps: What is known of the updates between each point and the point before it. `UNKNOWN`
            means nothing, `LINE` that they lie on a straight line, and `HELD` that they had the
            earlier value. Any other number means that it held within that relative tolerance.
        rounding: How far each value may be from the true rate, because it was printed with few
            digits.
    """

    steps: Ints
    values: Floats
    times: Floats
    epochs: Floats
    gaps: Floats
    rounding: Floats

    @classmethod
    def of(
        cls,
        steps: ArrayLike,
        values: ArrayLike,
        times: ArrayLike = 0.0,
        epochs: ArrayLike = math.nan,
    ) -> "Curve":
        """Build a curve of exact values, each of which holds until the next point."""
        zero = np.float32(0)
        return cls(*np.broadcast_arrays(steps, values, times, epochs, zero, zero))

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: slice | Ints | Bools | list[int]) -> "Curve":
        return Curve(*(column[index] for column in self.columns()))

    def followed_by(self, other: "Curve") -> "Curve":
        """Return a curve with this curve's points and then those of `other`."""
        column_pairs = zip(self.columns(), other.columns(), strict=True)
        return Curve(*map(np.concatenate, column_pairs))

    def changes(self) -> Ints:
        """Return the index of the first point, and of each that differs at all from the last."""
        return np.flatnonzero(np.append(True, self.values[1:] != self.values[:-1]))

    def held_at(self, steps: ArrayLike) -> Floats:
        """Return the value of the latest point up to each step, or 0 before the first point."""
        points_so_far = np.searchsorted(self.steps, np.asarray(steps), side="right")
        return np.where(points_so_far > 0, self.values[points_so_far - 1], 0.0)

    def points(self, tag: str) -> Iterator[Point]:
        """Yield the curve as points of the series `tag`, converting a batch at a time."""
        for start in range(0, len(self), _BATCH_SIZE):
            batch = self[start : start + _BATCH_SIZE]
            columns = (batch.steps, batch.values, batch.times, batch.epochs)
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for step, value, time, epoch in rows:
                yield Point(step, tag, value, time, None if math.isnan(epoch) else int(epoch))

    def columns(self) -> tuple[NDArray[Any], ...]:
        """Return the arrays, in the order in which the constructor takes them."""
        return self.steps, self.values, self.times, self.epochs, self.gaps, self.rounding


def batches(points: Iterable[_Item], size: int = _BATCH_SIZE) -> Iterator[list[_Item]]:
    """Yield lists of `size` items. The last list may be shorter, but none is empty."""
    remaining = iter(points)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def gather(point_batches: Iterable[Sequence[Sequence[Any]]]) -> dict[str, Curve]:
    """Sort points into one curve for each tag, in the order of writing.

    A point may be any tuple that begins with the fields of a `Point`.
    """
    builders: defaultdict[str, _CurveBuilder] = defaultdict(_CurveBuilder)
    for batch in point_batches:
        for tag, points in _by_tag(batch).items():
            builders[tag].extend(points)
    return {tag: builder.curve() for tag, builder in builders.items()}


def _by_tag(points: Sequence[Sequence[Any]]) -> Mapping[str, Sequence[Sequence[Any]]]:
    """Group points by tag. Most logs have one tag, and need no loop in Python for that."""
    tags = set(map(itemgetter(_TAG_INDEX), points))
    if len(tags) == 1:
        return {tags.pop(): points}
    points_by_tag = defaultdict(list)
    for point in points:
        points_by_tag[point[_TAG_INDEX]].append(point)
    return points_by_tag


class _CurveBuilder:
    """Collects the points of one series.

    Each column grows in place in a byte buffer, because joining arrays at the end would need
    twice the memory.
    """

    def __init__(self) -> None:
        self._buffers = {name: bytearray() for name in _COLUMN_TYPES}

    def extend(self, points: Sequence[Sequence[Any]]) -> None:
        for name, dtype in _COLUMN_TYPES.items():
            column = map(itemgetter(Point._fields.index(name)), points)
            # NumPy turns an epoch of None into NaN.
            self._buffers[name] += np.fromiter(column, dtype, len(points)).data

    def curve(self) -> Curve:
        columns = [
            np.frombuffer(self._buffers[name], dtype) for name, dtype in _COLUMN_TYPES.items()
        ]
        return Curve.of(*columns)


def surviving(written: Curve) -> Curve:
    """Drop the points that a resume has overwritten.

    A series that goes back to an earlier step was resumed there, which voids what it held from
    that step on. So a point survives only if every point written after it has a higher step.
    """
    steps = written.steps
    if (steps[1:] > steps[:-1]).all():
        return written
    # A running minimum from the end gives, for each point, the lowest step written after it.
    lowest_later_step = np.minimum.accumulate(steps[1:][::-1])[::-1]
    return written[np.append(steps[:-1] < lowest_later_step, True)]


def downsample(curve: Curve, limit: int) -> Curve:
    """Reduce a curve to at most `limit` points, without losing a spike or the corner of a drop.

    The steps are split into segments of equal width. The curve keeps its first point, and the
    lowest, the highest and the last point of each segment.
    """
    if len(curve) <= limit:
        return curve
    # A segment that only rises or only falls gives two points, and most segments are like that.
    # So try nearly half as many segments as points first, and a third if that gives too many.
    kept = _extremes_of_segments(curve, 9 * limit // 20)
    if len(kept) > limit:
        kept = _extremes_of_segments(curve, limit // 3 - 1)
    # The gap before a kept point now spans those of the dropped points before it too.
    merged_gap_starts = np.append(0, kept[:-1] + 1)
    spans_unknown_gap = np.logical_or.reduceat(curve.gaps == UNKNOWN, merged_gap_starts)
    return replace(curve[kept], gaps=np.where(spans_unknown_gap, UNKNOWN, curve.gaps[kept]))


def _extremes_of_segments(curve: Curve, segment_count: int) -> Ints:
    """Return the indices that `downsample` keeps. A NaN counts as both lowest and highest."""
    edges = np.linspace(curve.steps[0], curve.steps[-1], max(segment_count, 1), endpoint=False)
    starts = np.unique(np.append(0, np.searchsorted(curve.steps, edges[1:])))
    sizes = np.diff(starts, append=len(curve))

    values = curve.values
    is_nan = np.isnan(values)
    is_lowest = is_nan | (values == np.repeat(np.minimum.reduceat(values, starts), sizes))
    is_highest = is_nan | (values == np.repeat(np.maximum.reduceat(values, starts), sizes))

    # The last of the highest points and the first of the lowest are the two corners of a drop.
    indices = np.arange(len(curve))
    first_lowest = np.minimum.reduceat(np.where(is_lowest, indices, len(curve)), starts)
    last_highest = np.maximum.reduceat(np.where(is_highest, indices, 0), starts)
    last_of_segment = starts + sizes - 1
    return np.unique(np.concatenate([[0], first_lowest, last_highest, last_of_segment]))


def sample_steps(first: int, end: int, edges: Iterable[int], count: int) -> list[int]:
    """Choose about `count` steps from `first` up to `end`, or all of them if they are fewer.

    The choice always includes both ends of the range, and each of `edges` with its neighbours.
    """
    steps = range(first, end)
    # A prime stride cannot keep hitting the same part of a cycle, unless it is the cycle's length.
    stride = len(steps) // count + 1
    while _has_divisor(stride):
        stride += 1
    chosen = set(steps[::stride])
    chosen.update(steps[:_STEPS_AT_EACH_END], steps[-_STEPS_AT_EACH_END:])
    for edge in edges:
        chosen.update(step for step in (edge - 1, edge, edge + 1) if step in steps)
    return sorted(chosen)


def _has_divisor(number: int) -> bool:
    return any(number % divisor == 0 for divisor in range(2, math.isqrt(number) + 1))
