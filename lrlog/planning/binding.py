"""The rate that `schedule=` gives each group at each update of a run."""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lrlog.analysis.findings import is_jump
from lrlog.common.messages import log, suggest
from lrlog.options import Options
from lrlog.planning.clock import Clock
from lrlog.planning.length import Estimate, RunLength, known_epoch_length
from lrlog.recipes.modifiers import Modifier
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import TYPE_KEY, Schedule
from lrlog.schedules.lengths import Placement, is_in_epochs

TWO_OWNERS = (
    "the learning rate has two owners: lrlog's schedule, and something else that set it before "
    "update %d. The log shows the rate that was applied; remove one of the two, or hand over with "
    "drive_until="
)
BEGINS_MIDWAY = (
    "a new optimizer begins at update %d, in the middle of schedule=, and so gets no warmup from "
    "it. To give it a whole schedule, begin a fit at epoch 0"
)

_MAX_DESCRIPTION = 3500  # characters; a tag of MLflow 2 holds 5,000


@dataclass(frozen=True, slots=True)
class Rate:
    """One group's rate, as a function of the run's step."""

    bound: "BoundSchedule"
    factor: float
    is_implied: bool = False  # whether lrlog worked `factor` out
    own_curve: Schedule | None = None  # a recipe has one for each group

    @property
    def curve(self) -> Schedule:
        return self.bound.resolved if self.own_curve is None else self.own_curve

    def __call__(self, step: int) -> float:
        return float(self.curve(self.bound.clock.at(step))) * self.factor

    def explains(self, step: int, before: float) -> bool:
        """Whether the schedule itself means to go from the rate `before` to that of `step`."""
        position = self.bound.clock.at(step)
        begins_phase = any(start == position for start, _ in self.curve.phases())
        return begins_phase or not is_jump(before, self(step - 1))


