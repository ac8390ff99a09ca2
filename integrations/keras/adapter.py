"""Turns what a Keras optimizer shows around each batch into its updates."""

from collections import deque
from typing import Any

from lrlog.analysis.evidence import Evidence
from lrlog.common.messages import Unknown
from lrlog.integrations.keras.driver import Driver
from lrlog.integrations.keras.planning import schedule_info
from lrlog.integrations.keras.series import Series, Value
from lrlog.integrations.keras.variables import Snapshot, backend_of
from lrlog.planning.binding import Rate
from lrlog.planning.info import ScheduleInfo
from lrlog.recording.adapter import Adapter
from lrlog.recording.optimizer_adapter import BEGINS_MIDWAY
from lrlog.recording.recorder import Recorder

_SET_MEANWHILE = (
    "it was set during the batch, and nothing shows whether before the update or after; "
    "set it in a callback, or use a LearningRateSchedule"
)


class KerasAdapter(Adapter):
    """One optimizer in one `fit`."""

    silence = "no optimizer of the model made an update. For others, use a Recorder"

    def __init__(self, series: Series, total: int | None, known: Evidence) -> None:
        self.series, self.view, self.stem = series, series.view, series.prefix
        self.count = series.step_at(self.view.batches(is_fresh=True))
        self.rate: Rate | None = None  # where `schedule=` drives it
        self.start: float | None = None  # its rate before that
        self._total, self._known = total, known
        self.driver: Driver | None = None
        # On JAX, `fit` has yet to take the new state when a batch returns.
        self._is_late = series.may_need_optimizer and backend_of(self.view.model) == "jax"
        self._before: tuple[Snapshot, bool] | None = None
        self._pending: deque[tuple[Any, Snapshot, dict[str, Value]]] = deque()

    def attach(self, recorder: Recorder) -> None:
        super().attach(recorder)
        if not self.rate:
            info = schedule_info(self.series, self.count, self._total, self._known, recorder)
            recorder.describe(info)
            return
        recorder.describe(
            ScheduleInfo(driven={self.stem: self.rate}, starts=[self.start], first=self.count)
        )
        if self.count == self.series.offset and self.rate.bound.is_midway(self.count):
            recorder.warn(BEGINS_MIDWAY, self.count)

    def before_batch(self, starts_epoch: bool) -> None:
        self._collect()
        if starts_epoch:  # a callback may have loaded a checkpoint since the last batch
            self._go_on_from(self.series.step_at(self.view.batches(is_fresh=True)))
        if self.driver:
            self.driver.before_batch(starts_epoch)

    def look_before(self, state: Any = None, is_final: bool = False) -> None:
        """Where the rate may change within the batch. If `is_final`, this one will be used."""
        if self.view.has_plain_rate:
            self._before = self.view.rate.fetch(state), is_final

    def forget_look(self) -> None:
        self._before = None

    def look_after(self, state: Any = None) -> None:
        after = self.view.batches_and_rate.fetch(state)
        self._pending.append((self._before, after, self.series.read_extras()))
        self._before = None
        if not self._is_late:
            self._collect()

    def settle(self) -> None:
        self._collect(wait=True)

    def sample(self) -> None:
        self.series.sample(self.recorder, self.count - 1)

    def _collect(self, wait: bool = False) -> None:
        """Keras's count is the only thing to trust: a batch may hold no update, or several."""
        pending, series = self._pending, self.series
        wait = wait or series.needs_optimizer(self.recorder, self.count + len(pending) - 1)
        wait = wait or self.recorder.may_raise  # which all ranks must do in the same batch
        while pending and (wait or pending[0][1].is_ready()):
            before, after, extras = pending.popleft()
            batches, *variable = after.result()
            plain: Value | None = variable[0] if variable else None
            if before and (first := before[0].result()[0]) != plain and plain == plain:
                plain = first if before[1] else Unknown(_SET_MEANWHILE)
            end = series.step_at(int(batches))
            series.report(self.recorder, range(self.count, end), plain, extras)
            self.count = max(self.count, end)
            self._go_on_from(end)

    def _go_on_from(self, count: int) -> None:
        if count != self.count:
            self.count = count
            self.recorder.resume(count, self.series.tags)
