"""Fits what was given as `schedule=` to one optimizer in one run.

A schedule may have lengths such as "3%" or "2 epochs", which only the run can turn into updates.
A pickled `LRScheduler` holds these classes, so the names of their attributes are stored data.
"""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lrlog.analysis.findings import is_jump
from lrlog.common.messages import log, suggest
from lrlog.options import Options
from lrlog.planning.clock import DECIMALS, Clock
from lrlog.planning.length import Estimate, RunLength, known_epoch_length
from lrlog.recipes.modifiers import Modifier
from lrlog.recipes.recipe import Recipe
from lrlog.recipes.sources import Source
from lrlog.schedules.base import TYPE_KEY, Schedule, open_lengths, place
from lrlog.schedules.lengths import Placement, is_in_epochs

# In characters. The description is part of the settings, and a tag of MLflow 2 holds 5,000.
_MAX_DESCRIPTION = 3500


@dataclass(frozen=True, slots=True)
class Rate:
    """One param group's rate, as a function of the run's step.

    Attributes:
        bound: The schedule.
        factor: The group's multiplier on it.
        is_implied: Whether lrlog worked the factor out from the group's starting rate.
        own_curve: The group's curve under a recipe, which has one for each group.
    """

    bound: "BoundSchedule"
    factor: float
    is_implied: bool = False
    own_curve: Schedule | None = None

    @property
    def curve(self) -> Schedule:
        """The curve before the factor, as a function of the schedule's own position."""
        return self.bound.resolved if self.own_curve is None else self.own_curve

    def __call__(self, step: int) -> float:
        """Return the rate of the run's update `step`."""
        return float(self.curve(self.bound.clock.at(step))) * self.factor

    def explains(self, step: int, before: float) -> bool:
        """Return whether the schedule means to go from the rate `before` to that of `step`.

        It does if a new phase begins at `step`, or if it gave about `before` one update earlier.
        """
        position = self.bound.clock.at(step)
        begins_phase = any(start == position for start, _ in self.curve.phases())
        return begins_phase or not is_jump(before, self(step - 1))