class BoundSchedule:
    """A schedule or recipe, made definite for one optimizer in one run.

    A trainer's `estimate` may change. The schedule is then resolved anew if that leaves the rate
    where it is. Otherwise its clock runs faster or slower, to end with the fit or the epoch.
    """

    resolved: Schedule  # not for a recipe
    end: int  # of the run's steps that it drives

    def __init__(
        self, options: Options, source: Any, length: RunLength, estimate: Estimate | None = None
    ) -> None:
        self.source: Schedule | Recipe = (
            Recipe([source]) if isinstance(source, Modifier) else source
        )
        self.relative, self._options = options.relative, options
        lengths = list(source._open_lengths()) if isinstance(source, Schedule) else ["1 epoch"]
        self._has_epochs = any(map(is_in_epochs, lengths))
        self._fits_run = not all(map(is_in_epochs, lengths))
        self._estimate = estimate if lengths or isinstance(options.drive_until, str) else None
        self._first_step: int | None = None
        self._aimed_until = math.inf
        self._start = length
        # A second fit starts it again if it ends with the fit, or has nothing left to give.
        self._carried = 0 if self._fits_run and not options.total_steps else length.carried
        self._fit_to(self._as_given(length))
        if self._carried and lengths and self._is_spent_at(self._carried):
            self._carried = 0
            self._fit_to(self._as_given(length))

    def follow(self, step: int) -> None:
        """Call it before the rate of update `step` is set."""
        if not self._estimate:
            return
        length = self._as_given(self._estimate(step))
        if self._first_step is None:
            self._first_step = step
        if length == self.run_length and step < self._aimed_until:
            return
        is_over = step >= self.end
        if isinstance(self.source, Schedule) and self._can_refit(self.source, step, length):
            self._fit_to(length)
        else:
            self._aim(step, length)
        if is_over:
            self.end = step

    def _as_given(self, length: RunLength) -> RunLength:
        """What the user has said is no estimate."""
        if epoch := self._options.steps_per_epoch:
            length = replace(length, steps_per_epoch=epoch, epoch_shift=self._start.epoch_shift)
        if total := self._options.total_steps:
            length = replace(length, total_steps=total + self._start.carried - self._carried)
        return length

    def _place(self, length: RunLength) -> tuple[Placement, int]:
        """What the lengths are resolved against, and the shift from the run's step to that."""
        shift, limit_shift = length.epoch_shift, self._start.limit_shift
        if not self._has_epochs:
            shift = self._start.epoch_shift if limit_shift is None else limit_shift
        shift += self._carried
        total = length.total_steps and max(length.total_steps + shift, 1)
        return Placement(total, length.steps_per_epoch), shift

    def _fit_to(self, length: RunLength) -> None:
        self.run_length, self._aimed_until = length, math.inf
        self._placement, shift = self._place(length)
        if isinstance(self.source, Schedule):
            self.resolved = self.source._within(self._placement)
        else:
            self._epoch = known_epoch_length(length.steps_per_epoch)
        self.clock = Clock(0, shift if self._has_epochs or self._fits_run else length.count_shift)
        self._find_end(
            Clock(0, shift) if isinstance(self._options.drive_until, str) else self.clock
        )

    def _can_refit(self, schedule: Schedule, step: int, length: RunLength) -> bool:
        if step == self._first_step or schedule.is_resolved:
            return True
        placement, shift = self._place(length)
        latest = self.resolved(self.clock.at(step - 1))
        return math.isclose(schedule._within(placement)(step - 1 + shift), latest)

    def _aim(self, step: int, length: RunLength) -> None:
        self.run_length = length
        total, epoch = self._placement.total_steps, self._placement.steps_per_epoch
        if self._fits_run and total and length.total_steps:
            self.clock = self.clock.aimed(step, length.total_steps, total)
        elif epoch and length.steps_per_epoch:
            done = (step + length.epoch_shift) / length.steps_per_epoch
            if step == self._first_step:
                self.clock = Clock(step, round(done * epoch + self._carried, 6))
            goal = math.floor(round(done, 6)) + 1
            self._aimed_until = goal * length.steps_per_epoch - length.epoch_shift
            self.clock = self.clock.aimed(step, self._aimed_until, goal * epoch + self._carried)
        self._find_end(self.clock)

    def _find_end(self, clock: Clock) -> None:
        self.end = sys.maxsize
        if (until := self._options.drive_until) is not None:
            self.end = clock.step_at(self._placement.updates("drive_until", until)) + 1

    def _is_spent_at(self, position: int) -> bool:
        length = self.resolved.length if isinstance(self.source, Schedule) else None
        return length is not None and length <= position and not self.resolved(position)

    def is_midway(self, step: int) -> bool:
        """Whether a schedule that follows the trainer has begun before `step`."""
        is_open = isinstance(self.source, Schedule) and not self.source.is_resolved
        return is_open and self.clock.at(step) > 0 and step < self.end

    def rate(
        self, start: float | None, group: int = 0, given: float | None = None, implied: float = 1.0
    ) -> Rate:
        """The rate of a group that starts at `start`.

        `given` is a multiplier that the user gave it, and `implied` the one that its start implies.
        """
        factor = implied if given is None else given
        if self.relative:
            if start is None:
                raise ValueError("relative=True needs an optimizer that has a starting rate")
            factor = start
        if isinstance(self.source, Schedule):
            return Rate(self, factor, given is None)
        # A recipe's rates are absolute: the rate that a group started at can only freeze it.
        if given is None and not self.relative:
            factor = float(bool(implied) or group in self.source.named_groups())
        initial = start / factor if start and factor else start  # to be itself again
        return Rate(self, factor, own_curve=self.source.schedule(self._epoch, initial, group))

    def check_groups(self, count: int) -> None:
        if isinstance(self.source, Recipe) and max(self.source.named_groups(), default=0) >= count:
            log.warning(
                "the recipe names param_groups %s, but the optimizer has only %d group(s)",
                *(sorted(self.source.named_groups()), count),
            )

    @property
    def shift(self) -> int:
        """From the run's step to the schedule's own, as of the latest estimate."""
        return round(self.clock.position) - self.clock.step

    def logged_constantly(self) -> list[range]:
        """The run's steps at which a recipe asks for a point at every update."""
        if isinstance(self.source, Schedule):
            return []
        return [shifted(own, -self.shift) for own in self.source.logged_constantly(self._epoch)]

    @property
    def length(self) -> int | None:
        """The run's step at which the schedule ends, if it has an end."""
        if self._options.drive_until is not None:
            return None
        if isinstance(self.source, Recipe):
            return self.clock.step_at(round(self.source.epochs * self._epoch))
        return None if self.resolved.length is None else self.clock.step_at(self.resolved.length)

    def description(self) -> dict[str, Any] | str:
        """For the trackers: a saved form where there is one, and else its name."""
        shown = self.source if isinstance(self.source, Recipe) else self.resolved
        try:
            if isinstance(shown, Recipe):
                saved = {"recipe": shown.to_yaml(), "steps_per_epoch": self._epoch}
            else:
                saved = shown.to_dict()
            if len(json.dumps(saved)) <= _MAX_DESCRIPTION:
                return saved
        except TypeError:
            pass
        return repr(shown)[:_MAX_DESCRIPTION]


def bind(
    options: Options,
    length: RunLength,
    key: str = "",
    keys: Sequence[str] = (),
    estimate: Estimate | None = None,
) -> BoundSchedule | None:
    """What `options` ask of the optimizer `key`, one of `keys`. A dict need not name them all."""
    source = options.schedule
    if isinstance(source, dict):
        for name in sorted(source.keys() - set(keys)):
            raise ValueError(
                f"schedule= has the key {name!r}, which names no optimizer. "
                f"{suggest(name, filter(None, keys))} A configuration needs the key {TYPE_KEY!r}"
            )
        source = source.get(key)
    return None if source is None else BoundSchedule(options, source, length, estimate)


def shifted(steps: range, by: int) -> range:
    return range(max(steps.start + by, 0), min(steps.stop + by, sys.maxsize))
