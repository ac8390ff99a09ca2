"""The adapter behind `Recorder.record`, through which the user's loop reports each update."""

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
    """Checks the arguments of `record`, and notices from the steps when the run skips or resumes.

    Attributes:
        info: What `schedule=` says of the curve ahead.
    """

    silence = "it was told of no update"

    def __init__(self, options: Options) -> None:
        self.stem = options.tag
        self._scheduled_rate = _scheduled_rate(options)
        driven = {self.stem: self._scheduled_rate} if self._scheduled_rate else {}
        self.info = ScheduleInfo(driven=driven)
        self._group_names: tuple[object, ...] = ()  # As the latest call gave them.
        self._tags: list[str] = []

    def record(self, step: Any, lr: Any) -> float | None:
        """Report an update. If `lr` is `...`, report the schedule's rate and return it."""
        is_plain_step = type(step) is int and 0 <= step < sys.maxsize
        # A traced function may be given a plain step, so the first call is always examined.
        if not is_plain_step or not self.count:
            refuse_tracing(step, lr)
            step = as_step(step)
        scheduled = None
        if lr is ...:
            if not self._scheduled_rate:
                raise TypeError("record() needs the rate, unless the Recorder has a schedule.")
            scheduled = self._scheduled_rate(step)
            lr = scheduled
        # A lone rate is one group without a name. To test for a float first only saves time.
        rates = lr if type(lr) is not float and isinstance(lr, Mapping) else {None: lr}
        values = [as_rate(rate) for rate in rates.values()]
        if tuple(rates) != self._group_names:
            self._name_groups(tuple(rates))
        with self.recorder.guard:
            self._report(step, values)
        return scheduled

    def _report(self, step: int, values: list[float]) -> None:
        if self.count and step > self.count:
            self.recorder.note_gap()
        elif step < self.count - 1:  # To report the latest update again is no resume.
            self.recorder.resume(step, self._tags)
        try:
            self.recorder.report_all(step, self._tags, values)
        finally:  # A check may stop the run.
            self.count = step + 1

    def _name_groups(self, names: tuple[object, ...]) -> None:
        tags = [self.stem + group_suffix(0, name) for name in names]
        check_distinct(tags)
        if not set(self._tags) <= set(tags):
            self.recorder.note_gap()
        self._group_names = names
        self._tags = tags


def _scheduled_rate(options: Options) -> Rate | None:
    schedule = bind(options, RunLength())
    try:
        return schedule.rate(None) if schedule else None
    except ValueError:
        raise ValueError(
            "No modifier of the recipe sets the rate at step 0, and a Recorder has no optimizer to "
            "ask. Pass schedule=recipe.schedule(steps_per_epoch, initial_lr=...)."
        ) from None