class BoundSchedule:
    """A schedule or recipe whose lengths have been turned into the updates of one run.

    A trainer's estimate of the run's length may change while it trains, as when updates are
    skipped. The schedule is then resolved anew if that leaves the rate where it is. Otherwise its
    clock runs faster or slower, so that it still ends with the fit or the epoch without a jump.

    Args:
        options: The logger's options.
        source: The schedule, recipe or modifier.
        length: The run's length, as it is known now.
        estimate: It gives the trainer's later estimates.

    Attributes:
        source: The schedule or recipe.
        relative: Whether it is a factor on each group's starting rate.
        run_length: The latest estimate.
        resolved: The schedule with all its lengths in updates. A recipe has none.
        clock: It maps the run's step to the position in `resolved`.
        end: The first step of the run whose rate it does not set.
    """

    resolved: Schedule
    run_length: RunLength
    clock: Clock
    end: int
    _placement: Placement  # What the lengths were resolved against.
    _epoch: float  # The length of an epoch, for a recipe.

    def __init__(
        self, options: Options, source: Source, length: RunLength, estimate: Estimate | None = None
    ) -> None:
        self.source = Recipe([source]) if isinstance(source, Modifier) else source
        self.relative = options.relative
        self._options = options
        self._start = length  # The estimate as the fit began.

        # These are the lengths that only the run can resolve. A recipe always counts in epochs.
        unresolved = open_lengths(source) if isinstance(source, Schedule) else ["1 epoch"]
        self._has_epochs = any(map(is_in_epochs, unresolved))
        self._fits_run = not all(map(is_in_epochs, unresolved))  # Some length depends on the total.
        depends_on_estimate = bool(unresolved) or isinstance(options.drive_until, str)
        self._estimate = estimate if depends_on_estimate else None
        self._first_step: int | None = None
        self._aimed_until = math.inf  # The step at which the clock must be aimed again.

        # In a second fit the schedule goes on from the updates that are carried over. But it starts
        # again if it ends with each fit, or if it has nothing left to give.
        ends_with_each_fit = self._fits_run and not options.total_steps
        self._carried = 0 if ends_with_each_fit else length.carried
        self._resolve(self._with_given_lengths(length))
        if self._carried and unresolved and self._is_spent_at(self._carried):
            self._carried = 0
            self._resolve(self._with_given_lengths(length))

    @property
    def shift(self) -> int:
        """What to add to the run's step to get the schedule's position, by the latest estimate."""
        return round(self.clock.position) - self.clock.step

    @property
    def length(self) -> int | None:
        """The run's step at which the schedule ends, if it has an end."""
        if self._options.drive_until is not None:
            return None
        if isinstance(self.source, Recipe):
            return self.clock.step_at(round(self.source.epochs * self._epoch))
        if self.resolved.length is None:
            return None
        return self.clock.step_at(self.resolved.length)

    def follow(self, step: int) -> None:
        """Adjust to the trainer's latest estimate. Call it before the rate of `step` is set."""
        if not self._estimate:
            return
        length = self._with_given_lengths(self._estimate(step))
        if self._first_step is None:
            self._first_step = step
        if length == self.run_length and step < self._aimed_until:
            return
        had_let_go = step >= self.end
        if isinstance(self.source, Schedule) and self._can_resolve_anew(self.source, step, length):
            self._resolve(length)
        else:
            self._aim_clock(step, length)
        if had_let_go:  # Something else owns the rate by now, so it must not be taken back.
            self.end = step

    def rate(
        self, start: float | None, group: int = 0, given: float | None = None, implied: float = 1.0
    ) -> Rate:
        """Return one param group's rate.

        Args:
            start: The group's rate before any schedule, if there is an optimizer to ask.
            group: The group's index, by which a recipe may name it.
            given: The multiplier that the user gave the group.
            implied: The multiplier that its starting rate implies.
        """
        factor = implied if given is None else given
        if self.relative:
            if start is None:
                raise ValueError("relative=True needs an optimizer that has a starting rate.")
            factor = start
        if isinstance(self.source, Schedule):
            return Rate(self, factor, is_implied=given is None)

        # A recipe's rates are absolute, so a group's starting rate can only show that it is frozen.
        if given is None and not self.relative:
            is_frozen = not implied and group not in self.source.named_groups()
            factor = 0.0 if is_frozen else 1.0
        # Until its first modifier begins, the curve times the factor must give the starting rate.
        initial = start / factor if start and factor else start
        return Rate(self, factor, own_curve=self.source.schedule(self._epoch, initial, group))

    def is_midway(self, step: int) -> bool:
        """Return whether a schedule whose lengths follow the trainer began before `step`."""
        follows_trainer = isinstance(self.source, Schedule) and not self.source.is_resolved
        return follows_trainer and self.clock.at(step) > 0 and step < self.end

    def check_groups(self, count: int) -> None:
        """Warn if a recipe names a param group that the optimizer does not have."""
        named = sorted(self.source.named_groups()) if isinstance(self.source, Recipe) else []
        if named and named[-1] >= count:
            log.warning(
                "The recipe names param_groups %s, but the optimizer has only %d group(s).",
                named,
                count,
            )

    def logged_constantly(self) -> list[range]:
        """Return the run's steps at which a recipe asks for a point at every update."""
        if isinstance(self.source, Schedule):
            return []
        return [shifted(steps, -self.shift) for steps in self.source.logged_constantly(self._epoch)]

    def description(self) -> dict[str, Any] | str:
        """Return the saved form for the trackers, or the name if that is missing or too long."""
        shown = self.source if isinstance(self.source, Recipe) else self.resolved
        try:
            if isinstance(shown, Recipe):
                saved = {"recipe": shown.to_yaml(), "steps_per_epoch": self._epoch}
            else:
                saved = shown.to_dict()
            if len(json.dumps(saved)) <= _MAX_DESCRIPTION:
                return saved
        except TypeError:  # A function, or a class that is not registered, has no saved form.
            pass
        return repr(shown)[:_MAX_DESCRIPTION]

    def _with_given_lengths(self, length: RunLength) -> RunLength:
        """Let the lengths that the user gave overrule the trainer's estimate."""
        if epoch := self._options.steps_per_epoch:
            length = replace(length, steps_per_epoch=epoch, epoch_shift=self._start.epoch_shift)
        if total := self._options.total_steps:
            # If the schedule starts again with this fit, the user's total counts from there.
            updates_before_restart = self._start.carried - self._carried  # It is 0 if it goes on.
            length = replace(length, total_steps=total + updates_before_restart)
        return length

    def _place(self, length: RunLength) -> tuple[Placement, int]:
        """Return what to resolve the lengths against, and the shift from the run's step to that.

        A schedule with lengths in epochs follows the trainer's epoch as that changes. Any other
        keeps to the count that limited the fit when it began.
        """
        if self._has_epochs:
            shift = length.epoch_shift
        elif self._start.limit_shift is not None:
            shift = self._start.limit_shift
        else:
            shift = self._start.epoch_shift
        shift += self._carried
        total = max(length.total_steps + shift, 1) if length.total_steps else None
        return Placement(total, length.steps_per_epoch), shift

    def _resolve(self, length: RunLength) -> None:
        """Turn the lengths into updates for this estimate, and let the clock run at speed 1."""
        self.run_length = length
        self._aimed_until = math.inf
        self._placement, shift = self._place(length)
        if isinstance(self.source, Schedule):
            self.resolved = place(self.source, self._placement)
        else:
            self._epoch = known_epoch_length(length.steps_per_epoch)
        # A schedule whose lengths are all numbers follows the optimizer's count, and not the fit.
        fit_clock = Clock(0, shift)
        follows_fit = self._has_epochs or self._fits_run
        self.clock = fit_clock if follows_fit else Clock(0, length.count_shift)
        # Likewise, a drive_until= such as "10%" or "2 epochs" is a place in the fit.
        self._find_end(fit_clock if isinstance(self._options.drive_until, str) else self.clock)

    def _can_resolve_anew(self, schedule: Schedule, step: int, length: RunLength) -> bool:
        """Return whether the schedule for a new estimate has the rate that the last update had."""
        if step == self._first_step or schedule.is_resolved:
            return True
        placement, shift = self._place(length)
        last_rate = self.resolved(self.clock.at(step - 1))
        return math.isclose(place(schedule, placement)(step - 1 + shift), last_rate)

    def _aim_clock(self, step: int, length: RunLength) -> None:
        """Change the clock's speed, so that the schedule meets the end of the fit or the epoch.

        The schedule stays as it was resolved. If a length depends on the total, the clock is to
        reach the resolved total as the fit ends. Otherwise it is to reach the resolved end of this
        epoch as the real epoch ends, and is aimed again there.
        """
        self.run_length = length
        resolved_total = self._placement.total_steps
        resolved_epoch = self._placement.steps_per_epoch
        if self._fits_run and resolved_total and length.total_steps:
            self.clock = self.clock.aimed(step, length.total_steps, resolved_total)
        elif resolved_epoch and length.steps_per_epoch:
            epochs_done = (step + length.epoch_shift) / length.steps_per_epoch
            if step == self._first_step:  # No rate has been applied yet, so the clock may jump.
                position = round(epochs_done * resolved_epoch + self._carried, DECIMALS)
                self.clock = Clock(step, position)
            next_epoch = math.floor(round(epochs_done, DECIMALS)) + 1
            self._aimed_until = next_epoch * length.steps_per_epoch - length.epoch_shift
            goal = next_epoch * resolved_epoch + self._carried
            self.clock = self.clock.aimed(step, self._aimed_until, goal)
        self._find_end(self.clock)

    def _find_end(self, clock: Clock) -> None:
        until = self._options.drive_until
        if until is None:
            self.end = sys.maxsize
        else:
            self.end = clock.step_at(self._placement.updates("drive_until", until)) + 1

    def _is_spent_at(self, position: int) -> bool:
        """Return whether the schedule has ended, at a rate of 0, by this position."""
        length = self.resolved.length if isinstance(self.source, Schedule) else None
        return length is not None and length <= position and not self.resolved(position)


def bind(
    options: Options,
    length: RunLength,
    key: str = "",
    keys: Sequence[str] = (),
    estimate: Estimate | None = None,
) -> BoundSchedule | None:
    """Return the schedule that the options give one optimizer, if they give it any.

    Args:
        options: The logger's options. Their schedule may be a dict, by optimizer.
        length: The run's length, as it is known now.
        key: The optimizer's name.
        keys: The names of all the logger's optimizers.
        estimate: It gives the trainer's later estimates.
    """
    source = options.schedule
    if isinstance(source, dict):
        if unknown := sorted(source.keys() - set(keys)):
            raise ValueError(
                f"schedule= has the key {unknown[0]!r}, which names no optimizer. "
                f"{suggest(unknown[0], filter(None, keys))} "
                f"A configuration needs the key {TYPE_KEY!r}."
            )
        source = source.get(key)
    return None if source is None else BoundSchedule(options, source, length, estimate)


def shifted(steps: range, by: int) -> range:
    """Return the steps moved by an amount, without any below 0."""
    return range(max(steps.start + by, 0), min(steps.stop + by, sys.maxsize))
