"""The probe for optax, which works out the updates that lie between two observed states.

A *step* here is what the user does between two calls of `observe`. It calls the optimizer once, or
many times, as `scan` does. Under `MultiSteps` and `apply_if_finite`, not each call is an update.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import numpy as np

from lrlog.common.messages import Unknown
from lrlog.integrations.optax.states import Layout
from lrlog.recording.optimizer_adapter import OptimizerAdapter, Probe
from lrlog.recording.series import Series

_ONLY_LAST_SHOWN = (
    "the state shows only the last of the updates in one call. To log the others, pass the "
    "schedule as rate="
)
_SCALED_FURTHER = (
    "the optimizer scales the injected rate further, as a warmup of its own does. Pass what it "
    "really applies as rate="
)
_SCALE_CHANGED = (
    "reduce_on_plateau changed its scale within one call, and the state does not show at which "
    "update. Call observe() after each update"
)
_SKIPS_MOVED_SCHEDULE = (
    "skipped calls have advanced the schedule, and the state does not show when. Put "
    "apply_if_finite around inject_hyperparams, or call observe() after each update"
)
_START_NOT_SEEN = (
    "The first state that observe() saw had %d updates behind it, and nothing shows how many of "
    "them this process made, so the earlier ones are not logged. If the run is new, and only then, "
    "also call observe() before the first step."
)


@dataclass(slots=True)
class Observation:
    """One optimizer's numbers after a step. `Layout` says what each is."""

    count: int
    rate: float | None
    scale: float
    mini_step: int
    total_skips: int
    was_skipped: bool

    @classmethod
    def read(cls, layout: Layout, leaves: Mapping[int, jax.Array]) -> "Observation":
        """Wait for the leaves, and return their numbers."""

        def number(leaf: int | None) -> float:
            return 0 if leaf is None else np.asarray(leaves[leaf]).item()

        count = int(number(layout.count))
        total_skips = int(number(layout.total_skips))
        return cls(
            count=count - total_skips if layout.counts_skips else count,
            rate=None if layout.rate is None else float(number(layout.rate)),
            scale=math.prod(map(number, layout.scales)),
            mini_step=int(number(layout.mini_step)),
            total_skips=total_skips,
            was_skipped=any(map(number, layout.skip_flags)),
        )

    @property
    def position(self) -> tuple[int, int, int]:
        """The numbers that move on with the optimizer's calls."""
        return self.count, self.mini_step, self.total_skips

    @property
    def ends_with_update(self) -> bool:
        """Whether the optimizer's latest call made an update."""
        return self.count > 0 and self.mini_step == 0 and not self.was_skipped


