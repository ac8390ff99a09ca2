"""Compares the first updates after a resume with what the checkpoint held."""

import inspect
import math
from collections.abc import Sequence

from torch.optim import Optimizer

from lrlog.analysis.findings import is_jump
from lrlog.integrations.diagnosis import schedulers
from lrlog.integrations.diagnosis.pace import Observation
from lrlog.integrations.diagnosis.watch import SchedulerWatch
from lrlog.integrations.torch.checkpoints import LoadedState
from lrlog.integrations.torch.rates import as_number, default_rate
from lrlog.planning.binding import Rate

# A fresh scheduler that was built before the load shows only in the second update.
_UPDATES_TO_COMPARE = 2

_SAME_RATE = 1e-3  # Rates within this ratio are the same setting, whatever rounded them.
_BEND = 0.05  # Of the base rate. A schedule that has moved by less is not worth a finding.
_STEPS_SINCE_SAVE = 64  # A scheduler may take this many while a loss scale skips the first updates.

# For each param group that has jumped, by index, the rate that the checkpoint held.
Jumps = dict[int, float]


class Resume:
    """One resume, from the load until its first updates have been compared.

    Attributes:
        is_over: Whether there is nothing left to compare.
    """

    def __init__(self, state: LoadedState, optimizer: Optimizer, watch: SchedulerWatch) -> None:
        self.is_over = False
        self._saved_rates = state.rates
        self._saved_default = state.default_rate
        self._initial_rates = [as_number(rate) or 0.0 for rate in state.initial_rates]
        self._asked_rate = default_rate(optimizer)
        self._optimizer_class = type(optimizer)
        self._watch = watch
        self._updates: list[Observation] = []
        self._compared = 0

    @property
    def first_step(self) -> int | None:
        """The step of the first update after the load, once that has been made."""
        return self._updates[0].step if self._updates else None

    def add(self, update: Observation) -> None:
        """Keep an update for comparing, if it is one of the first."""
        if len(self._updates) < _UPDATES_TO_COMPARE:
            self._updates.append(update)

    def compare_with_schedule(self, rates: Sequence[Rate]) -> Jumps:
        """Return the jumps at the first update that lrlog's `schedule=` does not explain."""
        self.is_over = True
        update = self._updates[0]
        jumps = self._jumps_in(update).items()
        return {
            index: saved for index, saved in jumps if not rates[index].explains(update.step, saved)
        }

    def compare(self, counts: Sequence[int]) -> tuple[int, Jumps] | None:
        """Compare the updates so far, and return a step with jumps that no scheduler explains.

        Args:
            counts: The count at the first update of each scheduler, except plateau schedulers.
        """
        while not self.is_over and self._compared < len(self._updates):
            is_first = self._compared == 0
            update = self._updates[self._compared]
            self._compared += 1
            if is_first and self._has_program_set_new_rate(update, counts):
                self.is_over = True
                return None
            jumps = self._jumps_in(update)
            self.is_over = bool(jumps) or self._compared == _UPDATES_TO_COMPARE
            if jumps and self._is_unexplained(counts, is_first):
                return update.step, jumps
        return None

    def _jumps_in(self, update: Observation) -> Jumps:
        pairs = enumerate(zip(self._saved_rates, update.rates, strict=False))
        return {
            index: saved
            for index, (saved, used) in pairs
            if saved and used is not None and is_jump(saved, used)
        }

    def _is_unexplained(self, counts: Sequence[int], is_first: bool) -> bool:
        """Return whether a jump is a mistake, and note its cause if the schedulers show that.

        A scheduler that was restored may drop or restart at any update. So may a function that
        lrlog cannot see, but to do so at the very first one would be a coincidence.
        """
        if not counts:
            return is_first
        if any(_has_lost_its_place(stepped.scheduler) for stepped in self._watch.schedulers):
            self._watch.note(resumed_at=self.first_step, is_rebuilt=True)
            return True
        if any(counts):
            return False
        self._watch.note(resumed_at=self.first_step)
        return True

    def _has_program_set_new_rate(self, update: Observation, counts: Sequence[int]) -> bool:
        """Return whether the program asked for another rate than the checkpoint's, and applied it.

        If it asked for one and the loaded state replaced it, or if the scheduler's curve is another
        now, that is noted as evidence.
        """
        used = update.rates[0]
        if used is None or self._watch.is_driven:
            return False
        # `used` is this update's rate, and `last_rate` is the checkpoint's. `asked` and `saved`
        # are the rates that the optimizer was built with, in this run and in the earlier one.
        last_rate = used if self._saved_rates[0] is None else self._saved_rates[0]
        asked = self._asked_rate
        saved = self._saved_default or self._guess_saved_default(last_rate)
        if not (asked and saved) or _is_same(asked, saved):
            self._note_if_bent(last_rate, counts)
            return False

        base_rate = self._watch.evidence.base_rate
        has_kept_old = _is_same(base_rate, saved) if base_rate else _is_same(used, last_rate)
        has_applied_new = _is_same(used, asked) or _is_same(used, last_rate * asked / saved)
        if has_applied_new or not has_kept_old:
            return True
        key = '"initial_lr"' if base_rate else '"lr"'
        self._watch.note(replaced=("checkpoint", key, f"a rate of {asked:.6g}", f"{saved:.6g}"))
        return False

    def _guess_saved_default(self, last_rate: float) -> float | None:
        """Return the rate that an optimizer which was saved without lrlog had been built with."""
        asked = self._asked_rate
        argument = inspect.signature(self._optimizer_class).parameters.get("lr")
        was_not_given = argument is not None and asked == argument.default
        groups_have_own_rates = len(set(self._initial_rates)) > 1
        # `CyclicLR` and `OneCycleLR` set the rates from their own arguments.
        scheduler_has_own_rates = "Cycl" in (self._watch.evidence.scheduler or "")
        if was_not_given or groups_have_own_rates or scheduler_has_own_rates:
            return None
        if self._initial_rates[0]:
            return self._initial_rates[0]
        # Without a scheduler, a lower rate may be a plateau's cut, but a higher one cannot.
        is_higher = asked is not None and last_rate > asked
        return last_rate if is_higher and len(self._initial_rates) == 1 else None

    def _note_if_bent(self, last_rate: float, counts: Sequence[int]) -> None:
        """Note if a restored `LambdaLR` has another curve now. Its lengths are not saved."""
        watch = self._watch
        forecast = watch.forecast
        base_rate = watch.evidence.base_rate
        if not (forecast and base_rate and len(counts) == 1 and counts[0]):
            return
        scheduler = watch.schedulers[0].scheduler
        if not (hasattr(scheduler, "lr_lambdas") and schedulers.is_pure(scheduler)):
            return
        rate = forecast.formula_rate(counts[0])
        if rate is None or abs(rate - last_rate) <= _BEND * base_rate:
            return
        # If the curve had the saved rate a few steps ago, it has only moved on, and not changed.
        earlier_counts = range(max(counts[0] - _STEPS_SINCE_SAVE, 1), counts[0])
        earlier_rates = (forecast.formula_rate(count) or 0.0 for count in earlier_counts)
        if not any(math.isclose(earlier, last_rate, rel_tol=1e-6) for earlier in earlier_rates):
            watch.note(bent=(last_rate, rate))


def _has_lost_its_place(scheduler: schedulers.Scheduler) -> bool:
    """Return whether a `SequentialLR` is further on than the part of it that is in charge.

    That is what its argument `last_epoch` does, which moves none of its parts.
    """
    count = schedulers.count_of(scheduler)
    phase = schedulers.phase_at(scheduler, count)
    if phase is None:
        return False
    start, part = phase
    return schedulers.count_of(part) < count - start - 1


def _is_same(rate: float, other: float) -> bool:
    return math.isclose(rate, other, rel_tol=_SAME_RATE)
