"""Carries points from the training thread to one sink, on a thread of that sink's own."""

import contextlib
import os
import threading
import time
from collections import deque

from lrlog.messages import log, redact
from lrlog.points import Point
from lrlog.sinks.base import Refused, Sink

MAX_BUFFERED = 200_000  # points a sink, about 35 MB
_FIRST_RETRY, _LAST_RETRY, _LAST_RETRY_AT_CLOSE = 0.2, 8.0, 1.0  # seconds apart

_open: dict[int, "Channel"] = {}  # by the id of the sink


class Channel:
    """A bounded buffer and its worker. Loggers that share a sink share its channel."""

    @classmethod
    def acquire(cls, sink: Sink) -> "Channel":
        channel = _open.get(id(sink))
        if channel is None or channel._inherited:
            sink.open()
            channel = _open[id(sink)] = cls(sink)
        channel._users += 1
        return channel

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.buffer: deque[Point] = deque()  # the training thread appends to it
        self.problem: str | None = None  # why the sink is failing, while it is
        self._batch: list[Point] = []  # taken from the buffer and not yet written
        self._dropped = 0
        self._users = 0
        self._pid = os.getpid()
        self._refused = False
        self._give_up_at: float | None = None  # set by the last release
        self._asked = self._answered = 0  # requests to catch up, and how many were met
        self._stopped = False
        self._taking = threading.Lock()  # never held during a write
        self._wake = threading.Event()
        self._progress = threading.Condition()
        threading.Thread(target=self._work, name=f"lrlog {sink!r}", daemon=True).start()

    @property
    def _inherited(self) -> bool:
        """Whether this is a forked child's copy, which has no worker and must write nothing."""
        return self._pid != os.getpid()

    @property
    def undelivered(self) -> int:
        return 0 if self._inherited else self._dropped + len(self._batch) + len(self.buffer)

    def relieve(self) -> None:
        """Keep the buffer within its bound. The training thread calls this now and then."""
        if len(self.buffer) < MAX_BUFFERED // 10:
            return
        if self._inherited:
            self.buffer.clear()
        elif len(self.buffer) > MAX_BUFFERED:
            if not self._dropped and not self._refused:
                log.warning("%r is too far behind; dropping its oldest points", self.sink)
            with self._taking:
                self._dropped += len(self._take(len(self.buffer) - MAX_BUFFERED))
        elif self.problem is None:
            self._wake.set()
            if self.sink._local:
                time.sleep(0)  # it lags only for want of the GIL, so hand that over

    def hurry(self) -> None:
        """Ask the worker to write what is buffered now. `wait` waits for that."""
        if not self._inherited:
            self._asked += 1
            self._wake.set()

    def release(self, give_up_at: float) -> None:
        """Like `hurry`; and the last user's release closes the sink.

        A failing sink is retried until `give_up_at`.
        """
        self._users -= 1
        if not self._users and not self._inherited:
            self._give_up_at = give_up_at
            del _open[id(self.sink)]
        self.hurry()

    def wait(self, deadline: float) -> bool:
        """Wait for the last `hurry` or `release`. Returns whether it was met in full."""
        if self._inherited:
            return True
        asked, closing = self._asked, self._give_up_at is not None
        with self._progress:
            in_time = self._progress.wait_for(
                lambda: self._stopped or (not closing and self._answered >= asked),
                min(deadline - time.monotonic(), threading.TIMEOUT_MAX),
            )
        return in_time and self.problem is None and not self._dropped

    def _work(self) -> None:
        retry = _FIRST_RETRY
        while True:
            if self._wake.wait(retry if self.problem else self.sink._interval):
                retry = _FIRST_RETRY / 2
            self._wake.clear()
            asked, closing = self._asked, self._give_up_at is not None
            done = self._attempt(closing)
            longest = _LAST_RETRY_AT_CLOSE if closing else _LAST_RETRY
            retry = _FIRST_RETRY if done else min(2 * retry, longest)
            with self._progress:
                if done:
                    self._answered = asked
                if self._give_up_at is not None:
                    self._stopped = closing if done else time.monotonic() + retry > self._give_up_at
                self._progress.notify_all()
            if self._stopped:
                break
        if self.problem is not None:
            with contextlib.suppress(Exception):  # already reported
                self._close_sink()

    def _attempt(self, closing: bool) -> bool:
        """Write what is buffered. Returns False if that is worth trying again."""
        if self._refused:
            return True
        try:
            self._write_buffered()
            if closing:
                self._close_sink()
        except Refused as error:
            self._refused, self.problem = True, redact(str(error))
            log.warning("%r gets no more points, and training goes on: %s", self.sink, self.problem)
        except Exception as error:
            first, self.problem = self.problem is None, redact(f"{type(error).__name__}: {error}")
            if first:
                log.warning(
                    "%r failed; retrying while training goes on: %s", self.sink, self.problem
                )
            return False
        else:
            self.problem = None
        return True

    def _write_buffered(self) -> None:
        # What arrives meanwhile waits for the next round, or a slow sink would never rest.
        due = len(self.buffer)
        while self._batch or due:
            if not self._batch:
                with self._taking:
                    self._batch = self._take(min(due, self.sink._batch_size))
                due -= len(self._batch)
            self.sink.write(self._batch)
            self._batch, self.problem = [], None
            due = min(due, len(self.buffer))  # `relieve` may have dropped some

    def _take(self, count: int) -> list[Point]:
        return [self.buffer.popleft() for _ in range(min(count, len(self.buffer)))]

    def _close_sink(self) -> None:
        if id(self.sink) not in _open:  # a worker that outlived `close` may have a successor
            self.sink.close()
