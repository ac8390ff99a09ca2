"""The queue and the thread that carry points from training to one sink."""

import contextlib
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from lrlog.common.arguments import is_number
from lrlog.common.background import Alarm, Backoff, let_other_threads_run, take
from lrlog.common.messages import log
from lrlog.delivery.handover import Handover
from lrlog.points import Point
from lrlog.sinks.base import Refused, Run, Sink

MAX_QUEUED = 200_000  # Points, which take about 30 MB. Past that, the oldest are dropped.
_BACKLOG = 10_000  # Points. With this many, a sink writes at once, whatever its interval.

# The seconds between two attempts at a failing sink, which double from the first to the last.
_FIRST_RETRY = 0.2
_LAST_RETRY = 8.0
_LAST_RETRY_AT_CLOSE = 1.0


class Channel:
    """A bounded queue before one sink, and the thread that writes it out in rounds.

    A round that fails is repeated until the sink has the points. A sink that is not `thread_safe`
    has no thread, and its rounds run on the training thread. Loggers that share a sink share its
    channel, so get one with `acquire`, and give it back with `release`.

    Attributes:
        sink: The destination.
        alarm: When the next round is due.
        problem: Why the sink is failing, for as long as it is.
        handover: The shortcut for the newest points, if the sink shares the user's rows.
    """

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.alarm = Alarm()
        self.problem: str | None = None
        self.handover: Handover | None = None

        self._queue: deque[Point] = deque(maxlen=MAX_QUEUED)
        self._calls: deque[Callable[[], None]] = deque()  # These go before the next batch.
        self._batch: Sequence[Point] = ()  # It has left the queue, and is not yet written.
        self._dropped = 0

        self._has_thread = type(sink).thread_safe
        self._backoff = Backoff()
        self._retry_wait = 0.0
        self._is_refused = False

        self._users = 0
        self._opening = threading.Lock()
        self._is_open = False
        self._give_up_at: float | None = None  # The last user's `release` sets it.
        self._is_closing = False
        self._is_stopped = False

        self._progress = threading.Condition()
        self._flushes_requested = 0
        self._flushes_done = 0

    @classmethod
    def acquire(cls, sink: Sink) -> "Channel":
        """Return the sink's channel, and open the sink if no other logger has."""
        with _table.lock:
            channel = _table.channels.get(id(sink)) or cls(sink)
            _table.channels[id(sink)] = channel
            channel.add_user()
        try:
            channel.open()  # This may take long, so it must not hold the table's lock.
        except BaseException:
            channel.release(give_up_at=0.0)
            raise
        return channel

    @property
    def undelivered(self) -> int:
        """The number of points that the sink has not got."""
        return self._dropped + len(self._batch) + len(self._queue)

    def add_user(self) -> None:
        """Count one more logger. The caller holds the table's lock."""
        self._users += 1

    def open(self) -> None:
        """Open the sink and start its thread, unless that has been done."""
        with self._opening:
            if self._is_open:
                return
            self.sink.open()
            self._is_open = True
            if self._has_thread:
                name = f"lrlog {type(self.sink).__name__}"
                threading.Thread(target=self._write_until_stopped, name=name, daemon=True).start()

    def begin(self, run: Run) -> None:
        """Tell the sink of a logger's first update."""
        try:
            self.sink.begin_run(run)
        except Exception as error:
            self._refuse(f"{type(error).__name__}: {error}")
        if self.sink.shares_rows is True and not self.handover:
            self.handover = Handover(self.sink)
        # However long the sink's interval is, the first points should show soon.
        self.alarm.ring_within(min(self._interval, Sink.interval))

    def put(self, points: Sequence[Point]) -> None:
        """Queue points for the sink. This runs on the training thread, at each recorded update."""
        queued = len(self._queue) + len(points)
        self._queue.extend(points)
        if self.handover:
            self.handover.note(points)
        if self._backoff.is_idle:
            self._wake()
        if queued >= _BACKLOG:
            self._handle_backlog(queued)

    def call_soon(self, call: Callable[[], None]) -> None:
        """Queue a call to the sink, such as one that writes settings, ahead of the points."""
        self._calls.append(call)
        self._wake()

    def write_if_due(self) -> None:
        """Run a round on this thread if one is due. This is for a sink that has no thread."""
        if self.alarm.due <= time.monotonic():
            self.run_round()

    def request_flush(self) -> None:
        """Ask for all that is queued to be written now. `wait` waits for that."""
        with self._progress:
            self._flushes_requested += 1
            self._retry_wait = 0.0
        self.alarm.ring_within(0)

    def release(self, give_up_at: float) -> None:
        """Request a flush, and have the sink closed if this was its last logger.

        Args:
            give_up_at: Until when to retry a failing sink, by `time.monotonic`.
        """
        with _table.lock:
            self._users -= 1
            if not self._users:
                self._give_up_at = give_up_at
                del _table.channels[id(self.sink)]
        self.request_flush()

    def wait(self, deadline: float) -> bool:
        """Wait for the latest flush or release, and return whether the sink has every point."""
        requested = self._flushes_requested
        must_stop = self._give_up_at is not None

        def is_done() -> bool:
            return self._is_stopped or (not must_stop and self._flushes_done >= requested)

        if self._has_thread:
            seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
            with self._progress:
                self._progress.wait_for(is_done, seconds)
        else:
            while not is_done() and self.alarm.due <= max(deadline, time.monotonic()):
                self.alarm.wait()
                self.run_round()
        is_safe_anyway = self._is_closing and self.sink.finishes_alone is True
        return (is_done() or is_safe_anyway) and self.problem is None and not self._dropped

    def run_round(self) -> None:
        """Write what is queued, and set the alarm for the next round."""
        self.alarm.clear()
        with self._progress:
            requested = self._flushes_requested
            give_up_at = self._give_up_at
        is_last = give_up_at is not None
        had_work = bool(self._queue or self._calls or self._batch)

        is_urgent = requested > self._flushes_done
        needs_retry = False
        if not self._is_refused:
            needs_retry = not self._attempt(is_last, is_urgent)
        if needs_retry:
            longest = _LAST_RETRY_AT_CLOSE if is_last else _LAST_RETRY
            self._retry_wait = min(max(2 * self._retry_wait, _FIRST_RETRY), longest)
            self._backoff.reset()  # New points must not cut the wait short.
            wait = self._retry_wait
        else:
            self._retry_wait = 0.0
            # Without a thread nothing polls, so longer waits would save nothing.
            wait = self._backoff.next_wait(self._interval, had_work or not self._has_thread)
        self.alarm.ring_within(wait)

        is_out_of_time = give_up_at is not None and time.monotonic() + wait > give_up_at
        must_stop = is_last and (is_out_of_time or not needs_retry)
        if must_stop and self.problem is not None:
            with contextlib.suppress(Exception, SystemExit):  # Its failure has been reported.
                self._close_sink()
        with self._progress:
            self._is_stopped = must_stop
            if not needs_retry:
                self._flushes_done = requested
            self._progress.notify_all()

    @property
    def _interval(self) -> float:
        return _number_from(self.sink, "interval")

    def _wake(self) -> None:
        if self.problem is None:
            self._backoff.reset()
            self.alarm.ring_within(self._interval)

    def _handle_backlog(self, queued: int) -> None:
        """Count the points that the full queue has dropped, or help the sink to catch up."""
        if queued > MAX_QUEUED:
            if not self._dropped and not self._is_refused:
                log.warning(
                    "%r is too far behind, so lrlog is dropping its oldest points. Any other "
                    "sink or journal still gets them.",
                    self.sink,
                )
            self._dropped += queued - MAX_QUEUED
        elif self.problem is None:
            self.alarm.ring_within(0)
            let_other_threads_run()

    def _write_until_stopped(self) -> None:
        while not self._is_stopped:
            self.alarm.wait()
            self.run_round()

    def _attempt(self, is_last: bool, is_urgent: bool) -> bool:
        """Try to write what is queued. Return False if that failed and is worth another try."""
        try:
            if self.handover:
                self.handover.send()
            self._write_queued()
            self.sink.write_held(is_urgent or is_last or self.problem is not None)
            if is_last:
                self._is_closing = True
                self._close_sink()
        except Refused as error:
            self._refuse(str(error))
        except Exception as error:
            self._note_failure(error)
            return False
        except BaseException as error:
            # On the training thread, these come from Ctrl-C or from the user's signal handler.
            if isinstance(error, KeyboardInterrupt | SystemExit) and not self._has_thread:
                self.alarm.ring_within(0)
                raise
            self._refuse(f"It raised {error!r}.")
        else:
            if not self._is_refused:  # Another logger's `begin` may have failed meanwhile.
                self.problem = None
        return True

    def _write_queued(self) -> None:
        # What arrives meanwhile waits for the next round, or a slow sink would never rest.
        remaining = len(self._queue)
        while self._calls:
            self._calls[0]()
            self._calls.popleft()
        while self._batch or (remaining > 0 and self._queue):
            if not self._batch:
                self._batch = self._take_batch(remaining)
                remaining -= len(self._batch)
            batch = self._batch
            if not self._has_thread:
                # A signal handler may interrupt the write, to exit or to flush. Nothing then shows
                # whether the sink has taken the batch, and it must not arrive twice.
                self._batch = ()
            try:
                self.sink.write(batch)
            except Exception:
                self._batch = batch
                raise
            self._batch = ()

    def _take_batch(self, most: int) -> list[Point]:
        most = min(most, math.ceil(_number_from(self.sink, "batch_size")))
        if self._has_thread:
            return take(self._queue, most)
        # On the training thread, Ctrl-C may cost a whole batch, so each has only one update.
        batch = [self._queue.popleft()]
        while len(batch) < most and self._queue and self._queue[0].step == batch[0].step:
            batch.append(self._queue.popleft())
        return batch

    def _note_failure(self, error: Exception) -> None:
        is_new_outage = self.problem is None
        self.problem = f"{type(error).__name__}: {error}"
        if is_new_outage:
            log.warning(
                "%r failed, and lrlog is retrying while training goes on: %s",
                self.sink,
                self.problem,
            )

    def _refuse(self, reason: str) -> None:
        self._is_refused = True
        self.problem = reason
        log.warning("%r gets no more points, and training goes on: %s", self.sink, reason)

    def _close_sink(self) -> None:
        # If this thread has outlived its logger's `close`, another logger may use the sink by now.
        if id(self.sink) not in _table.channels:
            self.sink.close()


def _number_from(sink: Sink, name: str) -> float:
    """Return a sink's numeric setting, or the default if its class uses the name otherwise."""
    value = getattr(sink, name)
    if is_number(value) and 0 < value < math.inf:
        return float(value)
    return float(getattr(Sink, name))


class _ChannelTable:
    """The open channels, by the id of their sink."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child must: it has none of its parent's threads."""
        self.lock = threading.RLock()
        self.channels: dict[int, Channel] = {}


_table = _ChannelTable()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_table.reset)