class OptaxProbe(Probe):
    """Reports the updates of one optimizer.

    The first state that it sees does not show where its step began: a count of 100 may come from a
    `scan` over 100 batches, or from one batch after a resume. So it holds that state back until
    the second shows how long a step is. The same goes for a state that was loaded later.

    Args:
        layout: Where the optimizer's numbers are in the state.
        given_rate: What the user gave as `rate=`, as a function of the count.
    """

    adapter: OptimizerAdapter["OptaxProbe"]

    def __init__(self, layout: Layout, given_rate: Callable[[int], float] | None) -> None:
        self.layout = layout
        self._given_rate = given_rate
        self._previous: Observation | None = None
        self._held: Observation | None = None
        self._has_gone_back = False

    def attach(self, adapter: OptimizerAdapter["OptaxProbe"]) -> None:
        """Take the adapter. optax has no hooks, so `StateRecorder.observe` calls this probe."""
        self.adapter = adapter

    def take(self, leaves: Mapping[int, jax.Array]) -> None:
        """Take copies of a state's leaves, by index, which may still be on their way."""
        adapter = self.adapter
        with adapter.step_guard:
            if not adapter.step_guard.has_failed:
                adapter.defer(_StateReading(self, leaves))
                # If a check may stop the run, all processes must stop at the same step.
                if adapter.recorder.may_raise:
                    adapter.read_pending(wait=True)
                else:
                    adapter.read_pending_if_due()

    def see(self, now: Observation) -> None:
        """Report the updates since the previous observation."""
        previous = self._previous
        self._previous = now
        if previous is None:
            self._hold(now)
        elif now.count < previous.count:  # A checkpoint has been loaded.
            self.release_held_updates()
            self._has_gone_back = True
            self._hold(now)
        elif now.position != previous.position:
            if self._held is not None:
                self._report_held(self._held, self._start_of_first_step(self._held, now))
            self._report(range(previous.count, now.count), now, previous.scale)

    def held_rate(self) -> float | None:
        """Return the rate of the latest update, if that has been held back and is known."""
        held = self._held
        if held is None or not held.ends_with_update:
            return None
        rate = self._rate_of(held.count - 1, held, scale_before=1.0)
        return None if isinstance(rate, Exception) else rate

    def release_held_updates(self) -> None:
        """Report what the first state shows by itself, which is its latest update at most."""
        if self._held is not None:
            self._report_held(self._held, start=None)

    def _hold(self, first: Observation) -> None:
        """Keep back the first state of a run, or the first after a checkpoint has been loaded."""
        self._held = first
        self.adapter.place_in_run(first.count, offset=0, is_new=False)
        # There is nothing to wait for if the count is 0, or the latest call made the only update.
        shows_all_its_updates = first.count == int(first.ends_with_update)
        if shows_all_its_updates:
            self._report_held(first, start=0)

    def _start_of_first_step(self, first: Observation, second: Observation) -> int | None:
        """Return the count before the first step, if that was as long as the second.

        Where the states leave a choice, the later count is taken, so that no update of an earlier
        process is reported. None means that the first step cannot have been that long.
        """
        start = first.count - (second.count - first.count)

        # Both steps made as many calls, and a call is an update or a skip. So each skip in the
        # second step means one more update in the first, and each skip in the first one fewer.
        # All the skips before the second step are taken to lie in the first.
        skips_in_second = second.total_skips - first.total_skips
        extra_skips = first.total_skips - skips_in_second
        if self.layout.mini_step is None:
            start += extra_skips
        else:
            start += max(extra_skips, 0)  # Here a skip is only a part of an update.
            start += _carry_of_mini_steps(first.mini_step, second.mini_step)
        return start if start >= 0 else None

    def _report_held(self, held: Observation, start: int | None) -> None:
        """Report the first step's updates from `start`, or only its last if that is None."""
        self._held = None
        # The first step certainly made the update that it ends with, if it ends with one.
        known_start = held.count - int(held.ends_with_update)
        if start is None and known_start > 0:
            self.adapter.recorder.is_excused = True
            self.adapter.recorder.warn(_START_NOT_SEEN, held.count)
        start = known_start if start is None else min(start, known_start)

        if self._has_gone_back:
            self.adapter.resume(start)
        else:
            self.adapter.place_in_run(start, offset=0, is_new=False)
        # A plateau's scale begins at 1 and never rises, so if it is 1 now it has been all along.
        self._report(range(start, held.count), held, scale_before=1.0)

    def _report(self, updates: range, after: Observation, scale_before: float) -> None:
        for update in updates:
            self.adapter.record_update({Series(): self._rate_of(update, after, scale_before)})

    def _rate_of(self, update: int, after: Observation, scale_before: float) -> float | Exception:
        """Return the rate of one of a step's updates, from the state after that step."""
        is_latest_call = update == after.count - 1 and after.mini_step == 0
        if self.layout.counts_skips and after.was_skipped:
            is_latest_call = False
        if not is_latest_call and after.scale != scale_before:
            return Unknown(_SCALE_CHANGED)
        if after.rate is not None and (is_latest_call or self.layout.is_rate_constant):
            return after.rate * after.scale
        if self._given_rate is None:
            return Unknown(_SCALED_FURTHER if after.rate is None else _ONLY_LAST_SHOWN)
        if self.layout.counts_skips and after.total_skips:
            return Unknown(_SKIPS_MOVED_SCHEDULE)
        try:
            return float(self._given_rate(update)) * after.scale
        except Exception as error:  # The user's schedule may raise anything.
            return error


@dataclass
class _StateReading:
    """Copies of one state's leaves, while they are computed on the device."""

    probe: OptaxProbe
    leaves: Mapping[int, jax.Array]

    def is_ready(self) -> bool:
        return bool(self.leaves[self.probe.layout.count].is_ready())

    def deliver(self) -> None:
        self.probe.see(Observation.read(self.probe.layout, self.leaves))


def _carry_of_mini_steps(first: int, second: int) -> int:
    """Return -1, 0 or 1, to add to the count at which the first step began under `MultiSteps`.

    The count and the mini-step are like two digits of one number, and this is the carry from
    subtracting the mini-steps. The first step began at a mini-step as far before `first` as
    `second` is after it. Below 0, that belongs to the update before. Above any that has been seen,
    it may belong to the next update, because the state does not say how many mini-steps make one.

    Args:
        first: The mini-step after the first step.
        second: The mini-step after the second step.
    """
    before_first = first - (second - first)
    if before_first < 0:
        return -1
    return 1 if before_first > max(first, second) else 0
