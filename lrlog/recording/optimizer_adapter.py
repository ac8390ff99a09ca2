"""The adapter that serves every framework's optimizers, and the probe that each framework gives it.

A probe knows one framework: it reads the count and the rates, and sets the rates. The adapter does
the rest: it numbers the updates over resumes and fits, names the series, applies `schedule=`,
waits for values that are still on a device, and keeps errors away from training.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from lrlog.common.guard import ErrorsReachUser, Guard
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule, Rate
from lrlog.planning.info import ScheduleInfo
from lrlog.recording.adapter import Adapter
from lrlog.recording.recorder import Recorder
from lrlog.recording.series import Series, SeriesTags, Values

TWO_OWNERS = (
    "The learning rate has two owners: lrlog's schedule, and something else that set it before "
    "update %d. The log shows the rate that was applied. Remove one of the two, or hand over with "
    "drive_until=."
)
BEGINS_MIDWAY = (
    "A new optimizer begins at update %d, in the middle of schedule=, and so gets no warmup from "
    "it. To give it a whole schedule, begin a fit at epoch 0."
)

# Seconds. A training step empties the processor's caches, so a reading that is delivered by itself
# costs more than one of a series. With a sink's own interval, this stays well below the second of
# points that a killed run may lose.
_DELIVERY_INTERVAL = 0.1


class DrivenGroup(NamedTuple):
    """A param group whose rate `schedule=` sets.

    Attributes:
        series: Its rate's series, or None if it has none, as a group without parameters does not.
        rate: Its rate at each step of the run.
        start: Its rate before any schedule, if that is known.
    """

    series: Series | None
    rate: Rate
    start: float | None


class Probe:
    """Reads and sets one optimizer of one framework.

    From `attach` on, it calls its adapter's `set_rates` before each update, if a schedule drives
    it, and `record_update` or `defer` after each. It does so within the adapter's `step_guard`.
    """

    def attach(self, adapter: "OptimizerAdapter[Any]") -> None:
        """Begin to watch the optimizer."""

    def detach(self) -> None:
        """Stop watching the optimizer."""

    def refresh(self) -> None:
        """Notice what has happened to the optimizer without a hook being called."""

    def release_held_updates(self) -> None:
        """Report any updates that it has held back, as an epoch or the run ends."""

    def read_sampled(self) -> Values:
        """Return the series that are costly to read, as of the latest update."""
        return {}

    def take_schedule(self, schedule: BoundSchedule) -> None:
        """Prepare to set the rates from this schedule, or raise if that cannot be done."""
        raise NotImplementedError

    def driven_groups(self) -> Sequence[DrivenGroup]:
        """Return each param group with its scheduled rate."""
        raise NotImplementedError

    def set_rates(self, rates: Sequence[float]) -> bool:
        """Set each group's rate, and return whether something else had changed any meanwhile."""
        raise NotImplementedError


class PendingReading(Protocol):
    """Copies of an optimizer's numbers that are on their way from a device."""

    def is_ready(self) -> bool:
        """Return whether they can be read without waiting."""

    def deliver(self) -> None:
        """Read them, and tell the adapter of the updates that they show."""


class Observer:
    """Studies an adapter's updates, as scheduler diagnosis does. Logging never depends on one.

    Attributes:
        due: The step of the next update that it wants to see.
    """

    due: float = math.inf

    def begin(self) -> None:
        """Start, as the adapter has been attached."""

    def restart(self) -> None:
        """Start again, as a checkpoint has been loaded."""

    def see_step(self) -> None:
        """Note the program's state, right after the optimizer has been stepped.

        On an accelerator, `see_update` comes only at the next step, by when a scheduler has moved
        on. It does not come at all if this step turns out to have been skipped.
        """

    def see_update(self, step: int, values: dict[str, float]) -> None:
        """Study an update and its values by tag, just before they are reported."""

    def finish(self) -> None:
        """Describe what is left to describe, as the run has ended well."""

    def detach(self) -> None:
        """Let go of the program's objects."""


