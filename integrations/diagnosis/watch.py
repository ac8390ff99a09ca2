"""Gathers the evidence on one optimizer's schedulers: which they are, and what they really do."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lrlog.analysis.evidence import Evidence, Ignored
from lrlog.integrations.diagnosis import _compat, pace, schedulers, stalls
from lrlog.integrations.diagnosis.facts import TrainerFacts
from lrlog.integrations.diagnosis.forecast import Forecast
from lrlog.integrations.diagnosis.lookahead import Situation, may_call_ahead
from lrlog.integrations.diagnosis.pace import EPOCHS_TO_MEASURE, UPDATES_TO_MEASURE, Observation
from lrlog.integrations.diagnosis.schedulers import Search, Stepped
from lrlog.integrations.diagnosis.stalls import OtherOptimizersScheduler, PlateauState
from lrlog.integrations.torch.probe import TorchProbe
from lrlog.integrations.torch.rates import as_number, default_rate, first_group
from lrlog.integrations.torch.wrappers import has_hooks
from lrlog.monitoring import randomness
from lrlog.monitoring.planner import NOT_LOOKING_AHEAD
from lrlog.planning.info import ScheduleInfo
from lrlog.planning.length import RunLength
from lrlog.recording.optimizer_adapter import OptimizerAdapter

TorchAdapter = OptimizerAdapter[TorchProbe]

# After the first updates, it observes one each time that the run has grown by a tenth.
_GROWTH_BETWEEN_OBSERVATIONS = 10
_FEWEST_BETWEEN_OBSERVATIONS = 5

_OBSERVATIONS_TO_TRACE_BACK = 3  # They show two moves, of which one may be an epoch's end.


class SchedulerWatch:
    """Observes the first updates, and later ones ever more rarely, and describes what they show.

    For each update that is due, call `read_schedulers` right after the optimizer's step, and
    `observe` once its rates are known. While `read_schedulers` is left out, nothing is searched for
    or copied, and the observations are only kept.

    Args:
        adapter: The optimizer's adapter.
        all_adapters: Those of all the logger's optimizers.
        length: The run's length.
        facts: What a trainer or the user has said of this optimizer's schedulers.

    Attributes:
        schedulers: Those that were named, or else those that were found.
        evidence: The evidence so far.
        forecast: Copies of the schedulers as they were at the start, if they may be called ahead.
        due: The step of the next update to observe. It is infinite while the watch is off.
    """

    def __init__(
        self,
        adapter: TorchAdapter,
        all_adapters: Sequence[TorchAdapter],
        length: RunLength,
        facts: TrainerFacts,
    ) -> None:
        self.schedulers = list(facts.schedulers)
        self.evidence = facts.evidence
        self.forecast: Forecast | None = None
        self.due = math.inf

        self._adapter = adapter
        self._probe = adapter.probe
        self._all_adapters = all_adapters
        self._given_length = length
        self._facts = facts
        self._described = Evidence()
        self._search: Search | None = None
        self._others: list[OtherOptimizersScheduler] | None = None

        # These begin anew after a resume.
        self._has_started = False
        self._has_planned = False
        self._observations: list[Observation] = []
        self._count_without_curve: int | None = None  # `_is_idle` has looked ahead from here.

        # What `read_schedulers` has read for the next `observe`.
        self._counts: list[int] = []
        self._plateaus: list[PlateauState] = []

    @property
    def is_driven(self) -> bool:
        """Whether lrlog's `schedule=` sets the rate, so that there is no scheduler to watch."""
        return self._adapter.schedule is not None

    def note(self, **changes: Any) -> None:
        """Change fields of the evidence."""
        self.evidence = replace(self.evidence, **changes)

    def begin(self, may_start: bool) -> None:
        """Turn the watch on. If a trainer has the pace configured, plan before any update."""
        if self.is_driven or not (self._is_asked or self._are_checks_on):
            return
        self.due = 0
        is_configured = all(stepped.times or stepped.is_plateau for stepped in self.schedulers)
        if may_start and self.schedulers and is_configured:
            self._start()
            self.describe()

    def restart(self) -> None:
        """Start again at the next update, because a checkpoint has been loaded."""
        if self.due < math.inf:
            self.due = 0
            self._has_started = False
            self._observations = []
            self._count_without_curve = None

    def read_schedulers(self) -> None:
        """Read the schedulers' state, which is that of the update that has just been made."""
        if not self._has_started:
            self._start()
        self._counts = [stepped.count for stepped in self.schedulers]
        plateaus = (stepped.scheduler for stepped in self.schedulers if stepped.is_plateau)
        self._plateaus = [PlateauState.of(plateau) for plateau in plateaus if plateau is not None]

    def observe(self, step: int, rates: Sequence[float | None]) -> None:
        """Study an update that used these rates, one for each param group."""
        self._observations.append(Observation(step, rates, self._counts))
        self._counts = []
        if not self._has_started:
            return
        self.due = self._next_step_to_observe()
        self._measure(is_last=False)
        self._study_plateaus()
        self._study_standstill(self._observations, is_last=False)

    def counts_at_start(self, is_last: bool) -> list[int] | None:
        """Return the counts at the first observed update, or None until they can be told.

        If the schedulers were found only later, their counts are traced back at the slowest pace
        that they have shown since. Plateau schedulers are left out.
        """
        if self.due == math.inf:
            return []
        if not self._has_started:
            return None
        indices = [index for index, stepped in enumerate(self.schedulers) if not stepped.is_plateau]
        if not indices:
            return []
        counted = self._counted[:_OBSERVATIONS_TO_TRACE_BACK]
        if not counted:
            return None
        missed = counted[0].step - self._observations[0].step
        if missed and len(counted) < _OBSERVATIONS_TO_TRACE_BACK and not is_last:
            return None
        return [_traced_back([seen.counts[index] for seen in counted], missed) for index in indices]

    def finish(self, is_quiet: bool) -> None:
        """Study and describe what the whole run shows."""
        if self.due == math.inf or not self._probe.groups or (is_quiet and not self._is_asked):
            return
        is_guessed = self._is_asked and len(self._counted) < 2 and not self._has_planned
        if is_guessed:  # The run was too short to measure, so the plan assumes the usual pace.
            if not self._has_started:
                self._start()
            for stepped in self.schedulers:
                if not (stepped.times or stepped.is_plateau):
                    stepped.times = 1
        elif self._observations and self._has_started:
            self._measure(is_last=True)
            self.read_schedulers()
            # The schedulers are past the last update by now, so these counts show no pace.
            last = Observation(self._adapter.count - 1, self._observations[-1].rates, self._counts)
            self._study_plateaus()
            self._study_standstill([*self._observations, last], is_last=True)
        self.describe(is_last=True, is_guessed=is_guessed)

    def detach(self) -> None:
        """Let go of the program's objects, and turn the watch off."""
        for other in self._others or ():
            other.detach()
        if self._search:
            self._search.is_stale = True
        self._others = []
        self.schedulers = []
        self.forecast = None
        self.due = math.inf

    def describe(self, is_last: bool = False, is_guessed: bool = False) -> None:
        """Give the recorder any new evidence, and the plan as soon as it can be made."""
        info = ScheduleInfo(unknown="")
        if self._has_started and not self._has_planned:
            info = self._look_ahead(is_last, is_guessed)
        if self.evidence != self._described:
            self._described = self.evidence
            info.evidence = {self._adapter.stem: self.evidence}
        if info.evidence or info.rows or info.unknown:
            self._adapter.recorder.describe(info)

    @property
    def _is_asked(self) -> bool:
        """Whether the user passed `plan=`, and so allows any scheduler to be called ahead."""
        return self._adapter.recorder.options.plan is not False

    @property
    def _are_checks_on(self) -> bool:
        return set(self._adapter.recorder.options.actions.values()) != {"ignore"}

    @property
    def _length(self) -> RunLength:
        """The run's length, with that of an epoch as soon as the recorder has seen one end."""
        given = self._given_length
        epoch_length = given.steps_per_epoch or self._adapter.recorder.epoch_length
        return replace(given, steps_per_epoch=epoch_length)

    @property
    def _counted(self) -> list[Observation]:
        """The observations that have the schedulers' counts."""
        return [seen for seen in self._observations if seen.counts]

    @property
    def _is_in_step(self) -> bool:
        """Whether the run's length is this optimizer's too, as in a GAN it may not be."""
        counts = [adapter.count for adapter in self._all_adapters]
        return max(counts) - min(counts) <= 1

    @property
    def _is_scheduler_hidden(self) -> bool:
        """Whether a torch scheduler was built, and `gc.freeze` may have kept it from the search."""
        optimizer = self._probe.optimizer
        if optimizer is None or self._search is None:
            return False
        return self._search.is_hidden and _compat.has_had_scheduler(optimizer)

    @property
    def _is_fresh(self) -> bool:
        """Whether the run began in this process, with this optimizer."""
        first_step = self._observations[0].step if self._observations else self._adapter.count
        return first_step == 0 and not self._probe.has_lost_count

    def _next_step_to_observe(self) -> int:
        """Return the next step while the pace per update is measured, and then ever later ones.

        The step at which a pace per epoch can first be measured is never passed over.
        """
        step = self._observations[-1].step
        first = (self._counted or self._observations)[0].step
        updates = step - first
        if updates < UPDATES_TO_MEASURE:
            return step + 1
        due = step + max(updates // _GROWTH_BETWEEN_OBSERVATIONS, _FEWEST_BETWEEN_OBSERVATIONS)
        epochs_measured = first + math.ceil(EPOCHS_TO_MEASURE * (self._length.steps_per_epoch or 0))
        return min(due, epochs_measured) if step < epochs_measured else due

    # The start: finding the schedulers, and reading what they say of themselves.

    def _start(self) -> None:
        self._has_started = True
        self._has_planned = False
        self.schedulers = [stepped for stepped in self.schedulers if stepped.scheduler is not None]
        optimizer = self._probe.optimizer
        if not (self.schedulers or self._search) and optimizer is not None:
            self._search = schedulers.search_for(optimizer)
            found = schedulers.alive(self._search.schedulers)
            self.schedulers = [Stepped(scheduler, times=None) for scheduler in found]
            if self._facts.lightning_has_none and self._is_fresh:
                self.note(is_unregistered=_compat.has_had_scheduler(optimizer))
        self._note_schedulers()
        self.forecast = self._copy_schedulers()

    def _note_schedulers(self) -> None:
        self.note(base_rate=as_number(first_group(self._probe.groups).get("initial_lr")) or None)
        plateaus = [stepped for stepped in self.schedulers if stepped.is_plateau]
        if plateaus:
            plateau = plateaus[-1].scheduler
            metric = (plateaus[-1].metric, plateau.mode)
            self.note(scheduler=type(plateau).__name__, adapts=True, metric=metric)
        elif self.schedulers:
            self.note(scheduler=type(self.schedulers[0].scheduler).__name__)
            if not all(stepped.times for stepped in self.schedulers):
                self.note(measured_at=self._adapter.count + UPDATES_TO_MEASURE)
        if len(self.schedulers) != 1:
            return
        if length := schedulers.length_of(self.schedulers[0].scheduler):
            self.note(length=length.steps, length_argument=length.argument)
            self.note(length_offset=length.offset)
        if warmup := schedulers.warmup_of(self.schedulers[0].scheduler):
            argument = self._facts.evidence.warmup_argument or warmup.argument
            self.note(warmup=warmup.steps, warmup_argument=argument)

    def _copy_schedulers(self) -> Forecast | None:
        may_call = may_call_ahead(self.schedulers, self._is_asked)
        if not self.schedulers or self.evidence.adapts or not may_call:
            return None
        try:
            return Forecast([stepped.scheduler for stepped in self.schedulers], self._probe.groups)
        except Exception:  # A user's scheduler may hold anything, and a rate may be no number.
            return None

    # Looking ahead.

    def _look_ahead(self, is_last: bool, is_guessed: bool) -> ScheduleInfo:
        """Return the plan or the reason why there is none, or nothing while that is still open."""
        situation = Situation(
            probe=self._probe,
            schedulers=self.schedulers,
            forecast=self.forecast,
            observations=self._observations,
            length=self._length,
            is_asked=self._is_asked,
            is_in_step=self._is_in_step,
            is_hidden=self._is_scheduler_hidden,
        )
        outcome = situation.look_ahead(is_last)
        self._has_planned = outcome.is_final
        if not is_guessed:
            self.evidence = situation.with_pace(self.evidence)

        obstacle = outcome.obstacle
        self.note(not_checked=obstacle.reason if obstacle else None)
        # Under `plan=` the planner says why, and once the run is over nothing lies ahead.
        is_worth_notice = not (self._is_asked or is_last)
        if obstacle and obstacle.advice and is_worth_notice:
            self._adapter.recorder.warn(NOT_LOOKING_AHEAD, obstacle.reason, obstacle.advice)
        is_in_step = self._is_in_step and not is_guessed
        return ScheduleInfo(
            outcome.rows, unknown=outcome.unknown, is_pure=True, is_in_step=is_in_step
        )

    # What the observations show.

    def _measure(self, is_last: bool) -> None:
        """Measure the pace of each scheduler for which that is due."""
        counted = self._counted
        if not counted:
            return
        length = self._length
        updates = counted[-1].step - counted[0].step
        is_cut_short = is_last and updates < UPDATES_TO_MEASURE
        has_first_updates = updates == UPDATES_TO_MEASURE or is_cut_short
        has_first_epochs = updates >= EPOCHS_TO_MEASURE * (length.steps_per_epoch or math.inf)
        for index, stepped in enumerate(self.schedulers):
            if stepped.times or stepped.is_plateau:
                continue
            if has_first_updates:
                stepped.times = pace.steps_per_update(counted, index)
            may_be_by_epoch = has_first_epochs and not stepped.times
            if may_be_by_epoch and pace.is_stepped_by_epoch(counted, index, length):
                stepped.times = 1
                stepped.by_epoch = True
            if stepped.times:
                self.note(measured_at=counted[-1].step)

    def _study_plateaus(self) -> None:
        for state in self._plateaus:
            if state.cuts_without_improvement(self._observations) >= 2:
                self.note(vain_cuts=2)
        ignored = self._ignored_min_lr() if self.evidence.adapts else None
        if ignored:
            self.note(ignored=(*self._facts.evidence.ignored, ignored))

    def _ignored_min_lr(self) -> Ignored | None:
        """Return the evidence if a plateau scheduler's floor leaves it no room to cut any rate.

        A warmup may yet lift the rates above the floor. So this waits for the second update, and
        holds only if the rates were positive at once, have not risen, and have no other scheduler.
        """
        optimizer = self._probe.optimizer
        is_alone = len(self.schedulers) == 1 and self.schedulers[0].scheduler is not None
        if optimizer is None or len(self._observations) < 2 or not (is_alone and self._is_fresh):
            return None
        first, second = self._observations[:2]
        rates = [rate or 0.0 for rate in first.rates]
        if not any(rates) or second.rates != first.rates:
            return None
        floors = self.schedulers[0].scheduler.min_lrs
        built_with = default_rate(optimizer) or 0.0
        pairs = zip(rates, floors, strict=False)
        if any(floor < max(rate, built_with) for rate, floor in pairs):
            return None
        return Ignored("min_lr", f"{max(floors):.6g}", f"{max(rates):.6g}")

    def _study_standstill(self, observations: Sequence[Observation], is_last: bool) -> None:
        """Note if the rate stands still because no scheduler of this optimizer is being stepped."""
        if self.evidence.idle_since is not None or not self._is_in_step:
            return
        first = observations[0]
        now = observations[-1].step
        if self.evidence.is_unregistered and not self.schedulers:
            # The scheduler has been discarded, so only the program itself could move the rate.
            has_waited = is_last or now - first.step >= UPDATES_TO_MEASURE
            if has_waited and all(seen.rates == first.rates for seen in observations):
                self.note(idle_since=first.step, idle_until=now)
            return
        since = stalls.still_since(observations, self._length)
        if since is None:
            return
        if not self.schedulers:
            for other in self._other_optimizers_schedulers():
                if other.is_stepped_alone():
                    self.note(
                        scheduler=other.name, idle_since=since, idle_until=now, is_orphan=True
                    )
        elif self._is_idle([seen for seen in observations if seen.step >= since], is_last):
            self.note(idle_since=since, idle_until=now)

    def _other_optimizers_schedulers(self) -> list[OtherOptimizersScheduler]:
        if self._others is None:
            found = schedulers.alive(self._search.of_other_optimizers) if self._search else []
            self._others = [
                OtherOptimizersScheduler(other) for other in found if has_hooks(other.optimizer)
            ]
        return self._others

    def _is_idle(self, observations: Sequence[Observation], is_last: bool) -> bool:
        """Return whether a lone scheduler stood still in these, with a curve it cannot finish."""
        latest = observations[-1]
        if self.forecast is None or len(latest.counts) != 1:
            return False
        (count,) = latest.counts
        has_moved = any(seen.counts and seen.counts != latest.counts for seen in observations)
        if has_moved or count == self._count_without_curve:
            return False
        if not stalls.cannot_finish(self.schedulers[0], latest, self._length, is_last):
            return False
        self._count_without_curve = count
        try:
            with randomness.forbidden():
                return self.forecast.copy().changes_rate_after(count)
        except Exception:  # Whatever a scheduler does ahead of its time, training goes on.
            return False


def _traced_back(counts: Sequence[int], updates: int) -> int:
    """Return the count so many updates before the first of some consecutive counts."""
    moves = [after - before for before, after in itertools.pairwise(counts)]
    return max(counts[0] - updates * min(moves, default=0), 0)
