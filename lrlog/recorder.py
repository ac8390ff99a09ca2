"""The logger for any training loop."""

from collections.abc import Mapping
from typing import Any, SupportsFloat, SupportsIndex, overload

from lrlog.checks import as_rate, as_step
from lrlog.driving import rate_function
from lrlog.logger import Logger
from lrlog.options import Options, Sinks, as_sinks
from lrlog.tags import check_distinct, group_suffix


class Recorder(Logger):
    """Logs the rates that you report: for JAX, `GradientTape` and any other loop.

    `sinks` is one sink or a list; left out, an active MLflow or W&B run is followed. The options
    are `start_step`, `end_step`, `update_freq`, `on_change`, `corners`, `steps_per_epoch`, `tag`,
    `journal` and `schedule`.
    """

    def __init__(self, sinks: Sinks = None, **options: Any) -> None:
        checked = Options.parse(options)
        if checked.extras or checked.rate_reader:
            raise TypeError(
                "a Recorder has no optimizer to read extras or a rate from; "
                "use lrlog.attach, or pass the numbers to record()"
            )
        self._schedule = checked.schedule and rate_function(
            checked.schedule, checked.steps_per_epoch
        )
        self._names: tuple[object, ...] = ()  # of the groups last reported
        self._tags: list[str] = []
        super().__init__(as_sinks(sinks), checked)

    @overload
    def record(self, step: SupportsIndex) -> float: ...
    @overload
    def record(self, step: SupportsIndex, lr: SupportsFloat | Mapping[str, Any]) -> None: ...

    def record(self, step: Any, lr: Any = ...) -> float | None:
        """Say that update `step` used `lr`: a number, or a number for each group's name.

        With `schedule=`, leave `lr` out: its rate is recorded, and returned for you to apply.
        """
        if type(step) is not int or step < 0:
            step = as_step(step)
        stem, scheduled = self._options.tag, None
        if lr is ...:
            if not self._schedule:
                raise TypeError("record() needs the rate, unless the Recorder has a schedule")
            lr = scheduled = self._schedule(step)
        if type(lr) is not float and isinstance(lr, Mapping):
            if (names := tuple(lr)) != self._names:
                tags = [stem + group_suffix(0, name) for name in names]
                check_distinct(tags)
                self._names, self._tags = names, tags
            values = dict(zip(self._tags, map(as_rate, lr.values()), strict=True))
        else:
            values = {stem: as_rate(lr)}
        if self._closed:
            self._warn.once("step %d and later are not logged: the Recorder is closed", step)
        self._record_all(step, values)
        self._step = step + 1
        return scheduled
