"""Applies the rule to all of a logger's series, once for each cadence that its sinks have."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter

from lrlog.points import Point
from lrlog.rule import Cadence, Rule

Receiver = Callable[[Sequence[Point]], None]


class Route:
    """A `Rule` for each series, and the receivers of the points that those record.

    Attributes:
        cadence: How often its rules record.
        receivers: Each is called with the recorded points, in the order of their steps.
    """

    def __init__(self, cadence: Cadence, window: range) -> None:
        self.cadence = cadence
        self.receivers: list[Receiver] = []
        self._window = window
        self._rules: dict[str, Rule] = {}

    @property
    def most_changes(self) -> int:
        """The most points that any series has got because its value changed."""
        return max((rule.changes for rule in list(self._rules.values())), default=0)

    def offer(self, update: Sequence[Point], is_required: bool, is_sampled: bool) -> None:
        """Put one update, with a point for each series, to the rules."""
        recorded: list[Point] = []
        for point in update:
            rule = self._rules.get(point.tag)
            if rule is None:
                rule = Rule(self.cadence, self._window, is_sampled)
                self._rules[point.tag] = rule
            recorded += rule.offer(point, is_required)
        if recorded:
            self._send(recorded)

    def end_epoch(self) -> None:
        """Record the latest update of each series."""
        self._send([point for rule in list(self._rules.values()) for point in rule.record_latest()])

    def end_lines(self) -> None:
        """Record the end of each straight line that `on_change="shape"` has under way."""
        self._send([point for rule in list(self._rules.values()) for point in rule.end_line()])

    def restart(self, step: int, tags: Collection[str]) -> None:
        """Have these series go on from `step`, after a resume."""
        rules = [self._rules[tag] for tag in tags if tag in self._rules]
        self._send([point for rule in rules for point in rule.restart(step)])

    def _send(self, points: list[Point]) -> None:
        if not points:
            return
        if len(points) > 1:
            # A rule may record the update before this one too, which must come first.
            points.sort(key=_step_of)
        for receiver in self.receivers:
            receiver(points)


_step_of = attrgetter("step")
