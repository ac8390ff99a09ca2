"""The background job that checks the run so far, and works on plans that take long."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from lrlog.analysis.explaining import explain_curve
from lrlog.analysis.runs import History
from lrlog.analysis.settings import Settings
from lrlog.common.messages import log
from lrlog.delivery import workers
from lrlog.delivery.arrays import Buffer, as_points
from lrlog.planning.planner import Planner
from lrlog.points import StoredSettings
from lrlog.recording.verdicts import Verdicts

_INTERVAL = 0.5  # seconds between two looks, at the least
_REST = 200  # times as long as the last look took
_MANY = 20_000  # points; from half of that it looks at once, and past it the training thread does
_PLAN_SLICE = 0.001  # seconds; with longer ones, training would wait for the GIL time after time
_PLAN_AT_CLOSE = 0.5  # seconds for which a plan may delay `close`; then it ends where it is


class Monitor:
    """`catch_up` puts the updates so far to the rule, and returns each optimizer's last step."""

    def __init__(
        self, verdicts: Verdicts, planner: Planner, catch_up: Callable[[], dict[str, int]]
    ) -> None:
        self.points = Buffer()  # it gets every change, whatever the window and the cadence
        self._history = History()
        self.due, self.stopped = math.inf, False
        self._verdicts, self._planner, self._catch_up = verdicts, planner, catch_up
        self._settings: dict[int, Settings] = {}  # by their first step
        self._last_steps: dict[str, int] = {}
        self._rest_until = 0.0
        self._lock, self._pid = threading.RLock(), os.getpid()
        self._worker: workers.Worker | None = None
        self.rest = workers.Rest(self._wake)

    def start(self) -> None:
        """Where a finding may stop the run, the training thread checks it, at fixed updates."""
        is_needed = self._verdicts.are_wanted or self._planner.is_busy
        if is_needed and not self._worker and not self._verdicts.may_raise:
            self.due = time.monotonic() + _INTERVAL
            self._worker = workers.Worker.assign(Monitor, self)

    def note(self, settings: StoredSettings) -> None:
        own = {step: it for step, it in self._settings.items() if step < settings["first_step"]}
        self._settings = own | {
            settings["first_step"]: Settings.from_dict({**settings, "on_change": True})
        }
        self._last_steps = {}  # so that it looks again

    def work(self) -> None:
        with self._lock:
            self._planner.advance(_PLAN_SLICE)
            had_work = self._catch_up() != self._last_steps
            if time.monotonic() >= self._rest_until or len(self.points) > _MANY // 2:
                self.check()
        wait = _PLAN_SLICE if self._planner.is_busy else self.rest.after(had_work, _INTERVAL)
        self.due = time.monotonic() + wait

    def _wake(self) -> None:
        if self._worker and self.due > (due := time.monotonic() + _INTERVAL):
            self.due = due
            self._worker.wake.set()

    def apply_backpressure(self) -> None:
        if len(self.points) > _MANY:
            self.check()

    def flush(self) -> None:
        if self._pid == os.getpid():
            with self._lock:
                self._planner.advance(_PLAN_AT_CLOSE)
        self.check()

    def check(self, is_over: bool = False) -> None:
        if self._pid != os.getpid():  # a forked child's copy, whose lock may be held for ever
            self.points.pop(len(self.points))
            return
        with self._lock:
            began = time.thread_time()
            with workers.applying:  # so that it has all of an update's groups, or none
                last_steps, points = self._catch_up(), self.points.pop(len(self.points))
            self._history.pending += as_points(points)
            curves = self._history.collect()
            is_new = len(points) > 0 or last_steps != self._last_steps
            self._last_steps = last_steps
            if curves and (is_new or is_over):
                last = max(last_steps.values(), default=-1)
                run = self._history.run(list(self._settings.values()), last, is_over)
                self._verdicts.check(replace(run, last_steps=last_steps))
                self._history.thin()
            rest = _REST * (time.thread_time() - began)
            self._rest_until = time.monotonic() + max(rest, _INTERVAL)

    def sum_up(self, places: Sequence[str]) -> None:
        """For a script that did not ask: what the rate did, and where to see it."""
        if self._pid == os.getpid() and places:
            run = self._history.run(list(self._settings.values()), -1, True)
            for tag, curve in list(run.curves.items())[:1]:
                log.warning("%s %s.", tag, explain_curve(curve, run.unit).summary)
            log.warning("the curve is in %s", " and ".join(places))

    def stop(self, is_finished: bool) -> None:
        self.stopped = True
        self._wake()  # so that its thread lets go of it
        if self._pid == os.getpid() and self._lock.acquire(timeout=2 * _PLAN_AT_CLOSE):
            try:
                self._planner.advance(_PLAN_AT_CLOSE * is_finished, is_last=True)
                self.check(is_over=is_finished)
            finally:
                self._lock.release()
