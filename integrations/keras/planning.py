"""What is known ahead of a Keras optimizer's curve."""

from collections.abc import Iterator
from dataclasses import replace

from lrlog.analysis.curves import sample_steps
from lrlog.analysis.evidence import Evidence
from lrlog.common.messages import Unknown
from lrlog.integrations.keras.lookup import is_built_in, length_of
from lrlog.integrations.keras.rates import Rates
from lrlog.integrations.keras.schedule import Native
from lrlog.integrations.keras.series import Series
from lrlog.options import Options
from lrlog.planning.binding import BoundSchedule
from lrlog.planning.info import PlanRow, ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.recorder import Recorder


def schedule_info(
    series: Series, count: int, total: int | None, known: Evidence, recorder: Recorder
) -> ScheduleInfo:
    """What lies ahead of the run's update `count`, where `schedule=` does not drive it."""
    view, source = series.view, series.view.source
    if isinstance(source, Native) and source.accumulation_steps != view.accumulation:
        recorder.warn(
            "the schedule will not count updates: build the LearningRateSchedule with "
            "accumulation_steps=%d, as the optimizer has",
            view.accumulation,
        )
    elif isinstance(source, Native):
        length = RunLength(total_steps=total, count_shift=-series.offset)
        bound = BoundSchedule(Options(), source.schedule, length)
        return ScheduleInfo(driven={series.prefix: bound.rate(None)})
    if view.has_plain_rate:
        evidence = {series.prefix: known} if known.adapts else {}
        unknown = "the rate is a plain number, which any callback may set"
        return ScheduleInfo(unknown=unknown, evidence=evidence)
    pace = view.accumulation
    known = replace(
        known,
        scheduler=type(source).__name__,
        pace=pace,
        why_often="batches" if pace > 1 else None,
        length=length_of(source),
        warmup=int(source.warmup_steps) if getattr(source, "warmup_target", None) else None,
        start=series.offset,
    )
    rows = _rows(series, count, total or known.end, 5000 if recorder.options.plan else 100)
    return ScheduleInfo(rows, evidence={series.prefix: known}, is_pure=is_built_in(source))


def _rows(series: Series, first: int, end: int | None, count: int) -> Iterator[PlanRow]:
    if not end:
        raise Unknown("the run's length is not known here; pass total_steps=")
    rates = Rates(series.view, None)
    for step in sample_steps(first, end, (), count):
        rate = rates.at(step - series.offset, None)
        yield step, None, {series.prefix + name: rate * it for name, it in rates.factors.items()}
