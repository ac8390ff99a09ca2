"""Carries points from the training thread to one sink, and retries until it has them."""

import contextlib
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from lrlog.common.arguments import is_number
from lrlog.common.messages import log
from lrlog.delivery import workers
from lrlog.delivery.arrays import Buffer, PointArray, as_points
from lrlog.delivery.handover import Handover
from lrlog.points import Point
from lrlog.sinks.base import Refused, Run, Sink

MAX_BUFFERED = 200_000  # points a sink, which take 8 MB
_FIRST_RETRY, _LAST_RETRY, _LAST_RETRY_AT_CLOSE = 0.2, 8.0, 1.0  # seconds apart

_open: dict[int, "Channel"] = {}  # by the id of the sink


class Channel:
    """A bounded buffer before one sink. Loggers that share a sink share its channel."""

    @classmethod
    def acquire(cls, sink: Sink) -> "Channel":
        with workers.lock:
            channel = _open.get(id(sink))
            if channel is None or channel._inherited:
                channel = _open[id(sink)] = cls(sink)
            channel._users += 1
        try:
            with channel._opening:  # outside the table's lock: opening a sink may take long
                channel._start()
        except BaseException:
            channel.release(0.0)
            raise
        return channel

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.buffer = Buffer()
        self.pending_calls: deque[Callable[[], None]] = deque()  # they go before the next batch
        self.problem: str | None = None  # why the sink is failing, while it is
        self.stopped = False
        self.handover: Handover | None = None
        self._batch_size = math.ceil(_setting(sink, "batch_size"))
        self.due = time.monotonic() + Sink.interval
        self._batch: Sequence[Point] = ()  # taken from the buffer and not yet written
        self._sources: list[Callable[[], None]] = []  # each puts a logger's updates to the rule
        self._dropped = self._users = 0
        self._pid = os.getpid()
        self._started = self._refused = self._is_closing = False
        self._retry = 0.0
        self._give_up_at: float | None = None  # set by the last release
        self._asked = self._answered = 0  # requests to catch up, and how many were met
        self._worker: workers.Worker | None = None
        self._opening, self._taking = threading.Lock(), threading.Lock()
        self._progress = threading.Condition()
        self._rest = workers.Rest(lambda: self._wake(after=_setting(sink, "interval")))

    def _start(self) -> None:
        if not self._started:
            self.sink.open()
            self._started = True
            if type(self.sink).thread_safe:
                self._worker = workers.Worker.assign(type(self.sink), self)

    @property
    def _inherited(self) -> bool:
        """Whether this is a forked child's copy, which has no worker and must write nothing."""
        return self._pid != os.getpid()

    @property
    def undelivered(self) -> int:
        return 0 if self._inherited else self._dropped + len(self._batch) + len(self.buffer)

    def begin(self, run: Run, source: Callable[[], None], sleepers: set[Any]) -> None:
        """At a logger's first update. However slow the sink's pace, its first round comes soon."""
        self._sources.append(source)
        self._rest.sleepers.append(sleepers)
        try:
            self.sink.begin_run(run)
        except Exception as error:
            self._refuse(f"{type(error).__name__}: {error}")
        if self.sink.shares_rows is True and not self.handover:
            self.handover = Handover(self.sink, self._collect)
        self._wake(after=min(_setting(self.sink, "interval"), Sink.interval))

    def take(self, points: PointArray) -> None:
        self.buffer.extend(points)
        if self.handover:
            self.handover.take(points)

    def hand_over(self, trainer_logs: bool) -> None:
        if self.handover and self.problem is None and not self._inherited:
            if trainer_logs:
                self.handover.now(trainer_logs)
            else:
                self.handover.if_affordable()

    def _refuse(self, why: str) -> None:
        self._refused, self.problem = True, why
        log.warning("%r gets no more points, and training goes on: %s", self.sink, why)

    def apply_backpressure(self) -> None:
        """Keep the buffer within its bound. The training thread calls this now and then."""
        if not self._worker and self.due <= time.monotonic() and not self._inherited:
            self.work()
        if len(self.buffer) < MAX_BUFFERED // 10:
            return
        if self._inherited:
            self.buffer.pop(len(self.buffer))
        elif len(self.buffer) > MAX_BUFFERED:
            if not self._dropped and not self._refused:
                log.warning("%r is too far behind; dropping its oldest points", self.sink)
            self._dropped += len(self._pop(len(self.buffer) - MAX_BUFFERED))
        elif self.problem is None:
            self._wake()
            time.sleep(0)  # it may lag only for want of the GIL, so hand that over

    def _collect(self) -> None:
        for source in self._sources:
            source()

    def request_flush(self) -> None:
        """Ask for all that is buffered to be written now. `wait` waits for that."""
        if not self._inherited:
            with self._progress:
                self._asked += 1
                self._retry = 0.0
                self._wake()

    def release(self, give_up_at: float, source: object = None) -> None:
        """Like `request_flush`; and the last user's release closes the sink.

        A failing sink is retried until `give_up_at`.
        """
        with workers.lock:
            self._users -= 1
            self._sources = [other for other in self._sources if other != source]
            if not self._users and not self._inherited:
                self._give_up_at = give_up_at
                del _open[id(self.sink)]
        self.request_flush()

    def wait(self, deadline: float) -> bool:
        """Wait for the last `request_flush` or `release`. Returns whether it was met in full."""
        if self._inherited:
            return True
        asked, closing = self._asked, self._give_up_at is not None

        def is_met() -> bool:
            return self.stopped or (not closing and self._answered >= asked)

        while not self._worker and not is_met() and (not self.due or self.due <= deadline):
            time.sleep(max(self.due - time.monotonic(), 0))
            self.work()
        with self._progress:
            patience = deadline - time.monotonic() if self._worker else 0
            in_time = self._progress.wait_for(is_met, min(patience, threading.TIMEOUT_MAX))
        in_time |= self._is_closing and self.sink.finishes_alone is True
        return in_time and self.problem is None and not self._dropped

    def work(self) -> None:
        """One round of writing."""
        with self._progress:
            asked, give_up_at, self.due = self._asked, self._give_up_at, math.inf
        closing = give_up_at is not None
        self._collect()
        had_work = bool(self.buffer or self.pending_calls or len(self._batch)) or not self._worker
        done = self._refused or self._attempt(closing, urgent=asked > self._answered)
        longest = _LAST_RETRY_AT_CLOSE if closing else _LAST_RETRY
        self._retry = 0.0 if done else min(2 * self._retry or _FIRST_RETRY, longest)
        due = time.monotonic() + (
            self._retry or self._rest.after(had_work, _setting(self.sink, "interval"))
        )
        stopping = give_up_at is not None and (done or due > give_up_at)
        if stopping and self.problem is not None:
            with contextlib.suppress(Exception, SystemExit):  # already reported
                self._close_sink()
        with self._progress:
            self.due, self.stopped = min(self.due, due), stopping
            if done:
                self._answered = asked
            self._progress.notify_all()

    def _wake(self, after: float = 0.0) -> None:
        """Have a round begin within so many seconds.

        Never without need: while a thread waits for the GIL, each release costs a system call.
        """
        if self._inherited:
            return
        with self._progress:
            due = after and time.monotonic() + after
            if due < self.due:
                self.due = due
                if self._worker:
                    self._worker.wake.set()

    def _attempt(self, closing: bool, urgent: bool) -> bool:
        """Write what is buffered. Returns False if that is worth trying again."""
        try:
            if self.handover:
                self.handover.now()
            self._write_buffered()
            self.sink.write_held(urgent or closing or self.problem is not None)
            if closing:
                self._is_closing = True
                self._close_sink()
        except Refused as error:
            self._refuse(str(error))
        except Exception as error:
            first, self.problem = self.problem is None, f"{type(error).__name__}: {error}"
            if first:
                log.warning(
                    "%r failed; retrying while training goes on: %s", self.sink, self.problem
                )
            return False
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and not self._worker:
                self._wake()
                raise
            self._refuse(f"it raised {error!r}")
        else:
            self.problem = None
        return True

    def _write_buffered(self) -> None:
        # What arrives meanwhile waits for the next round, or a slow sink would never rest.
        due = len(self.buffer)
        while self.pending_calls:
            self.pending_calls[0]()
            self.pending_calls.popleft()
        while len(self._batch) or (due := min(due, len(self.buffer))):  # some may have been dropped
            if not len(self._batch):
                array = self._pop(min(due, self._batch_size))
                self._batch = as_points(array)
                due -= len(array)
            self.sink.write(self._batch)
            self._batch = ()

    def _pop(self, count: int) -> PointArray:
        with self._taking:
            return self.buffer.pop(count)

    def _close_sink(self) -> None:
        if id(self.sink) not in _open:  # a worker that outlived `close` may have a successor
            self.sink.close()


def _setting(sink: Sink, name: str) -> float:
    """A sink may use the name for something of its own, which is then no concern of ours."""
    value: Any = getattr(sink, name)
    return float(value if is_number(value) and 0 < value < 1e9 else getattr(Sink, name))
