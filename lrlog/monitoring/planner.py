"""Works out the curve ahead of the updates, to check it and, for `plan=True`, to draw it.

A plan begins on the training thread. If it takes long, the monitor's thread finishes it.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from lrlog.analysis.curves import sample_steps
from lrlog.analysis.settings import Settings
from lrlog.common.messages import Unknown, Warnings
from lrlog.monitoring import randomness
from lrlog.monitoring.findings import LiveFindings
from lrlog.monitoring.outlook import Outlook
from lrlog.monitoring.plan import Multiple, Plan
from lrlog.monitoring.scaling import ScalingAdvice
from lrlog.options import Options
from lrlog.planning.binding import Rate
from lrlog.planning.info import PlanRow, ScheduleInfo
from lrlog.points import Point
from lrlog.schedules.base import is_pure

# How much work on plans may delay training. Unasked, the limit is a count of rows, which take
# about 20 ms, and not a time, so that the update at which a finding comes does not depend on the
# machine's load.
_SECONDS_IF_ASKED = 0.5
_ROWS_IF_UNASKED = 1000

# The steps at which one of lrlog's schedules is evaluated.
_SAMPLES_TO_DRAW = 5000
_SAMPLES_TO_CHECK = 300

_POINTS_BETWEEN_CHECKS = 10_000  # A long plan is checked and thinned this often.

NOT_LOOKING_AHEAD = (
    "The schedule is not checked ahead of time, because %s. Each update is still checked. To have "
    "mistakes reported early, %s."
)


class Planner:
    """Makes a plan from each `ScheduleInfo` that allows one.

    Only the training thread calls `describe`. The other methods need the monitor's lock.

    Attributes:
        has_plan: Whether a plan that the user asked for has been begun.
        has_several_optimizers: If so, each may make another number of updates than the run has.
    """

    def __init__(
        self,
        options: Options,
        outlook: Outlook,
        findings: LiveFindings,
        warnings: Warnings,
        send: Callable[[Sequence[Point]], None],
    ) -> None:
        self.has_plan = False
        self.has_several_optimizers = False
        self._is_asked = bool(options.plan)
        self._outlook = outlook
        self._findings = findings
        self._warnings = warnings
        self._send = send
        self._scaling_advice = ScalingAdvice(options, warnings)
        self._seconds_left = _SECONDS_IF_ASKED
        self._unfinished: deque[Plan] = deque()

    @property
    def is_busy(self) -> bool:
        """Whether any plan is unfinished."""
        return bool(self._unfinished)

    @property
    def is_looking_ahead(self) -> bool:
        """Whether a plan that is made only for the checks is unfinished. Such a plan is short."""
        return self.is_busy and not self._is_asked

    def describe(self, info: ScheduleInfo) -> None:
        """Begin a plan from what an adapter knows, if it is wanted and can be known."""
        if info.driven:
            self._plan_schedule(info)
            return
        if info.rows is None:
            self._warn_of_no_plan(info.unknown)
            return
        is_in_step = not self.has_several_optimizers if info.is_in_step is None else info.is_in_step
        is_checked = bool(self._outlook.total_steps) and is_in_step
        if self._is_asked:
            self._begin(info.rows, info.length, is_checked)
        elif not info.is_pure:
            self._warn_of_users_code(is_checked)
        elif is_checked and self._findings.are_wanted:
            self._begin(info.rows, info.length, is_checked)

    def advance(self, seconds: float) -> None:
        """Work on the unfinished plans for about so many seconds."""
        deadline = time.monotonic() + seconds
        while self._unfinished and self._work_on(self._unfinished[0], deadline):
            self._unfinished.popleft()

    def catch_up(self, seconds_if_asked: float) -> None:
        """Finish the plans. One that was asked for may be of any length, so it has a time limit."""
        self.advance(seconds_if_asked if self._is_asked else math.inf)

    def cut_short(self) -> None:
        """End the unfinished plans where they are, because the run is over."""
        while self._unfinished:
            self._end(self._unfinished.popleft())

    def _plan_schedule(self, info: ScheduleInfo) -> None:
        """Plan the rates that `schedule=` will set."""
        rates = info.driven
        multiples = _multiples_among(rates)
        distinct = {source: rates[source] for source, _ in multiples.values()}
        curves = [rate.curve for rate in distinct.values()]
        schedule = next(iter(rates.values())).bound
        total = schedule.run_length.total_steps
        is_checked = bool(total) and not self.has_several_optimizers
        if not (self._is_asked or all(map(is_pure, curves))):
            self._warn_of_users_code(is_checked)
            return

        run_end = total or max(curve.span for curve in curves) - schedule.shift
        end = min(run_end, schedule.end)
        # A chart shows the schedule from its start, but the checks need only what lies ahead.
        schedule_start = -schedule.shift
        first = max(schedule_start, 0 if self._is_asked else info.first)
        phase_starts = [start - schedule.shift for curve in curves for start, _ in curve.phases()]
        count = _SAMPLES_TO_DRAW if self._is_asked else _SAMPLES_TO_CHECK
        steps = sample_steps(first, end, phase_starts, count)
        self._scaling_advice.consider(rates, info.starts, steps)

        rows = ((step, None, {tag: rate(step) for tag, rate in distinct.items()}) for step in steps)
        self._begin(rows, schedule.length, is_checked, multiples)
        lets_go_before_run_ends = end == schedule.end and end < (total or math.inf)
        if lets_go_before_run_ends:
            self._warn_of_no_plan(f"after update {end - 1}, lrlog's schedule lets go of the rate")

    def _begin(
        self,
        rows: Iterable[PlanRow],
        schedule_length: int | None,
        is_checked: bool,
        multiples: Mapping[str, Multiple] | None = None,
    ) -> None:
        """Work on a new plan for as long as training can spare, and queue what is left."""
        settings = self._outlook.with_schedule(self._outlook.with_lengths(Settings()))
        settings = replace(settings, schedule_length=schedule_length)
        plan = Plan(rows, settings, is_checked and self._findings.are_wanted, multiples)
        # Where a finding may stop the run, every rank must know the same by the same update.
        must_finish = self._findings.may_raise
        if self._is_asked:
            self.has_plan = True
            began = time.monotonic()
            deadline = math.inf if must_finish else began + self._seconds_left
            is_over = self._work_on(plan, deadline, protects_random_state=True)
            self._seconds_left -= time.monotonic() - began
        else:
            max_rows = math.inf if must_finish else _ROWS_IF_UNASKED
            is_over = self._work_on(plan, deadline=math.inf, max_rows=max_rows)
        if not is_over:
            self._unfinished.append(plan)

    def _work_on(
        self,
        plan: Plan,
        deadline: float,
        max_rows: float = math.inf,
        protects_random_state: bool = False,
    ) -> bool:
        """Take rows until a limit is reached, and return whether the plan is over."""
        try:
            if protects_random_state:
                with randomness.forbidden():
                    self._take_rows(plan, deadline, max_rows)
            else:
                self._take_rows(plan, deadline, max_rows)
        except Exception as error:  # Whatever a schedule does ahead of its time, training goes on.
            self._warn_of_no_plan(str(error) if isinstance(error, Unknown) else repr(error))
            return True
        if plan.is_whole:
            self._end(plan)
        return plan.is_whole

    def _take_rows(self, plan: Plan, deadline: float, max_rows: float) -> None:
        rows = 0
        while not plan.is_whole:
            plan.take_row()
            rows += 1
            if plan.unchecked_points > _POINTS_BETWEEN_CHECKS:
                self._check(plan)
            if rows >= max_rows or time.monotonic() > deadline:
                return

    def _check(self, plan: Plan) -> None:
        run = plan.as_run()
        if plan.is_checked:
            self._findings.check(run)

    def _end(self, plan: Plan) -> None:
        self._check(plan)
        points = plan.points_to_draw() if self._is_asked else []
        if points:
            self._send(points)
            if not plan.is_whole:
                last = points[-1].step
                self._warn_of_no_plan(f"the run ended when it was known up to update {last}")

    def _warn_of_users_code(self, would_be_checked: bool) -> None:
        """Say that `plan=True` is all that the checks lack. The user's code may have effects."""
        if would_be_checked and self._findings.are_wanted:
            advice = "let lrlog call it with plan=True"
            self._warnings.once(NOT_LOOKING_AHEAD, "it runs your own code", advice)

    def _warn_of_no_plan(self, reason: str) -> None:
        if self._is_asked and reason:
            self._warnings.once(
                "The plan cannot be known: %s. The real curve is logged as usual.", reason
            )


def _multiples_among(rates: Mapping[str, Rate]) -> dict[str, Multiple]:
    """Find the groups that differ only by a factor, so that their curve is worked out once."""
    sources: dict[tuple[int, bool], str] = {}
    multiples = {}
    for tag, rate in rates.items():
        # No other rate is a multiple of 0, so frozen groups have a source of their own.
        is_frozen = not rate.factor
        source = sources.setdefault((id(rate.curve), is_frozen), tag)
        factor = 0.0 if is_frozen else rate.factor / rates[source].factor
        multiples[tag] = Multiple(source, factor)
    return multiples
