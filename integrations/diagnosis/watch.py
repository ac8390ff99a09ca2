"""Gathers the evidence on one optimizer's schedulers: which they are, and their real pace."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from lrlog.analysis.evidence import Evidence
from lrlog.integrations.diagnosis import schedulers, stalls
from lrlog.integrations.diagnosis.planning import Copies
from lrlog.integrations.diagnosis.schedulers import Stepped
from lrlog.integrations.diagnosis.stalls import EPOCHS, Look, Orphan
from lrlog.integrations.torch.probe import TorchProbe
from lrlog.integrations.torch.rates import Group
from lrlog.integrations.torch.wrappers import has_hooks
from lrlog.planning.info import ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.optimizer_adapter import OptimizerAdapter
from lrlog.recording.recorder import Recorder

_MEASURED = 12  # the first updates, which show a pace
_STEADY = 8  # of those, the last; a loss scale skips some updates at first
_NO_PACE = (
    "no scheduler was seen to be stepped at a steady pace; if one is stepped once an epoch, pass "
    "steps_per_epoch="
)


class SchedulerWatch:
    """It looks at the first updates, and after them ever more rarely.

    Attributes:
        given: The schedulers that a trainer or `plan=` names. Without any, they are looked for.
        known: The evidence so far.
        counts: Gives those of all the logger's optimizers.
        due: The step of its next look.
    """

    def __init__(self, adapter: OptimizerAdapter[TorchProbe]) -> None:
        self.given: list[Stepped] = []
        self.length, self.known = RunLength(), Evidence()
        self.counts: Callable[[], Iterable[int]] = lambda: [0]
        self.due = math.inf
        self._recorder: Recorder
        self._adapter, self._told = adapter, self.known
        self._has_searched = self._has_planned = self._has_started = self._is_guessed = False
        self._copies: Copies | None = None
        self._looks: list[Look] = []
        self._orphans: list[Orphan] = []

    def note(self, **facts: Any) -> None:
        self.known = replace(self.known, **facts)

    def begin(self, groups: list[Group], step: int, recorder: Recorder) -> None:
        """Where a trainer has the pace configured, the plan need not wait for an update."""
        self._recorder, self._is_asked = recorder, recorder.options.plan is not False
        if self._is_asked or set(recorder.options.actions.values()) != {"ignore"}:
            self.due = 0
            if self.given and all(one.times or one.is_plateau for one in self.given):
                self._guarded(lambda: self._start(groups, step))
                self.tell()

    def restart(self) -> None:
        """A state was loaded."""
        if self.due < math.inf:
            self.due, self._looks, self._has_started = 0, [], False

    def look(self, groups: list[Group], step: int, rate: float) -> None:
        """Update `step` had this rate."""
        first = self._looks[0].step if self._looks else step
        done, by_epoch = step - first, math.ceil(EPOCHS * (self._epoch_length or 0))
        self.due = step + (1 if done < _MEASURED else max(done // 10, 5))
        if done < by_epoch:
            self.due = min(self.due, first + by_epoch)
        self._guarded(lambda: self._look(groups, Look(step, rate, []), is_last=False))
        self.tell()

    def finish(self, groups: list[Group], count: int) -> None:
        """The schedulers' counts are now past the last update, so they show no pace."""
        if self.due == math.inf or not groups:
            return
        if self._is_asked and len(self._looks) < 2:  # too few to measure; the usual pace is drawn
            for one in self.given:
                one.times = one.times or (None if one.is_plateau else 1)
            self._is_guessed = True
            if not self._has_started:
                self._guarded(lambda: self._start(groups, count))
        elif self._looks:
            last = self._looks[-1]._replace(step=count - 1)
            self._guarded(lambda: self._look(groups, last, is_last=True))
        self.tell(is_last=True)

    def detach(self) -> None:
        for orphan in self._orphans:
            orphan.forget()
        self.given, self._orphans, self._copies, self.due = [], [], None, math.inf

    def tell(self, is_last: bool = False) -> None:
        """Describe what is new."""
        info = ScheduleInfo(unknown="")
        is_paced = bool(self.given) and all(one.times for one in self.given)
        is_hopeless = is_last or not self.given or self.known.adapts
        if self._has_started and not self._has_planned and (is_paced or is_hopeless):
            self._has_planned, info = True, self._plan(is_paced)
        if self.known != self._told or info.rows or info.unknown:
            self._told = self.known
            info.evidence = {self._adapter.stem: self.known} if self.known != Evidence() else {}
            self._recorder.describe(info)

    @property
    def _epoch_length(self) -> float | None:
        return self.length.steps_per_epoch or self._recorder.epoch_length

    @property
    def _is_in_step(self) -> bool:
        """Whether the run's lengths are this optimizer's too, as they are not in a GAN's."""
        return max(self.counts()) - min(self.counts()) <= 1

    def _by_tag(self, rates: Iterable[float]) -> dict[str, float]:
        pairs = zip(self._adapter.probe.reader.rate_series, rates, strict=False)
        return {self._adapter.tags[series]: rate for series, rate in pairs if series}

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # whatever a scheduler does, training goes on
            self.due, self._copies = math.inf, None
            self._recorder.warn("the scheduler is not checked, and training goes on: %r", error)

    def _look(self, groups: list[Group], look: Look, is_last: bool) -> None:
        if not self._has_started:
            self._start(groups, look.step)
        if len(self._looks) > 2 and look.rate < self._looks[0].rate == self._looks[-1].rate:
            self._search(groups)  # a plateau scheduler shows itself by a cut in a constant rate
        look = look._replace(counts=[one.count for one in self.given])
        if not is_last:
            self._looks.append(look)
        for index, one in enumerate(self.given):
            if not (one.times or one.is_plateau):
                self._measure(one, index, is_last)
            if (
                one.is_plateau
                and one.scheduler
                and stalls.has_cut_in_vain(one.scheduler, self._looks)
            ):
                self.note(vain_cuts=2)
        length = replace(self.length, steps_per_epoch=self._epoch_length)
        since = stalls.standstill([*self._looks, look], length)
        if since is not None and self._is_in_step and self.known.idle_since is None:
            self._explain_standstill(groups, since, look.step, length, is_last)

    def _start(self, groups: list[Group], step: int) -> None:
        self._has_started, self._has_planned = True, False
        if "initial_lr" in groups[0] or self._is_asked:
            self._search(groups)
        self._origin = step, [one.count for one in self.given]
        self._describe(groups)
        may_call = self._is_asked or all(schedulers.is_pure(one.scheduler) for one in self.given)
        if self.given and may_call and not self.known.adapts:
            self._copies = Copies(self.given, groups, step)

    def _search(self, groups: list[Group]) -> None:
        if self.given or self._has_searched:
            return
        self._has_searched, weights = True, groups[0]["params"][:1]
        for found in schedulers.in_memory():
            theirs, one = schedulers.groups_of(found)[0], Stepped(found, times=None)
            if theirs is groups[0]:
                self.given.append(one)
            elif any(a is b for a, b in zip(theirs.get("params", ()), weights, strict=False)):
                self._orphans += [Orphan(found)] if has_hooks(found.optimizer) else []
        self._describe(groups)

    def _describe(self, groups: list[Group]) -> None:
        for one in self.given[:1] + [it for it in self.given if it.is_plateau]:
            own, is_alone = one.scheduler, len(self.given) == 1
            self.note(
                scheduler=type(own).__name__,
                length=schedulers.length_of(own) if is_alone else None,
                warmup=schedulers.warmup_of(own) if is_alone else None,
                base_rate=float(groups[0].get("initial_lr", 0)) or None,
                adapts=one.is_plateau,
                metric=(one.metric, own.mode) if one.is_plateau else None,
            )

    def _measure(self, one: Stepped, index: int, is_last: bool) -> None:
        first, last, epoch = self._looks[0], self._looks[-1], self._epoch_length
        if not first.counts:  # it was found later
            return
        done = last.step - first.step
        if done == _MEASURED or (is_last and done < _MEASURED):
            pairs = itertools.pairwise(self._looks[-_STEADY - 1 :])
            moves = {b.counts[index] - a.counts[index] for a, b in pairs}
            one.times = moves.pop() if len(moves) == 1 and min(moves) > 0 else None
        if not one.times and epoch and done >= EPOCHS * epoch:
            shift = self.length.epoch_shift
            if len({it.counts[index] - (it.step + shift) // epoch for it in self._looks}) == 1:
                one.times, one.by_epoch = 1, True

    def _explain_standstill(
        self, groups: list[Group], since: int, step: int, length: RunLength, is_last: bool
    ) -> None:
        if since == self._looks[0].step:
            self._search(groups)
        for orphan in self._orphans if not self.given else ():
            if orphan.is_stepped_in_vain():
                self.note(scheduler=orphan.name, idle_since=since, is_orphan=True)
        if len(self.given) == 1 and self._copies:
            (one,) = self.given
            has_stood = all(it.counts == [one.count] for it in self._looks if it.step >= since)
            if has_stood and stalls.cannot_finish(one, step, length, is_last):
                is_idle = Copies(self.given, groups, step).has_curve_ahead()
                self.note(idle_since=since if is_idle else None)

    def _plan(self, is_paced: bool) -> ScheduleInfo:
        length = replace(self.length, steps_per_epoch=self._epoch_length)
        first, counts = self._origin
        if is_paced and len(self.given) == 1 and not self._is_guessed:
            (one,) = self.given
            if pace := one.pace(length.steps_per_epoch):
                start = first - round(counts[0] / pace)
                self.note(pace=pace, by_epoch=one.by_epoch, why_often=_why_often(pace), start=start)
        if not self._adapter.probe.reader.reads_plain_rate:
            return ScheduleInfo(unknown="the optimizer adapts its own rate")
        if self.known.adapts:
            return ScheduleInfo(unknown="ReduceLROnPlateau depends on the metric")
        if not (self._copies and is_paced):
            return ScheduleInfo(unknown=_NO_PACE)
        seen = {look.step: look.rate for look in self._looks}
        rows = self._copies.rows(self._by_tag, length, seen, self._is_asked)
        return ScheduleInfo(
            rows, is_pure=True, is_in_step=self._is_in_step and not self._is_guessed
        )


def _why_often(pace: float) -> str | None:
    """Building one of Accelerate's states would set it up, so their shared values are read."""
    state = sys.modules.get("accelerate.state")
    if not state or pace <= 1:
        return None
    if pace == state.PartialState._shared_state.get("num_processes"):
        return "ranks"
    settings = state.GradientState._shared_state.get("plugin_kwargs", {})
    return "accumulation" if pace == settings.get("num_steps") else None
