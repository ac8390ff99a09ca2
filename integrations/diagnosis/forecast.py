"""Works out the rates that torch schedulers will give, on copies of them."""

import copy
import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.optim import lr_scheduler

from lrlog.analysis.curves import sample_steps
from lrlog.common.messages import Unknown
from lrlog.integrations.diagnosis import _compat
from lrlog.integrations.diagnosis.pace import Observation, epoch_of
from lrlog.integrations.diagnosis.schedulers import (
    Scheduler,
    Stepped,
    count_of,
    curve_length_of,
    phase_at,
    phases_of,
)
from lrlog.integrations.torch.rates import Group
from lrlog.planning.info import PlanRow
from lrlog.planning.length import RunLength

SET_ELSEWHERE = "something besides the scheduler sets the rate"

# These work out each rate from the one before, but also have a formula of the count.
_WITH_CLOSED_FORM = (
    lr_scheduler.ConstantLR,
    lr_scheduler.CosineAnnealingLR,
    lr_scheduler.ExponentialLR,
    lr_scheduler.LinearLR,
    lr_scheduler.MultiStepLR,
    lr_scheduler.PolynomialLR,
    lr_scheduler.StepLR,
)
# These work out each rate from the count alone.
_BY_COUNT = (lr_scheduler.CyclicLR, lr_scheduler.LambdaLR, lr_scheduler.OneCycleLR)

# A step takes about 10 µs, so this many take a fifth of a second in the background.
_MOST_STEPS_UNASKED = 20_000
_STEPS_TO_SEEK_A_CHANGE = 1000  # That takes 10 ms, which one update can spare.

# Where a plan can skip updates, it is evaluated at about this many.
_SAMPLES_TO_DRAW = 5000
_SAMPLES_TO_CHECK = 300
_SAMPLES_BY_EPOCH = 1000
_FIRST_MOVES = 100  # A plan has both sides of each of the scheduler's first steps.

# A rate may be held as float32, whose rounding errors add up from step to step.
_TOLERANCE = 1e-4
_TOLERANCE_OF_PEAK = 1e-6


class Forecast:
    """Copies of an optimizer's groups and schedulers, which can be moved ahead harmlessly.

    A rate that is a tensor is copied as a number. On an accelerator, that waits for the device.
    """

    def __init__(self, schedulers: Sequence[Scheduler], groups: list[Group]) -> None:
        self._groups: list[Group] = _copy_setting(list(groups))
        copier = _SchedulerCopier(groups, self._groups)
        self._schedulers = [copier.copy(scheduler) for scheduler in schedulers]
        self._counts = [count_of(scheduler) for scheduler in schedulers]
        self._rates = self._rates_in_groups()

    def copy(self) -> "Forecast":
        """Return another forecast from the same state, to be moved by itself."""
        return Forecast(self._schedulers, self._groups)

    @functools.cached_property
    def has_exact_formula(self) -> bool:
        """Whether a formula gives the rates. A closed form fails once something else set a rate."""
        if len(self._schedulers) == 1 and type(self._schedulers[0]) in _BY_COUNT:
            return True
        by_formula = self.formula_rate(self._counts[0])
        return by_formula is not None and math.isclose(by_formula, self._rates[0], rel_tol=1e-6)

    def formula_rate(self, count: int) -> float | None:
        """Return what a lone scheduler's formula gives the first group, whatever that has now."""
        if len(self._schedulers) > 1 or not _has_formula(self._schedulers[0]):
            return None
        copier = _SchedulerCopier(self._groups, _copy_setting(self._groups))
        return _formula_rates(copier.copy(self._schedulers[0]), count)[0]

    def move_to(self, counts: Sequence[int]) -> list[float]:
        """Move the schedulers ahead to these counts, and return each group's rate there."""
        if list(counts) == self._counts:
            return self._rates
        if self.has_exact_formula:
            self._rates = _formula_rates(self._schedulers[0], counts[0])
        else:
            for scheduler, now, wanted in zip(self._schedulers, self._counts, counts, strict=True):
                for _ in range(now, wanted):
                    scheduler.step()
            self._rates = self._rates_in_groups()
        self._counts = list(counts)
        return self._rates

    def changes_rate_after(self, count: int) -> bool:
        """Return whether a lone scheduler would soon move the rate, if it went on from `count`."""
        rate = self.move_to([count])[0]
        later_counts = range(count + 1, count + 1 + _STEPS_TO_SEEK_A_CHANGE)
        return any(self.move_to([later])[0] != rate for later in later_counts)

    def explains(self, observations: Sequence[Observation]) -> bool:
        """Move through the observed counts, and return whether the observed rates come out."""
        peak = max((seen.rate for seen in observations), default=0)
        for seen in observations:
            if not seen.counts or seen.rates[0] is None:
                continue
            expected = self.move_to(seen.counts)[0]
            if not math.isclose(
                seen.rates[0], expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE_OF_PEAK * abs(peak)
            ):
                return False
        return True

    def _rates_in_groups(self) -> list[float]:
        return [float(group["lr"]) for group in self._groups]


