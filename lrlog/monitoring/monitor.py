"""The background thread that checks the curve so far, and finishes plans that take long."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from lrlog.analysis.runs import History, RunLog
from lrlog.analysis.settings import Settings
from lrlog.common.background import Alarm, Backoff, let_other_threads_run, take
from lrlog.common.guard import Guard
from lrlog.common.tags import is_rate
from lrlog.monitoring.findings import LiveFindings
from lrlog.monitoring.planner import Planner
from lrlog.points import Point

_INTERVAL = 0.5  # The fewest seconds between two checks.
_PAUSE_PER_SECOND = 400  # It pauses this many times as long as a check took: 0.25% of a core.
_BACKLOG = 10_000  # Points. With this many it checks at once, which keeps its memory bounded.
_PLAN_SLICE = 0.001  # Seconds. With longer slices, training would wait for the GIL time after time.
_PLAN_AT_CLOSE = 0.5  # Seconds for which a plan that was asked for may delay `flush` or `close`.
_LOCK_TIMEOUT = 10.0  # Seconds. A slice of a plan or a check takes far less, unless it hangs.


class Monitor:
    """Keeps the run's curve so far, and has it checked now and then.

    Args:
        findings: It checks each version of the curve.
        planner: It holds the plans that are unfinished.
        last_steps: It returns the step of each optimizer's latest update, by tag prefix.
        guard: It keeps a failure from ending the thread.
    """

    def __init__(
        self,
        findings: LiveFindings,
        planner: Planner,
        last_steps: Callable[[], dict[str, int]],
        guard: Guard,
    ) -> None:
        self._findings = findings
        self._planner = planner
        self._read_last_steps = last_steps
        self._guard = guard

        self._queue: deque[Point] = deque()
        # These two are by the first tag of an update, which stands for its optimizer.
        self._queued_values: dict[str, list[float]] = {}  # The values that were queued last.
        self._unchanged: dict[str, Sequence[Point]] = {}  # The latest update, if it was not queued.
        self._history = History()
        self._settings: dict[int, Settings] = {}  # By their first step.
        self._checked_steps: dict[str, int] | None = None  # None asks for another check.

        self._lock = threading.RLock()  # It protects the history and the planner's plans.
        self._alarm = Alarm()
        self._backoff = Backoff()
        self._next_check = 0.0
        self._has_thread = False
        self._is_stopped = False

    def start(self) -> None:
        """Start the thread if there is work for it, or wake it.

        Where a finding may stop the run there is no thread. The training thread then calls
        `check` at fixed updates, so that all ranks stop at the same one.
        """
        has_work = self._findings.are_wanted or self._planner.is_busy
        if has_work and not self._has_thread and not self._findings.may_raise:
            self._has_thread = True
            threading.Thread(target=self._run, name="lrlog checks", daemon=True).start()
        self._alarm.ring_within(_PLAN_SLICE if self._planner.is_busy else _INTERVAL)

    def note_update(self, update: Sequence[Point], ends_epoch: bool) -> None:
        """Queue an update for the checks if it has a new value. The training thread calls this."""
        first_tag = update[0].tag
        values = [point.value for point in update]
        if ends_epoch or values != self._queued_values.get(first_tag):
            self._queued_values[first_tag] = values
            self._unchanged.pop(first_tag, None)
            self._queue.extend(update)
            if len(self._queue) >= _BACKLOG and self._has_thread:
                self._alarm.ring_within(0)
                let_other_threads_run()
        else:
            self._unchanged[first_tag] = update
        if self._backoff.is_idle:  # A rate that stands still may be a mistake too.
            self._wake()

    def end_epoch(self) -> None:
        """Queue the latest updates, which were the last of an epoch."""
        while self._unchanged:
            _, update = self._unchanged.popitem()
            self._queue.extend(update)

    def restart(self) -> None:
        """Have the next updates queued whatever their values, as they follow a resume."""
        self._queued_values.clear()
        self._unchanged.clear()

    def note_settings(self, settings: Settings) -> None:
        """Take on new settings. They replace those of any attempt that began at a later step."""
        step = settings.first_step
        earlier = {first: kept for first, kept in self._settings.items() if first < step}
        # The history has every change of the rate, whatever the sinks record.
        self._settings = earlier | {step: replace(settings, on_change=True)}
        self._checked_steps = None
        self._wake()

    def check(self, is_over: bool = False) -> None:
        """Run the checks if anything is new. `is_over` says that the run has ended well."""
        with self._lock:
            began = time.thread_time()
            # These come first, so that the points of all those updates are in the queue.
            last_steps = self._read_last_steps()
            is_new = bool(self._queue) or last_steps != self._checked_steps
            self._checked_steps = last_steps
            if self._collect() and (is_new or is_over):
                self._findings.check(self._run_so_far(last_steps, is_over))
                self._history.thin()
            pause = _PAUSE_PER_SECOND * (time.thread_time() - began)
            self._next_check = time.monotonic() + max(pause, _INTERVAL)

    def flush(self) -> None:
        """Bring the plans and the findings up to date."""
        # A user's schedule may hang in the background, and must not hang `flush` too.
        if self._lock.acquire(timeout=_LOCK_TIMEOUT):
            try:
                self._planner.catch_up(_PLAN_AT_CLOSE)
                self.check()
            finally:
                self._lock.release()

    def stop(self, is_finished: bool) -> None:
        """End the thread, and check for the last time. `is_finished` is False after a crash."""
        self._is_stopped = True
        self._alarm.ring_within(0)
        if self._lock.acquire(timeout=_LOCK_TIMEOUT):  # As in `flush`, a schedule may hang.
            try:
                if is_finished:
                    self._planner.catch_up(_PLAN_AT_CLOSE)
                self._planner.cut_short()
                self.check(is_over=is_finished)
            finally:
                self._lock.release()

    def whole_run(self) -> RunLog:
        """Return the rates of the run, once it has been stopped."""
        return self._run_so_far(self._read_last_steps(), is_over=True)

    def _wake(self) -> None:
        self._backoff.reset()
        self._alarm.ring_within(_INTERVAL)

    def _collect(self) -> bool:
        """Move the queued points into the history, and return whether that has any curve."""
        points = take(self._queue, len(self._queue))
        self._history.pending += [point for point in points if is_rate(point.tag)]
        return bool(self._history.collect())

    def _run_so_far(self, last_steps: dict[str, int], is_over: bool) -> RunLog:
        last_step = max(last_steps.values(), default=-1)
        run = self._history.run(list(self._settings.values()), last_step, is_over)
        return replace(run, last_steps=last_steps)

    def _run(self) -> None:
        while True:
            self._alarm.wait()
            self._alarm.clear()
            if self._is_stopped:
                return
            wait = _INTERVAL
            with self._guard, self._lock:
                wait = self._work()
            self._alarm.ring_within(wait)

    def _work(self) -> float:
        """Do one round of work, and return the seconds until the next."""
        self._planner.advance(_PLAN_SLICE)
        had_work = self._read_last_steps() != self._checked_steps
        # A plan and the real curve may show the same mistake, and the first to do so reports it.
        # So the plan goes first, or the message would depend on timing.
        may_check = not self._planner.is_looking_ahead
        if may_check and (time.monotonic() >= self._next_check or len(self._queue) >= _BACKLOG):
            self.check()
        if self._planner.is_busy:
            return _PLAN_SLICE
        return self._backoff.next_wait(_INTERVAL, had_work)
