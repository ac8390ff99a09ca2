"""Decides whether lrlog can look ahead, and if it cannot, why not and what the user can pass."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch.optim.lr_scheduler import LRScheduler

from lrlog.analysis.evidence import Evidence
from lrlog.integrations.diagnosis.forecast import SET_ELSEWHERE, Forecast, Projection
from lrlog.integrations.diagnosis.pace import (
    EPOCHS_TO_MEASURE,
    UPDATES_TO_MEASURE,
    Observation,
    why_stepped_often,
)
from lrlog.integrations.diagnosis.schedulers import Scheduler, Stepped, is_pure
from lrlog.integrations.torch.probe import TorchProbe
from lrlog.integrations.torch.rates import first_group
from lrlog.planning.info import PlanRow
from lrlog.planning.length import RunLength


class Obstacle(NamedTuple):
    """A reason why the curve ahead is not checked.

    Attributes:
        reason: A clause that can follow "because". It is stored as `Evidence.not_checked`.
        advice: What to pass. Only an obstacle that has advice is worth a notice.
    """

    reason: str
    advice: str | None = None


_HIDDEN = Obstacle("gc.freeze() hides the scheduler", "pass plan=scheduler to lrlog.attach")
_USERS_CODE = Obstacle("the scheduler runs your own code", "let lrlog call it with plan=True")
_TOO_MANY_STEPS = Obstacle("the scheduler has too many steps to try", "pass plan=True")
_NO_EPOCH = Obstacle(
    "the scheduler is not stepped after each update, and the length of an epoch is not known",
    "pass steps_per_epoch=",
)
# The plainest use of lrlog gives no length, so this one is recorded without a notice.
_NO_LENGTH = Obstacle("the run's length is not known")
# The user can do nothing about these.
_NOT_FOUND = Obstacle("no torch scheduler was found")
_OTHER_LIBRARY = Obstacle("the scheduler is not one of torch's own")
_CANNOT_COPY = Obstacle("the scheduler cannot be copied")
_NO_PACE = Obstacle("the scheduler was not seen to be stepped at a steady pace")
_OWN_RATE = Obstacle("the optimizer adapts its own rate")
_OUT_OF_STEP = Obstacle("the optimizers make different numbers of updates")
_SET_ELSEWHERE = Obstacle(SET_ELSEWHERE)


class Outcome(NamedTuple):
    """The result of trying to look ahead.

    Attributes:
        rows: The plan, if there is one.
        unknown: Why there is none, for a user who asked for one. It is empty if one may yet come.
        obstacle: Why the curve ahead is not checked.
        is_final: Whether there is no need to try again after further updates.
    """

    rows: Iterator[PlanRow] | None = None
    unknown: str = ""
    obstacle: Obstacle | None = None
    is_final: bool = True


def may_call_ahead(schedulers: Sequence[Stepped], is_asked: bool) -> bool:
    """Return whether copies of these may be stepped. The user's code needs `plan=` for that."""
    return is_asked or all(is_pure(stepped.scheduler) for stepped in schedulers)