class Projection:
    """The curve of the whole run: the observed rates, and then the forecast at the known pace.

    Args:
        schedulers: The schedulers, whose paces are all known.
        observations: The updates so far. Before the first one, the counts that it will find.
        length: The run's length.
    """

    def __init__(
        self,
        schedulers: Sequence[Stepped],
        observations: Sequence[Observation],
        length: RunLength,
    ) -> None:
        self._schedulers = list(schedulers)
        self._length = length
        self._past = [seen for seen in observations if seen.rates]
        self._latest = observations[-1]
        self._first = self._latest.step + 1 if self._past else self._latest.step
        counted = [seen for seen in observations if seen.counts]
        self._offsets = [self._offset(index, counted) for index in range(len(schedulers))]
        self._end = length.total_steps or self._end_of_schedulers()

    def start_of(self, index: int) -> int:
        """Return the run's step at which, at its pace, a scheduler's count was 0."""
        stepped = self._schedulers[index]
        pace = stepped.pace(self._length.steps_per_epoch) or 1
        shift = self._length.epoch_shift if stepped.by_epoch else 0
        return -round(self._offsets[index] / pace) - shift

    def is_too_long_unasked(self, forecast: Forecast) -> bool:
        """Return whether the copies would have to be stepped too often for a mere check."""
        steps = sum(self._counts_at(self._end)) - sum(self._latest.counts)
        return steps > _MOST_STEPS_UNASKED and not forecast.has_exact_formula

    def rows(
        self, start: Forecast, tags: Sequence[str | None], is_asked: bool
    ) -> Iterator[PlanRow]:
        """Yield the curve. No scheduler's code is called until the first row is taken.

        Args:
            start: The schedulers as they were at the first observation that has counts.
            tags: Each param group's tag, or None if it has no series.
            is_asked: Whether the user asked for a plan, which is then drawn in more detail.
        """
        if not self._end:
            raise Unknown("the run's length is not known. Pass total_steps= and steps_per_epoch=")
        forecast = start.copy()
        if not forecast.explains(self._past):
            raise Unknown(SET_ELSEWHERE)
        for seen in self._past:
            yield self._row(seen.step, tags, seen.rates)
        for step in self._steps_ahead(forecast, is_asked):
            yield self._row(step, tags, forecast.move_to(self._counts_at(step)))

    def _row(self, step: int, tags: Sequence[str | None], rates: Sequence[float | None]) -> PlanRow:
        epoch = epoch_of(step, self._length) if self._length.steps_per_epoch else None
        pairs = zip(tags, rates, strict=False)
        return step, epoch, {tag: rate for tag, rate in pairs if tag and rate is not None}

    def _steps_ahead(self, forecast: Forecast, is_asked: bool) -> Sequence[int]:
        """Choose the updates still to come at which to evaluate the plan.

        A formula can jump to any count, so a sample is enough. A sample also serves a mere check of
        schedulers that move once per epoch. Any other plan has every update.
        """
        if forecast.has_exact_formula:
            pace = self._schedulers[0].pace(self._length.steps_per_epoch) or 1
            interval = max(round(1 / pace), 1)
            moves = range(self._first - self._first % interval, self._end, interval)
            count = _SAMPLES_TO_DRAW if is_asked else _SAMPLES_TO_CHECK
            return sample_steps(self._first, self._end, moves[:_FIRST_MOVES], count)
        if not is_asked and all(stepped.by_epoch for stepped in self._schedulers):
            return sample_steps(self._first, self._end, (), _SAMPLES_BY_EPOCH)
        return range(self._first, self._end)

    def _nominal_count(self, stepped: Stepped, step: int) -> int:
        """Return the count at an update, had the scheduler kept its pace since step 0."""
        position = epoch_of(step, self._length) if stepped.by_epoch else step
        return position // stepped.every * (stepped.times or 0)

    def _offset(self, index: int, observations: Sequence[Observation]) -> int:
        """Return how far a scheduler's count is ahead of its nominal count.

        Skipped updates may put it ahead for good, so the latest offset is used. But a count of
        epochs gains only just before each nominal end of an epoch, so it uses the smallest offset.
        """
        stepped = self._schedulers[index]
        offsets = [
            seen.counts[index] - self._nominal_count(stepped, seen.step) for seen in observations
        ]
        return min(offsets) if stepped.by_epoch else offsets[-1]

    def _counts_at(self, step: int) -> list[int]:
        """Predict each scheduler's count at an update. It is never below the latest count seen."""
        each = zip(self._schedulers, self._offsets, self._latest.counts, strict=True)
        return [
            max(self._nominal_count(stepped, step) + offset, so_far)
            for stepped, offset, so_far in each
        ]

    def _end_of_schedulers(self) -> int:
        """Return the run's step at which the last scheduler ends, or 0 if none says."""
        ends = [0]
        for index, stepped in enumerate(self._schedulers):
            steps = curve_length_of(stepped.scheduler)
            pace = stepped.pace(self._length.steps_per_epoch)
            if steps and pace:
                ends.append(self.start_of(index) + round(steps / pace))
        return max(ends)


