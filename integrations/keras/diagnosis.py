"""Tells the checks what is known of a Keras optimizer's rate, beside its logged curve."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lrlog.analysis.evidence import Evidence
from lrlog.common.messages import Unknown
from lrlog.integrations.diagnosis.callbacks import evidence_in_keras
from lrlog.integrations.keras import schedule_values
from lrlog.integrations.keras.driving import driven_ranges
from lrlog.integrations.keras.formula import RateFormula
from lrlog.integrations.keras.probe import KerasProbe
from lrlog.integrations.keras.schedule import NativeSchedule
from lrlog.integrations.schedule_blocks import steps_ahead
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule
from lrlog.planning.info import PlanRow, ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.optimizer_adapter import Observer, OptimizerAdapter

_WRONG_ACCUMULATION = (
    "The LearningRateSchedule does not count updates, because its accumulation_steps differs from "
    "the optimizer's. Build it with accumulation_steps=%d."
)


@dataclass(frozen=True)
class FitFacts:
    """What a fit shows about one optimizer as it begins.

    Attributes:
        callbacks: The fit's callbacks.
        first_epoch: Its first epoch.
        total_steps: The run's step at which it ends, if that is known.
        found_rate: The optimizer's plain rate before any callback began an epoch, if it has one.
        is_loaded: Whether the optimizer has made updates that this process did not log.
        has_lone_modifier: Whether `schedule=` is a modifier, which sets only some of the rates.
    """

    callbacks: Sequence[object]
    first_epoch: int
    total_steps: int | None
    found_rate: float | None
    is_loaded: bool
    has_lone_modifier: bool


class KerasDiagnosis(Observer):
    """Looks ahead at an optimizer's schedule, and compares a checkpoint with the first update."""

    def __init__(self, adapter: OptimizerAdapter[KerasProbe], facts: FitFacts) -> None:
        self._adapter = adapter
        self._view = adapter.probe.view
        self._facts = facts

    def begin(self) -> None:
        """Describe the rate ahead, unless the adapter has described `schedule=`."""
        if self._adapter.schedule is None:
            self._adapter.recorder.describe(self._schedule_info())
        if self._facts.is_loaded and self._may_jump():
            self.due = self._adapter.count

    def see_update(self, step: int, values: dict[str, float]) -> None:
        """Give the checks the checkpoint's rate, before the first update after it."""
        self.due = math.inf
        if self._facts.found_rate is not None:
            rates = {self._adapter.stem: self._facts.found_rate}
            self._adapter.recorder.compare_with_checkpoint(step, rates)

    def _may_jump(self) -> bool:
        """Return whether a difference from the checkpoint's rate would be unintended."""
        adapter = self._adapter
        if adapter.schedule is None:
            return self._facts.first_epoch == 0  # The user may have forgotten `initial_epoch`.
        if self._facts.has_lone_modifier:
            return False
        (group,) = adapter.probe.driven_groups()
        return not group.rate.explains(adapter.count, self._facts.found_rate or 0)

    def _schedule_info(self) -> ScheduleInfo:
        view = self._view
        if view.has_plain_rate:
            return self._plain_rate_info()
        if isinstance(view.source, NativeSchedule):
            if view.source.accumulation_steps == view.accumulation:
                return self._native_schedule_info(view.source)
            self._adapter.recorder.warn(_WRONG_ACCUMULATION, view.accumulation)
        return self._keras_schedule_info()

    def _plain_rate_info(self) -> ScheduleInfo:
        evidence = self._evidence_in_callbacks()
        return ScheduleInfo(
            unknown="the rate is a plain number, which any callback may set",
            evidence={self._adapter.stem: evidence} if evidence != Evidence() else {},
        )

    def _native_schedule_info(self, native: NativeSchedule) -> ScheduleInfo:
        length = RunLength(total_steps=self._facts.total_steps, count_shift=-self._adapter.offset)
        schedule = BoundSchedule(Options(), native.schedule, length)
        return ScheduleInfo(driven={self._adapter.stem: schedule.rate(None)})

    def _keras_schedule_info(self) -> ScheduleInfo:
        adapter = self._adapter
        schedule = self._view.source
        accumulation = self._view.accumulation
        evidence = replace(
            self._evidence_in_callbacks(),
            scheduler=type(schedule).__name__,
            pace=accumulation,
            why_often="batches" if accumulation > 1 else None,
            length=schedule_values.length_of(schedule),
            warmup=schedule_values.warmup_of(schedule),
            start=adapter.offset,
        )
        end = self._facts.total_steps or evidence.end
        formula = adapter.probe.formula()
        return ScheduleInfo(
            self._rows(formula, adapter.count, end),
            evidence={adapter.stem: evidence},
            is_pure=formula.schedule is None or not schedule_values.runs_users_code(schedule),
        )

    def _evidence_in_callbacks(self) -> Evidence:
        facts = self._facts
        # The starting rate says nothing about the run if another of lrlog's callbacks sets it.
        rate = None if driven_ranges(facts.callbacks) else facts.found_rate
        is_fresh = self._adapter.count == 0 and facts.first_epoch == 0
        return evidence_in_keras(facts.callbacks, rate=rate, is_fresh=is_fresh)

    def _rows(self, formula: RateFormula, first: int, end: int | None) -> Iterator[PlanRow]:
        if not end:
            raise Unknown("the run's length is not known here. Pass total_steps=")
        adapter = self._adapter
        steps = steps_ahead(first, end, is_for_plan=bool(adapter.recorder.options.plan))
        rates = formula.rates_ahead([step - adapter.offset for step in steps])
        factors = {adapter.stem + series.group: by for series, by in formula.factors.items()}
        for step, rate in zip(steps, rates, strict=True):
            yield step, None, {tag: rate * factor for tag, factor in factors.items()}
