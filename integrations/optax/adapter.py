"""Turns the counts that optax's state has shown into the rates of the updates between them."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from lrlog.integrations.optax.states import Place
from lrlog.recording.adapter import Adapter

Reading = tuple[int, float | None, float]  # the count, the latest update's rate, and its scale

_PACE = 0.05  # seconds between readings; many copies together cost far less than one by one
_LAST_ONLY = (
    "the state shows only the last of the updates in one call; pass the schedule as rate= to log "
    "the others"
)
_SCALED = (
    "the optimizer scales the injected rate further, as a warmup of its own does; pass what it "
    "really applies as rate="
)


class StateAdapter(Adapter):
    """`rate` is by the count."""

    silence = "observe() never saw the state after an update"

    def __init__(self, prefix: str, place: Place, rate: Callable[[int], float] | None) -> None:
        self.stem, self._place, self._rate = prefix, place, rate
        self._pending: deque[dict[int, Any]] = deque()
        self._due = 0.0
        self._first: Reading | None = None  # while it is not known how many updates led up to it
        self._has_seen = False
        self._scale = 1.0

    def take(self, copies: dict[int, Any]) -> None:
        """Copies of the state's leaves, by their index. They may still be on their way."""
        self._pending.append(copies)
        if self.recorder.may_raise:
            self._collect(wait=True)
        elif (now := time.monotonic()) >= self._due:
            self._due = now + _PACE
            self._collect(wait=False)

    def _collect(self, wait: bool) -> None:
        place = self._place
        while self._pending and (wait or self._pending[0][place.count].is_ready()):
            leaves = self._pending.popleft()
            rate = None if place.rate is None else leaves[place.rate].item()
            scale = 1.0 if place.scale is None else leaves[place.scale].item()
            self._see((leaves[place.count].item(), rate, scale))

    def settle(self) -> None:
        self._collect(wait=True)

    def sample(self) -> None:
        """An epoch or the run ends after a single call, which is taken to have begun at 0."""
        self._report_first(self.count)

    def _see(self, seen: Reading) -> None:
        count = seen[0]
        if not self._has_seen:
            # A resume and a first `scan` look alike, until the second call shows a call's length.
            self._has_seen, self._first, self._scale = True, seen, seen[2]
            self.count = count
            if count <= 1:
                self._report_first(count)
            elif (latest := self._value(count - 1, seen)) is not None:
                self.recorder.latest[self.stem] = latest
        elif count < self.count:  # a checkpoint was loaded
            self._report_first(1)
            self._has_seen = False
            self.recorder.resume(count, [self.stem])
            self._see(seen)
        elif count > self.count:
            self._report_first(count - self.count)
            self._report(range(self.count, count), seen)
            self.count = count

    def _report_first(self, updates: int) -> None:
        if first := self._first:
            self._first = None
            # Less than a whole call before it is no resume: skips make calls uneven.
            start = first[0] - updates if first[0] >= 2 * updates else 0
            self._report(range(start, first[0]), first)

    def _report(self, steps: Sequence[int], seen: Reading) -> None:
        for step in steps:
            if (value := self._value(step, seen)) is not None:
                self.recorder.report(step, self.stem, value)
            else:
                is_scaled = self._place.rate is None and not self._rate
                self.recorder.leave_out(self.stem, _SCALED if is_scaled else _LAST_ONLY)
        self._scale = seen[2]

    def _value(self, step: int, seen: Reading) -> float | None:
        count, rate, scale = seen
        is_latest = step == count - 1
        if rate is None or not (is_latest or self._place.is_constant):
            rate = float(self._rate(step)) if self._rate else None
        return rate * scale if rate is not None and (is_latest or scale == self._scale) else None