def _has_formula(scheduler: Scheduler) -> bool:
    if type(scheduler) is lr_scheduler.SequentialLR:
        phases = phases_of(scheduler)
        return bool(phases) and all(_has_formula(part) for _, part in phases)
    if type(scheduler) in _WITH_CLOSED_FORM:
        return _compat.closed_form_of(scheduler) is not None
    return type(scheduler) in _BY_COUNT


def _formula_rates(scheduler: Scheduler, count: int) -> list[float]:
    """Put the copy of a scheduler that has a formula at `count`, and return its rates there."""
    if phase := phase_at(scheduler, count):
        start, part = phase
        return _formula_rates(part, count - start)
    if type(scheduler) in _WITH_CLOSED_FORM:
        scheduler.last_epoch = count
        rates = _compat.closed_form_of(scheduler)()
    else:
        scheduler.last_epoch = count - 1
        scheduler.step()
        rates = scheduler.get_last_lr()
    return [float(rate) for rate in rates]


def _copy_setting(value: Any) -> Any:
    """Copy a param group, or a value in it, without its parameters or any other large tensor."""
    if isinstance(value, dict):
        return {key: [] if key == "params" else _copy_setting(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copy_setting, value))
    if isinstance(value, torch.Tensor):
        return value.item() if value.numel() == 1 else None
    return value


class _SchedulerCopier:
    """Copies all that a scheduler may change, but does not go so deep as to reach a model.

    Wherever the scheduler refers to its optimizer or a param group, the copy refers to a stand-in.
    """

    def __init__(self, groups: list[Group], copied_groups: list[Group]) -> None:
        self._optimizer = _compat.stand_in_optimizer(copied_groups)
        self._groups_by_id = dict(zip(map(id, groups), copied_groups, strict=True))

    def copy(self, value: Any) -> Any:
        if id(value) in self._groups_by_id:
            return self._groups_by_id[id(value)]
        if isinstance(value, dict):
            copied = copy.copy(value)  # It may be a subclass, such as MultiStepLR's `Counter`.
            for key, item in value.items():
                copied[key] = [] if key == "params" else self.copy(item)
            return copied
        if type(value) in (list, tuple):
            return type(value)(map(self.copy, value))
        if isinstance(value, torch.Tensor):
            return value.item() if value.numel() == 1 else value.clone()
        return self._copy_object(value)

    def _copy_object(self, value: Any) -> Any:
        if hasattr(value, "param_groups"):
            return self._optimizer
        is_code = inspect.isroutine(value) or isinstance(value, functools.partial | type)
        if is_code or isinstance(value, torch.nn.Module):
            return value
        copied = copy.copy(value)
        is_scheduler = hasattr(value, "optimizer") and hasattr(value, "step")
        if is_scheduler:
            vars(copied).update(self.copy(vars(value)))
        return copied