_Probe = TypeVar("_Probe", bound=Probe)


class OptimizerAdapter(Adapter, Generic[_Probe]):
    """Turns what a probe sees into a recorder's updates.

    Args:
        probe: It reads the optimizer.
        options: The logger's options.
        suffix: What tells this optimizer's tags from those of the logger's others.
        own_count: The updates that the optimizer has made so far.

    Attributes:
        count: The run's step of the next update. It is the optimizer's own count plus `offset`.
        offset: The updates that the model's earlier optimizers made.
        key: The optimizer's name in a dict of schedules.
        tags: The tag of each series.
        schedule: What sets the rate, if lrlog does.
        driven_rates: The rates that it set last, or nothing once it has let go of the rate.
        observer: It sees the updates too. Set it before `attach`. The default does nothing.
        step_guard: The guard for all that counts updates or sets rates. After a failure the count
            cannot be trusted, so nothing more is logged. Under `schedule=` its errors reach the
            user instead.
    """

    recorder: Recorder

    def __init__(
        self, probe: _Probe, options: Options, suffix: str = "", own_count: int = 0
    ) -> None:
        self.probe = probe
        self.count = own_count
        self.offset = 0
        self.key = suffix.removeprefix("/")
        self.tags = SeriesTags(options.tag, suffix)
        self.stem = self.tags[Series()]
        self.schedule: BoundSchedule | None = None
        self.driven_rates: list[float] = []
        self.observer = Observer()
        self.step_guard = Guard()
        self._suffix = suffix
        self._observer_guard = Guard()
        self._pending: deque[PendingReading] = deque()
        self._next_delivery = 0.0
        self._is_new_in_old_run = False

    # Setting up, before `attach`.

    def place_in_run(self, own_count: int, offset: int, is_new: bool) -> None:
        """Say where the optimizer's updates lie in a run that a trainer manages.

        Args:
            own_count: The updates that it has made, or that a trainer says it has.
            offset: The updates that the model's earlier optimizers made.
            is_new: Whether it has no past of its own, even if the run has.
        """
        self.offset = offset
        self.count = own_count + offset
        self._is_new_in_old_run = is_new

    def drive_with(self, schedule: BoundSchedule) -> None:
        """Have this schedule set the optimizer's rate."""
        self.probe.take_schedule(schedule)
        self.schedule = schedule

    def rebuild_tags(self, logger_tag: str) -> None:
        """Name the series after another `tag` option."""
        self.tags = SeriesTags(logger_tag, self._suffix)
        self.stem = self.tags[Series()]

    # What the recorder calls.

    def attach(self, recorder: Recorder) -> None:
        """Start the probe and the observer, and tell the recorder of the schedule."""
        super().attach(recorder)
        if self.schedule:
            self.step_guard = ErrorsReachUser()
        else:
            self.step_guard = recorder.guard.for_part(f"{self.stem} is not logged from here on.")
        self._observer_guard = recorder.guard.for_part(
            "The rate is still logged, but its scheduler is not checked."
        )
        self.probe.attach(self)
        if self.schedule:
            self._describe_schedule(self.schedule)
        with self._observer_guard:
            self.observer.begin()

    def settle(self) -> None:
        """Wait for the pending readings, and have the probe look for changes."""
        with self.step_guard:
            self.read_pending(wait=True)
            self.probe.refresh()

    def sample(self) -> None:
        """Report any updates that the probe holds back, and the series that are costly to read."""
        self.probe.release_held_updates()
        self.report(self.count - 1, self.probe.read_sampled(), is_sampled=True)

    def finish(self) -> None:
        """Let the observer finish."""
        with self._observer_guard:
            self._working_observer().finish()

    def detach(self) -> None:
        """Stop the probe and the observer."""
        self._pending.clear()
        self.probe.detach()
        self.observer.detach()

    # What the probe calls.

    def set_rates(self, step: int) -> None:
        """Set the rates of the update `step`, which comes next."""
        if self.schedule is None:
            return
        self.schedule.follow(step)
        if self.preset_rates(step):
            self.recorder.warn(TWO_OWNERS, step)

    def preset_rates(self, step: int) -> bool:
        """Set the rates that `step` has by the present estimate of the run's length.

        Returns:
            Whether something else had changed a rate since lrlog last set it.
        """
        if self.schedule is None or step >= self.schedule.end:
            self.driven_rates = []
            return False
        self.driven_rates = [group.rate(step) for group in self.probe.driven_groups()]
        return self.probe.set_rates(self.driven_rates)

    def take_back_rates(self) -> None:
        """Undo the step of a trainer's own scheduler, which is no second owner of the rate."""
        next_step = self.count + len(self._pending)
        if self.schedule and self.driven_rates and next_step < self.schedule.end:
            self.probe.set_rates(self.driven_rates)

    def note_step(self) -> None:
        """Say that the optimizer has just been stepped, whether or not it moved the weights."""
        observer = self._working_observer()
        if self.count >= observer.due:
            with self._observer_guard:
                observer.see_step()

    @property
    def pending_count(self) -> int:
        """How many readings have yet to be delivered."""
        return len(self._pending)

    def defer(self, reading: PendingReading) -> None:
        """Keep a reading until `read_pending` is called."""
        self._pending.append(reading)

    def read_pending(self, wait: bool) -> None:
        """Deliver the pending readings in order: all of them, or those that need no wait."""
        while self._pending and (wait or self._pending[0].is_ready()):
            self._pending.popleft().deliver()

    def read_pending_if_due(self) -> None:
        """Deliver the readings that need no wait, unless that was done a moment ago."""
        now = time.monotonic()
        # The rate in a user's row must be that of the latest update.
        if now >= self._next_delivery or self.recorder.shares_rows:
            self._next_delivery = now + _DELIVERY_INTERVAL
            self.read_pending(wait=False)

    def record_update(self, values: Values) -> None:
        """Count one more update, and report the values that it used."""
        step = self.count
        observer = self._working_observer()
        try:
            if step >= observer.due:
                with self._observer_guard:
                    observer.see_update(step, self._known(values))
            self.report(step, values)
        finally:  # A check may stop the run, and the update has been made all the same.
            self.count = step + 1

    def report(self, step: int, values: Values, is_sampled: bool = False) -> None:
        """Report values of an update, without counting it."""
        if self.step_guard.has_failed or not values:
            return
        with self.recorder.guard:
            known = self._known(values)
            self.recorder.report_all(step, list(known), list(known.values()), is_sampled)

    def resume(self, own_count: int) -> None:
        """Go on from a checkpoint in which the optimizer had made `own_count` updates."""
        self.count = own_count + self.offset
        with self.recorder.guard:
            self.recorder.resume(self.count, list(self.tags.values()))
        with self._observer_guard:
            self._working_observer().restart()

    def _working_observer(self) -> Observer:
        """Return the observer, or one that does nothing once it has failed."""
        return Observer() if self._observer_guard.has_failed else self.observer

    def _known(self, values: Values) -> dict[str, float]:
        """Return the values that are known, by tag, and warn of the others."""
        known = {}
        for series, value in values.items():
            if isinstance(value, Exception):
                self.recorder.leave_out(self.tags[series], value)
            else:
                known[self.tags[series]] = value
        return known

    def _describe_schedule(self, schedule: BoundSchedule) -> None:
        groups = {
            self.tags[group.series]: group
            for group in self.probe.driven_groups()
            if group.series is not None
        }
        rates = {tag: group.rate for tag, group in groups.items()}
        starts = [group.start for group in groups.values()]
        self.recorder.describe(ScheduleInfo(driven=rates, starts=starts, first=self.count))
        if self._is_new_in_old_run and schedule.is_midway(self.count):
            self.recorder.warn(BEGINS_MIDWAY, self.count)
