"""The curve that torch schedulers will give, worked out on copies of them."""

import bisect
import copy
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.optim import lr_scheduler as torchs

from lrlog.analysis.curves import sample_steps
from lrlog.common.messages import Unknown
from lrlog.integrations.diagnosis.schedulers import Stepped, length_of, warmup_of
from lrlog.integrations.torch.rates import Group
from lrlog.planning.info import PlanRow
from lrlog.planning.length import RunLength

_CLOSED_FORMS = (
    torchs.ConstantLR,
    torchs.CosineAnnealingLR,
    torchs.ExponentialLR,
    torchs.LinearLR,
    torchs.MultiStepLR,
    torchs.PolynomialLR,
    torchs.StepLR,
)
_BY_COUNT = (torchs.CyclicLR, torchs.LambdaLR, torchs.OneCycleLR)
_MAX_UNASKED = 20_000  # steps of a scheduler that has to be stepped one by one


class Copies:
    """Of an optimizer's groups and schedulers, as they are at the run's update `first`."""

    def __init__(self, stepped: Sequence[Stepped], groups: list[Group], first: int) -> None:
        self._optimizer = SimpleNamespace(param_groups=_copy(groups, None), defaults={}, step=None)
        self._schedulers = [_copy(one.scheduler, self._optimizer) for one in stepped]
        self._stepped, self._first = stepped, first

    def rows(
        self,
        by_tag: Callable[[Iterable[float]], dict[str, float]],
        length: RunLength,
        seen: Mapping[int, float],
        is_asked: bool,
    ) -> Iterator[PlanRow]:
        """At the pace that is known by now. `seen` has the first group's rate in some updates."""
        first, epoch_length = self._first, length.steps_per_epoch
        paces = [one.pace(epoch_length) for one in self._stepped]
        ends = (
            first + round((own - scheduler.last_epoch) / pace)
            for scheduler, pace in zip(self._schedulers, paces, strict=True)
            if pace and (own := length_of(scheduler) or warmup_of(scheduler))
        )
        if not all(paces) or not (end := length.total_steps or max(ends, default=0)):
            raise Unknown(
                "the run's length is not known here; pass total_steps= and steps_per_epoch="
            )

        def epoch_of(step: int) -> int:
            return int((step + length.epoch_shift) // (epoch_length or math.inf))

        def taken(one: Stepped, step: int) -> int:
            now, then = (epoch_of(step), epoch_of(first)) if one.by_epoch else (step, first)
            return (now // one.every - then // one.every) * (one.times or 0)

        steps: Sequence[int] = range(first, end)
        if by_formula := self._has_exact_formula():
            # Each of the first few moves matters, and where it is by epoch, both sides of each.
            hold = round(1 / (paces[0] or 1))
            edges = [*seen, *range(first - first % hold, end, hold)[:100]] if hold else seen
            steps = sample_steps(first, end, edges, 5000 if is_asked else 300)
        elif not is_asked and sum(taken(one, end) for one in self._stepped) > _MAX_UNASKED:
            return
        elif not is_asked and all(one.by_epoch for one in self._stepped):
            steps = sample_steps(first, end, seen, 1000)
        count, done = getattr(self._schedulers[0], "last_epoch", 0), [0] * len(paces)
        for step in steps:
            for index, (one, own) in enumerate(zip(self._stepped, self._schedulers, strict=True)):
                for number in range(done[index], taken(one, step)) if not by_formula else ():
                    _step(own, quietly=not number)
                done[index] = taken(one, step)
            rates = [group["lr"] for group in self._optimizer.param_groups]
            if by_formula and done[0]:
                rates = rates_at(self._schedulers[0], count + done[0])
            if not math.isclose(seen.get(step, rates[0]), rates[0], rel_tol=1e-4, abs_tol=1e-12):
                raise Unknown("something besides the scheduler sets the rate")
            yield step, epoch_of(step) if epoch_length else None, by_tag(map(float, rates))

    def own_rate(self) -> float | None:
        """What the one scheduler gives the first group at its count, whatever that has now."""
        scheduler, *others = self._schedulers
        if others or not _has_formula(scheduler):
            return None
        return float(rates_at(scheduler, scheduler.last_epoch)[0])

    def has_curve_ahead(self) -> bool:
        """This steps the copies."""
        group = self._optimizer.param_groups[0]
        before = group["lr"]
        for number in range(1000):
            _step(self._schedulers[0], quietly=not number)
            if group["lr"] != before:
                return True
        return False

    def _has_exact_formula(self) -> bool:
        """A formula holds only while nothing else has changed the rate."""
        own, rate = self.own_rate(), self._optimizer.param_groups[0]["lr"]
        is_by_count = type(self._schedulers[0]) in _BY_COUNT
        return own is not None and (is_by_count or math.isclose(own, rate, rel_tol=1e-6))


def rates_at(scheduler: Any, count: int) -> list[float]:
    """It moves the scheduler there. torch's closed forms, and a sequence's phases, are private."""
    scheduler.last_epoch = count
    if type(scheduler) is torchs.SequentialLR:
        starts = [0, *scheduler._milestones]
        phase = bisect.bisect_right(starts, count) - 1
        return rates_at(scheduler._schedulers[phase], count - starts[phase])
    scheduler._get_lr_called_within_step = True  # or `get_lr` would warn
    is_closed = type(scheduler) in _CLOSED_FORMS
    return list(scheduler._get_closed_form_lr() if is_closed else scheduler.get_lr())


def _has_formula(scheduler: Any) -> bool:
    if type(scheduler) is torchs.SequentialLR:
        return all(map(_has_formula, scheduler._schedulers))
    return type(scheduler) in (*_CLOSED_FORMS, *_BY_COUNT)


def _step(scheduler: Any, quietly: bool) -> None:
    if not quietly:
        scheduler.step()
        return
    with warnings.catch_warnings():  # at its first step, that the optimizer has made none
        warnings.simplefilter("ignore")
        scheduler.step()


def _copy(value: Any, optimizer: Any) -> Any:
    """Deep for what a scheduler changes, but not so deep as to reach a model."""
    if isinstance(value, dict):
        copied = copy.copy(value)
        for key, item in value.items():
            copied[key] = [] if key == "params" else _copy(item, optimizer)
        return copied
    if type(value) in (list, tuple):
        return type(value)(_copy(item, optimizer) for item in value)
    if isinstance(value, torch.Tensor):
        return value.item() if value.numel() == 1 else value.clone()
    if hasattr(value, "param_groups"):
        return optimizer
    if inspect.isroutine(value) or isinstance(value, functools.partial | torch.nn.Module | type):
        return value
    copied = copy.copy(value)
    if hasattr(value, "optimizer") and hasattr(value, "step"):
        vars(copied).update(_copy(vars(value), optimizer))
    return copied
