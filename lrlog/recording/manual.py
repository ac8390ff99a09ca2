"""The adapter behind `Recorder.record`, where the user's loop says what each update used."""

import sys
from collections.abc import Mapping
from typing import Any

from lrlog.common.arguments import as_rate, as_step, refuse_tracing
from lrlog.common.tags import check_distinct, group_suffix
from lrlog.options import Options
from lrlog.planning.binding import Rate, bind
from lrlog.planning.info import ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.adapter import Adapter


class ManualAdapter(Adapter):
    silence = "it was told of no update"

    def __init__(self, options: Options) -> None:
        self.stem, self._scheduled = options.tag, _scheduled_rate(options)
        self.info = ScheduleInfo(driven={self.stem: self._scheduled} if self._scheduled else {})
        self._names: tuple[object, ...] = ()  # of the groups in the last call
        self._tags: list[str] = []

    def record(self, step: Any, lr: Any) -> float | None:
        if type(step) is not int or not 0 <= step < sys.maxsize or not self.count:
            refuse_tracing(step, lr)
            step = as_step(step)
        scheduled = None
        if lr is ...:
            if not self._scheduled:
                raise TypeError("record() needs the rate, unless the Recorder has a schedule")
            lr = scheduled = self._scheduled(step)
        rates = {None: lr} if type(lr) is float or not isinstance(lr, Mapping) else lr
        values = list(map(as_rate, rates.values()))
        if (names := tuple(rates)) != self._names:
            self._rename(names)
        if step > self.count > 0:
            self.recorder.note_gap()
        elif step < self.count - 1:
            self.recorder.resume(step, self._tags)
        try:
            self.recorder.report_all(step, self._tags, values)
        finally:  # a check may stop the run
            self.count = step + 1
        return scheduled

    def _rename(self, names: tuple[object, ...]) -> None:
        tags = [self.stem + group_suffix(0, name) for name in names]
        check_distinct(tags)
        if not set(self._tags) <= set(tags):
            self.recorder.note_gap()
        self._names, self._tags = names, tags


def _scheduled_rate(options: Options) -> Rate | None:
    bound = bind(options, RunLength())
    try:
        return bound.rate(None) if bound else None
    except ValueError:
        raise ValueError(
            "no modifier of the recipe sets the rate at step 0, and a Recorder has no optimizer to "
            "ask; pass schedule=recipe.schedule(steps_per_epoch, initial_lr=...)"
        ) from None
