"""The updates that the training thread has stored, and putting them to the rule off that thread."""

import itertools
import operator
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from lrlog.common.messages import Warnings
from lrlog.common.tags import is_rate
from lrlog.delivery import workers
from lrlog.points import Row
from lrlog.rule import Cadence, Rule

# The step, the tags and their values, the time, the epoch, and whether the series are sampled.
Update = tuple[int, Sequence[str], Sequence[float], float, int | None, bool]


@dataclass
class Route:
    """A rule for each series, and the `takers` of the points that those record."""

    cadence: Cadence
    window: range
    takers: list[Callable[[Sequence[Row]], None]] = field(default_factory=list)
    only_rates: bool = False
    rules: dict[str, Rule] = field(default_factory=dict)

    def offer(self, series: Mapping[str, list[Row]], sampled: bool, always: Container[int]) -> None:
        for tag in (it for it in series if it not in self.rules):
            if not self.only_rates or (is_rate(tag) and not sampled):
                self.rules[tag] = Rule(self.cadence, self.window, sampled)
        self.hand_on(self.rules[it].offer(series[it], always) for it in series if it in self.rules)

    def hand_on(self, recorded: Iterable[Iterable[Row]]) -> None:
        if points := sorted(itertools.chain.from_iterable(recorded), key=operator.itemgetter(0)):
            for take in self.takers:
                take(points)


class Updates:
    """The training thread appends one record an update to `pending`, however many groups it has.

    Any thread that needs the points calls `apply`.
    """

    def __init__(self, epoch_length: int | None, warn: Warnings) -> None:
        self.pending: list[Update] = []
        self.routes: list[Route] = []
        self.latest: dict[str, float] = {}
        self.always: list[range] = []  # steps at which a recipe asks for every point
        self._epoch_length, self._warn = epoch_length, warn

    def apply(self) -> None:
        with workers.applying:
            for block in _blocks(self.pending[:]):
                self._apply(block)
                del self.pending[: len(block)]  # only now, so that Ctrl-C loses none

    def end_epoch(self) -> None:
        with workers.applying:
            self.apply()
            for route in self.routes:
                route.hand_on(rule.keep_latest() for rule in route.rules.values())

    def restart(self, tags: Iterable[str]) -> None:
        """The next update of each of these series is a first one."""
        with workers.applying:
            self.apply()
            for route, tag in itertools.product(self.routes, tags):
                if rule := route.rules.pop(tag, None):
                    route.hand_on([rule.end_line()])

    def _apply(self, block: list[Update]) -> None:
        steps, _, values, times, epochs, _ = zip(*block, strict=True)
        _, tags, *_, sampled = block[0]
        always = {step for own in self.always if not sampled for step in steps if step in own}
        if length := self._epoch_length:
            epochs = tuple(step // length for step in steps)
            always.update(step for step in steps if (step + 1) % length == 0)
        series = {}
        for tag, column in zip(tags, zip(*values, strict=True), strict=True):
            name = tag.encode(errors="backslashreplace").decode()  # trackers refuse a surrogate
            series[tag] = list(zip(steps, itertools.repeat(name), column, times, epochs))
            self.latest[tag] = column[-1]
            for step in itertools.compress(steps, map(operator.ne, column, column)):
                self._warn.once("%s is NaN at step %d", tag, step)
        for route in self.routes:
            route.offer(series, sampled, always)


def _blocks(updates: list[Update]) -> Iterator[list[Update]]:
    """Of updates that have the same series, and whose steps do not go back."""
    start = 0
    for end, (before, update) in enumerate(itertools.pairwise(updates), 1):
        if update[1] != before[1] or update[0] < before[0]:
            yield updates[start:end]
            start = end
    if updates:
        yield updates[start:]
