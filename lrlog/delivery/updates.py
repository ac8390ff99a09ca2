"""The updates that the training thread has stored, and putting them to the rule off that thread."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from lrlog.analysis.curves import Array
from lrlog.common.messages import Warnings
from lrlog.common.tags import is_rate
from lrlog.delivery import workers
from lrlog.delivery.arrays import POINT, PointArray, number_of
from lrlog.rule import Cadence, Rule

# The step, the tags and their values, the time, the epoch, and whether the series are sampled.
Update = tuple[int, tuple[str, ...], Sequence[float], float, int | None, bool]


class Block(NamedTuple):
    """Rising updates of the same series. `points` has a row for each, after the update before."""

    steps: list[int]
    values: dict[str, list[float]]  # by tag
    points: PointArray
    ends: set[int]  # the steps that are recorded whatever the cadence
    sampled: bool


@dataclass
class Route:
    """A rule for each series, and the `takers` of the points that those record."""

    cadence: Cadence
    window: range
    takers: list[Callable[[PointArray], None]] = field(default_factory=list)
    only_rates: bool = False
    rules: dict[str, Rule] = field(default_factory=dict)

    def offer(self, blocks: Sequence[Block]) -> None:
        points, *others = map(self._recorded, blocks)
        if others:
            points = np.frombuffer(b"".join(it.tobytes() for it in (points, *others)), POINT)
            points = points.take(points["step"].argsort(kind="stable"))
        self.hand_on(points)

    def hand_on(self, points: PointArray) -> None:
        for take in self.takers if len(points) else ():
            take(points)

    def _recorded(self, block: Block) -> PointArray:
        steps, series, points, ends, sampled = block
        marks = bytearray()
        for tag, values in series.items():
            if tag not in self.rules and not (self.only_rates and (sampled or not is_rate(tag))):
                self.rules[tag] = Rule(self.cadence, self.window, sampled)
            rule = self.rules.get(tag)
            marks += rule.offer(steps, values, ends) if rule else bytes(len(points))
        return points.ravel().compress(np.ndarray(points.shape, bool, marks, order="F").ravel())


class Updates:
    """The training thread appends one record an update to `pending`, however many groups it has.

    Any thread that needs the points calls `apply`.
    """

    def __init__(self, epoch_length: int | None, warn: Warnings) -> None:
        self.pending: list[Update] = []
        self.routes: list[Route] = []
        self.latest: dict[str, float] = {}
        self.always: list[range] = []  # steps at which a recipe asks for every point
        self._points: dict[str, tuple[Any, ...]] = {}  # the latest of each series
        self._epoch_length, self._warn = epoch_length, warn

    def apply(self) -> None:
        with workers.applying:
            for together in _in_blocks(self.pending[:]):
                blocks = list(map(self._block, together))
                for route in self.routes:
                    route.offer(blocks)
                del self.pending[: sum(map(len, together))]  # only now, so that Ctrl-C loses none

    def end_epoch(self) -> None:
        with workers.applying:
            self.apply()
            for route in self.routes:
                self._hand_on(route, [tag for tag, it in route.rules.items() if it.keep_latest()])

    def restart(self, tags: Container[str]) -> None:
        """The next update of each of these series is a first one."""
        with workers.applying:
            self.apply()
            for route in self.routes:
                own = [tag for tag in route.rules if tag in tags]
                self._hand_on(route, [tag for tag in own if route.rules.pop(tag).end_line()])

    def _hand_on(self, route: Route, tags: list[str]) -> None:
        route.hand_on(np.array(sorted((self._points[it] for it in tags), key=itemgetter(0)), POINT))

    def _block(self, updates: list[Update]) -> Block:
        _, tags, latest, _, _, sampled = updates[-1]
        steps, rows, times, epochs = (list(map(itemgetter(it), updates)) for it in (0, 2, 3, 4))
        values = {tag: list(map(itemgetter(index), rows)) for index, tag in enumerate(tags)}
        ends = {step for own in self.always if not sampled for step in steps if step in own}
        if length := self._epoch_length:
            epochs = [step // length for step in steps]
            ends.update(step for step in steps if (step + 1) % length == 0)
        for tag, own in values.items():
            for step in itertools.compress(steps, map(math.isnan, own)):
                self._warn.once("%s is NaN at step %d", tag, step)
        points = np.empty((len(steps) + 1, len(tags)), POINT)
        new = points[1:].T
        new["step"], new["wall_time"], new["epoch"] = steps, times, epochs
        new["value"], points["tag"] = list(values.values()), _numbers_of(tags)
        last = dict(zip(tags, points[-1].tolist(), strict=True))
        points[0] = [self._points.get(tag, point) for tag, point in last.items()]
        self._points |= last
        self.latest.update(zip(tags, latest, strict=True))
        return Block(steps, values, points, ends, sampled)


def _in_blocks(updates: list[Update]) -> Iterator[list[list[Update]]]:
    """Several at a time, as optimizers take turns: until a step goes back, or the groups change."""
    blocks: dict[tuple[str, ...], list[Update]] = {}
    series: set[str] = set()
    for update in updates:
        step, tags = update[0], update[1]
        if (block := blocks.get(tags)) and step > block[-1][0]:
            block.append(update)
            continue
        if block or not series.isdisjoint(tags):
            yield list(blocks.values())
            blocks, series = {}, set()
        blocks[tags] = [update]
        series.update(tags)
    if blocks:
        yield list(blocks.values())


@functools.lru_cache(maxsize=1024)
def _numbers_of(tags: tuple[str, ...]) -> Array:
    """No tracker takes a lone surrogate."""
    return np.array([number_of(tag.encode(errors="backslashreplace").decode()) for tag in tags])
