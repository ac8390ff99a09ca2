"""What is known of a run's curve ahead of its updates: the schedule, the plan and its findings."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from lrlog.analysis.curves import downsample, sample_steps
from lrlog.analysis.evidence import Evidence
from lrlog.analysis.runs import History
from lrlog.analysis.settings import Settings
from lrlog.common.messages import Unknown
from lrlog.options import Options
from lrlog.planning import randomness
from lrlog.planning.binding import BoundSchedule, Rate
from lrlog.planning.info import PlanRow, ScheduleInfo
from lrlog.points import Point, StoredSettings
from lrlog.recording.verdicts import Verdicts
from lrlog.schedules.curves import is_pure

# Seconds for which plans may delay training, if asked for and if not. Then they go on beside it.
_BUDGET, _BUDGET_UNASKED = 0.5, 0.02
_SAMPLES, _SAMPLES_TO_CHECK = 5000, 300  # of a formula, with and without a plan to draw
_DRAWN, _DRAWN_IN_ALL = 1000, 6000  # points of a plan: for each series, and for all together

Multiples = Mapping[str, tuple[str, float]]  # for each tag, the one that it is a multiple of


class Planner:
    """`send` takes each plan's points."""

    def __init__(
        self,
        options: Options,
        total: int | None,
        verdicts: Verdicts,
        send: Callable[[Sequence[Point]], None],
    ) -> None:
        self.total_steps, self.has_plan = options.total_steps or total, False
        self._options, self._warn, self._send = options, verdicts.warnings, send
        self._verdicts, self._evidence = verdicts, dict[str, Evidence]()
        self.has_several = False  # optimizers, of which each may make another number of updates
        self._bound: dict[str, BoundSchedule] = {}  # by an optimizer's first tag
        self._length: int | None = None  # of the longest schedule that is not lrlog's
        self._starts: set[float] = set()  # of the optimizers that get one schedule as it is
        self._budget = _BUDGET if options.plan else _BUDGET_UNASKED
        if verdicts.may_raise:  # every rank must know the same by the same update
            self._budget = math.inf
        self._plans: list[_Plan] = []  # that are under way

    @property
    def is_busy(self) -> bool:
        return bool(self._plans)

    def settings(self) -> dict[str, Any]:
        """With the lengths as the trainer estimates them by now."""
        bounds = list(self._bound.values())
        totals = filter(None, (bound.run_length.total_steps for bound in bounds))
        own: dict[str, Any] = {"steps_per_epoch": self._options.steps_per_epoch}
        own["total_steps"] = max(totals, default=self.total_steps)
        if lengths := [
            it for it in (self._length, *(it.length for it in bounds)) if it is not None
        ]:
            own["schedule_length"] = max(lengths)
        if evidence := {prefix: it.to_dict() for prefix, it in self._evidence.items()}:
            own["evidence"] = evidence
        return own

    def driving(self) -> dict[str, Any]:
        """The settings that say what drives the rate."""
        if not (bounds := list(self._bound.values())):
            return {}
        first, *others = descriptions = [bound.description() for bound in bounds]
        is_one, bound = all(other == first for other in others), bounds[-1]
        named = dict(zip(self._bound, descriptions, strict=True))
        own: dict[str, Any] = {"schedule": first if is_one else named}
        if bound.shift:
            own["schedule_shift"] = bound.shift
        if bound.relative:
            own["relative"] = True
        return own if self._options.drive_until is None else own | {"drive_until": bound.end - 1}

    def describe(self, info: ScheduleInfo) -> None:
        if info.driven:
            self._look_at_driven(info.driven, info.starts, info.first)
            return
        self._length = max(filter(None, (self._length, info.length)), default=None)
        self._evidence = self._evidence | dict(info.evidence)
        is_in_step = not self.has_several if info.is_in_step is None else info.is_in_step
        is_checked = bool(self.total_steps) and is_in_step
        if info.rows is None:
            self._cannot_plan(info.unknown)
        elif self._options.plan or (info.is_pure and is_checked and self._verdicts.are_wanted):
            self._begin_plan(info.rows, info.length, {}, is_checked)

    def advance(self, seconds: float, is_last: bool = False) -> None:
        """Work on the plans that are under way. If `is_last`, they then end where they are."""
        deadline = time.monotonic() + seconds
        for plan in list(self._plans):
            if self._advance(plan, deadline) or is_last:
                self._end_plan(plan)

    def _look_at_driven(
        self, rates: Mapping[str, Rate], starts: Sequence[float | None], since: int
    ) -> None:
        first_tag, options = next(iter(rates)), self._options
        self._bound[first_tag] = bound = rates[first_tag].bound
        # Groups that differ by a factor alone have the same faults, and the same plan but for that.
        firsts: dict[object, str] = {}
        multiples = {}
        for tag, rate in rates.items():
            first = firsts.setdefault((id(rate.curve), bool(rate.factor)), tag)
            multiples[tag] = first, rate.factor / (rates[first].factor or 1)
        curves = [rates[tag].curve for tag in firsts.values()]
        if not (options.plan or all(map(is_pure, curves))):
            return
        total = bound.run_length.total_steps
        end = min(total or max(curve.span for curve in curves) - bound.shift, bound.end)
        edges = [start - bound.shift for curve in curves for start, _ in curve.phases()]
        count = _SAMPLES if options.plan else _SAMPLES_TO_CHECK
        steps = sample_steps(max(-bound.shift, 0 if options.plan else since), end, edges, count)
        if not bound.relative and not isinstance(options.schedule, dict):
            self._mention_relative(rates, starts, steps)
        rows = ((step, None, {tag: rates[tag](step) for tag in firsts.values()}) for step in steps)
        self._begin_plan(rows, bound.length, multiples, bool(total) and not self.has_several)
        if end == bound.end and end < (total or math.inf):
            self._cannot_plan(f"after update {end - 1}, lrlog's schedule lets go of the rate")

    def _begin_plan(
        self, rows: Iterable[PlanRow], length: int | None, multiples: Multiples, is_checked: bool
    ) -> None:
        self.has_plan |= bool(self._options.plan)
        settings = {**self.settings(), **self.driving(), "first_step": 0, "schedule_length": length}
        plan, began = _Plan(rows, settings, multiples), time.monotonic()
        plan.is_checked = is_checked
        with randomness.kept() if self._options.plan else nullcontext(bool) as is_random:
            is_over = self._advance(plan, began + self._budget)
            if is_random():
                self._cannot_plan("the schedule draws random numbers")
                return
        self._plans.append(plan)
        if is_over:
            self._end_plan(plan)
        self._budget -= time.monotonic() - began

    def _advance(self, plan: "_Plan", deadline: float) -> bool:
        """Returns whether its rows are over."""
        try:
            for step, epoch, rates in plan.rows:
                plan.add(step, epoch, rates)
                if len(plan.history.pending) > _SAMPLES * 2:
                    self._check(plan)
                if time.monotonic() > deadline:
                    return False
            plan.is_whole = True
        except Exception as error:  # whatever a schedule does ahead of its time, training goes on
            self._cannot_plan(str(error) if isinstance(error, Unknown) else repr(error))
            plan.history = History()
        return True

    def _check(self, plan: "_Plan") -> None:
        plan.history.collect()
        if plan.is_checked and self._verdicts.are_wanted:
            run = plan.history.run(
                [Settings.from_dict(plan.settings)], plan.last_step, plan.is_whole
            )
            self._verdicts.check(replace(run, is_planned=True))
        plan.history.thin()

    def _end_plan(self, plan: "_Plan") -> None:
        self._plans.remove(plan)
        self._check(plan)
        if self._options.plan and (points := plan.points()):
            self._send(points)
            if not plan.is_whole:
                self._cannot_plan(f"the run ended when it was known up to update {points[-1].step}")

    def _cannot_plan(self, why: str) -> None:
        if self._options.plan and why:
            self._warn.once("the plan cannot be known: %s. The real curve is logged as usual", why)

    def _mention_relative(
        self, rates: Mapping[str, Rate], starts: Sequence[float | None], steps: Sequence[int]
    ) -> None:
        advice = (
            "%s. To scale each group's own starting rate instead, pass relative=True, with a "
            "schedule that peaks at 1"
        )
        known = [(t, r, s) for (t, r), s in zip(rates.items(), starts, strict=False) if s]
        for tag, rate, start in known:
            is_lifted = rate.is_implied and rate.factor > 1
            if is_lifted and (peak := max(map(rate, steps), default=0)) > start * 1.001:
                lifted = f"schedule= lifts {tag} from {start:.6g} to {peak:.6g}, above its own peak"
                self._warn.once(advice, lifted)
                break
        self._starts.update(start for _, _, start in known[:1])
        if len(self._starts) > 1:
            listed = " and ".join(f"{start:.6g}" for start in sorted(self._starts))
            self._warn.once(
                advice, f"schedule= gives one rate to optimizers that start at {listed}"
            )


class _Plan:
    """A curve that is being worked out."""

    def __init__(
        self, rows: Iterable[PlanRow], settings: StoredSettings, multiples: Multiples
    ) -> None:
        self.rows, self.settings, self._multiples = iter(rows), settings, multiples
        self.history, self.is_whole, self._time = History(), False, time.time()
        self.is_checked, self.last_step = False, -1

    def add(self, step: int, epoch: int | None, rates: Mapping[str, float]) -> None:
        self.last_step = step
        self.history.pending += [(step, *it, self._time, epoch) for it in rates.items()]

    def points(self) -> list[Point]:
        curves = {tag: it[np.isfinite(it.values)] for tag, it in self.history.curves.items()}
        multiples = self._multiples or {tag: (tag, 1.0) for tag in curves}
        limit = min(max(_DRAWN_IN_ALL // max(len(multiples), 1), 60), _DRAWN)
        drawn = {tag: list(downsample(it, limit).points(tag)) for tag, it in curves.items()}
        return [
            Point(point.step, tag, point.value * factor, self._time, None)
            for tag, (source, factor) in multiples.items()
            for point in drawn.get(source, ())
        ]