@dataclass(frozen=True)
class Situation:
    """All that is known of one optimizer's schedulers at one moment.

    Attributes:
        probe: The optimizer's probe.
        schedulers: Its schedulers.
        forecast: Copies of them, if they may be called ahead and could be copied.
        observations: The updates that were observed.
        length: The run's length.
        is_asked: Whether the user passed `plan=`.
        is_in_step: Whether the run's length is this optimizer's too.
        is_hidden: Whether `gc.freeze` may have kept the search from finding a scheduler.
    """

    probe: TorchProbe
    schedulers: Sequence[Stepped]
    forecast: Forecast | None
    observations: Sequence[Observation]
    length: RunLength
    is_asked: bool
    is_in_step: bool
    is_hidden: bool

    def look_ahead(self, is_last: bool) -> Outcome:
        """Try to make the plan. `is_last` says that no more updates will come."""
        if not self.schedulers:
            return self._without_scheduler()
        if any(stepped.is_plateau for stepped in self.schedulers):
            return Outcome(unknown="ReduceLROnPlateau depends on the metric")
        if not all(stepped.pace(self.length.steps_per_epoch) for stepped in self.schedulers):
            return self._without_pace(is_last)
        if not self.probe.reader.reads_plain_rate:
            return Outcome(unknown=_OWN_RATE.reason, obstacle=_OWN_RATE)
        if self.forecast is None:
            obstacle = self._why_no_forecast()
            return Outcome(unknown=obstacle.reason, obstacle=obstacle)
        return self._plan(self.forecast)

    def with_pace(self, evidence: Evidence) -> Evidence:
        """Return the evidence with the pace of a lone scheduler, if that is known."""
        if len(self.schedulers) != 1:
            return evidence
        (stepped,) = self.schedulers
        pace = stepped.pace(self.length.steps_per_epoch)
        if not pace:
            return evidence
        return replace(
            evidence,
            pace=pace,
            by_epoch=stepped.by_epoch,
            why_often=why_stepped_often(pace),
            start=self._projection().start_of(0),
        )

    def _projection(self) -> Projection:
        """Project from the observations, or from the present counts if none has counts yet."""
        observations = self.observations
        if not any(seen.counts for seen in observations):
            counts = [stepped.count for stepped in self.schedulers]
            observations = [Observation(self.probe.adapter.count, (), counts)]
        return Projection(self.schedulers, observations, self.length)

    def _plan(self, forecast: Forecast) -> Outcome:
        projection = self._projection()
        obstacle = self._obstacle_to_checking(forecast, projection)
        if obstacle and not self.is_asked:
            return Outcome(obstacle=obstacle)
        tags = self.probe.adapter.tags
        group_tags = [tags[series] if series else None for series in self.probe.reader.rate_series]
        return Outcome(projection.rows(forecast, group_tags, self.is_asked), obstacle=obstacle)

    def _obstacle_to_checking(self, forecast: Forecast, projection: Projection) -> Obstacle | None:
        if not self.length.total_steps:
            return _NO_LENGTH
        if not self.is_in_step:
            return _OUT_OF_STEP
        if self.is_asked:  # Only the planner may call the user's code, and it says if that fails.
            return None
        if projection.is_too_long_unasked(forecast):
            return _TOO_MANY_STEPS
        return None if forecast.copy().explains(self.observations) else _SET_ELSEWHERE

    def _without_scheduler(self) -> Outcome:
        has_had_one = "initial_lr" in first_group(self.probe.groups)  # A scheduler leaves that.
        if not has_had_one:
            return Outcome(unknown=_NOT_FOUND.reason)
        if self.is_hidden:
            return Outcome(unknown=f"{_HIDDEN.reason}. Pass plan=scheduler", obstacle=_HIDDEN)
        return Outcome(unknown=_NOT_FOUND.reason, obstacle=_NOT_FOUND)

    def _without_pace(self, is_last: bool) -> Outcome:
        """Name the obstacle as soon as it is clear that the pace is not going to show."""
        counted = [seen for seen in self.observations if seen.counts]
        updates = counted[-1].step - counted[0].step if counted else 0
        steps = sum(counted[-1].counts) - sum(counted[0].counts) if counted else 0
        epoch_length = self.length.steps_per_epoch
        has_measured_updates = updates > UPDATES_TO_MEASURE
        has_measured_epochs = updates > EPOCHS_TO_MEASURE * (epoch_length or math.inf)
        # The scheduler does move, but at most once in two updates.
        may_be_by_epoch = has_measured_updates and 0 < steps <= updates / 2

        obstacle = None
        if may_be_by_epoch and not epoch_length:
            obstacle = _NO_EPOCH if self.length.total_steps else _NO_LENGTH
        elif is_last or (has_measured_updates and has_measured_epochs):
            obstacle = _NO_PACE
        unknown = f"{_NO_PACE.reason}. If it is stepped once per epoch, pass steps_per_epoch="
        return Outcome(unknown=unknown if is_last else "", obstacle=obstacle, is_final=is_last)

    def _why_no_forecast(self) -> Obstacle:
        if may_call_ahead(self.schedulers, self.is_asked):
            return _CANNOT_COPY
        if not self.length.total_steps:
            return _NO_LENGTH
        if all(_may_hold_users_code(stepped.scheduler) for stepped in self.schedulers):
            return _USERS_CODE
        return _OTHER_LIBRARY


def _may_hold_users_code(scheduler: Scheduler) -> bool:
    is_lrlogs = type(scheduler).__module__.startswith("lrlog.")
    return isinstance(scheduler, LRScheduler) and not is_lrlogs
