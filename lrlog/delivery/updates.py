"""The updates that the training thread has stored, and putting them to the rule off that thread."""

import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from lrlog.analysis.curves import Array
from lrlog.common.messages import Warnings
from lrlog.common.tags import is_rate
from lrlog.delivery import workers
from lrlog.points import POINT, PointArray, number_of
from lrlog.rule import Cadence, Rule

# The step, the tags and their values, the time, the epoch, and whether the series are sampled.
Update = tuple[int, tuple[str, ...], Sequence[float], float, int | None, bool]
_COLUMNS = (0, np.int64), (3, float), (4, float)  # the place and type of its step, time and epoch


@dataclass
class Block:
    """Rising updates of the same series. `points` has a row for each, after the update before."""

    tags: Sequence[str]
    points: PointArray
    is_asked: Array  # whatever the cadence
    sampled: bool


@dataclass
class Route:
    """A rule for each series, and the `takers` of the points that those record."""

    cadence: Cadence
    window: range
    takers: list[Callable[[PointArray], None]] = field(default_factory=list)
    only_rates: bool = False
    rules: dict[str, Rule] = field(default_factory=dict)

    def recorded(self, block: Block) -> PointArray:
        cadence = self.cadence.when_sampled if block.sampled else self.cadence
        steps = block.points["step"][1:, 0]
        asked, steps = (block.is_asked | cadence.is_multiple(steps)).tolist(), steps.tolist()
        marks = np.zeros(block.points.shape, bool)
        for index, values in enumerate(block.points["value"][1:].T.tolist()):
            if rule := self._rule(block.tags[index], block.sampled):
                marks[:, index] = rule.offer(steps, values, asked)
        return block.points[marks]

    def hand_on(self, parts: Iterable[PointArray]) -> None:
        points = np.frombuffer(b"".join(part.tobytes() for part in parts), POINT)
        points = points.take(points["step"].argsort(kind="stable"))
        for take in self.takers if len(points) else ():
            take(points)

    def _rule(self, tag: str, sampled: bool) -> Rule | None:
        if tag not in self.rules and not (self.only_rates and (sampled or not is_rate(tag))):
            self.rules[tag] = Rule(self.cadence, self.window, sampled)
        return self.rules.get(tag)


class Updates:
    """The training thread appends one record an update to `pending`, however many groups it has.

    Any thread that needs the points calls `apply`.
    """

    def __init__(self, epoch_length: int | None, warn: Warnings) -> None:
        self.pending: list[Update] = []
        self.routes: list[Route] = []
        self.latest: dict[str, float] = {}
        self.always: list[range] = []  # steps at which a recipe asks for every point
        self._points: dict[str, PointArray] = {}  # the latest of each series
        self._epoch_length, self._warn = epoch_length, warn

    def apply(self) -> None:
        with workers.applying:
            for together in _in_blocks(self.pending[:]):
                blocks = [self._block(updates) for updates in together if updates[0][1]]
                for route in self.routes:
                    route.hand_on(map(route.recorded, blocks))
                del self.pending[: sum(map(len, together))]  # only now, so that Ctrl-C loses none

    def end_epoch(self) -> None:
        with workers.applying:
            self.apply()
            for route in self.routes:
                route.hand_on(
                    self._points[it] for it, own in route.rules.items() if own.keep_latest()
                )

    def restart(self, tags: Container[str]) -> None:
        """The next update of each of these series is a first one."""
        with workers.applying:
            self.apply()
            for route in self.routes:
                rules = {tag: route.rules.pop(tag) for tag in list(route.rules) if tag in tags}
                route.hand_on(self._points[tag] for tag, rule in rules.items() if rule.end_line())

    def _block(self, updates: list[Update]) -> Block:
        _, tags, last_values, _, _, sampled = updates[-1]
        steps, times, epochs = (np.fromiter(map(itemgetter(i), updates), it) for i, it in _COLUMNS)
        values = np.fromiter(itertools.chain.from_iterable(map(itemgetter(2), updates)), float)
        points = np.empty((len(updates) + 1, len(tags)), POINT)
        new, is_asked = points[1:], np.zeros(len(updates), bool)
        for own in self.always if not sampled else ():
            is_asked |= (steps >= own.start) & (steps < own.stop)
        if length := self._epoch_length:
            epochs = steps // length
            is_asked |= (steps + 1) % length == 0
        new["tag"], new["value"] = _numbers_of(tags), values.reshape(new.shape)
        new.T["step"], new.T["wall_time"], new.T["epoch"] = steps, times, epochs
        for row, index in np.argwhere(np.isnan(new["value"]))[:1]:
            self._warn.once("%s is NaN at step %d", tags[index], steps[row])
        for index, (tag, point) in enumerate(zip(tags, new[-1].copy(), strict=True)):
            points[0, index], self._points[tag] = self._points.get(tag, point), point
        self.latest.update(zip(tags, last_values, strict=True))
        return Block(tags, points, is_asked, sampled)


def _in_blocks(updates: list[Update]) -> Iterator[list[list[Update]]]:
    """Several at a time, as optimizers take turns: until a series goes back or changes company."""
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
