"""Whether the first updates after a resume have the rate that they should."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

from lrlog.analysis.findings import is_jump
from lrlog.integrations.diagnosis import schedulers
from lrlog.integrations.diagnosis.planning import Copies
from lrlog.integrations.diagnosis.watch import SchedulerWatch
from lrlog.integrations.torch.checkpoints import LoadedState
from lrlog.integrations.torch.rates import Group, default_rate
from lrlog.planning.binding import Rate


class Resume:
    """A fresh scheduler that was built before the load shows only in the second update.

    `rates` are the checkpoint's, and `saved_default` is what its optimizer was built with.
    """

    def __init__(self, state: LoadedState) -> None:
        self._rates, self._saved_default = state.rates, state.default_rate
        self._starts = state.initial_rates
        self._updates = 0

    @property
    def is_over(self) -> bool:
        return self._updates >= 2

    def jumps(
        self,
        used: Sequence[float | None],
        step: int,
        driven: Sequence[Rate] | None,
        watch: SchedulerWatch,
    ) -> dict[int, float]:
        """By index, the checkpoint's rate for each group that has jumped for no known reason.

        `driven` has each group's rate, under `schedule=`.
        """
        if self.is_over:
            return {}
        self._updates += 1
        pairs = enumerate(zip(self._rates, used, strict=False))
        jumped = {
            i: was for i, (was, now) in pairs if was and now is not None and is_jump(was, now)
        }
        if driven and step < driven[0].bound.end:
            self._updates = 2
            return {i: was for i, was in jumped.items() if not driven[i].explains(step, was)}
        if not jumped:
            return {}
        clocks, since = [one.count for one in watch.given if not one.is_plateau], self._updates - 1
        self._updates = 2
        if any(clock > since for clock in clocks) or (since and not clocks):
            return {}
        if clocks:
            watch.note(resumed_at=step - since)
        return jumped

    def compare_settings(
        self, optimizer: Any, groups: list[Group], used: float, watch: SchedulerWatch
    ) -> None:
        """At the first update: what this process asked for, with what the checkpoint had."""
        if self._updates:
            return
        start, rate, asked = groups[0].get("initial_lr"), self._rates[0], default_rate(optimizer)
        rate = used if rate is None else rate
        saved = self._saved_default or _guess_default(optimizer, self._starts, rate, watch)
        if not (asked and saved) or _is_close(asked, saved):
            _notice_bend(groups, rate, watch)
            return
        is_kept = _is_close(float(start), saved) if start else _is_close(used, rate)
        if is_kept and not _is_close(used, asked) and not _is_close(used, rate * asked / saved):
            key = '"initial_lr"' if start else '"lr"'
            watch.note(replaced=("checkpoint", key, f"a rate of {asked:.6g}", f"{saved:.6g}"))
        else:  # the program has set the new rate itself
            self._updates = 2


def _guess_default(
    optimizer: Any, loaded: Sequence[Any], rate: float, watch: SchedulerWatch
) -> float | None:
    """Of a checkpoint without lrlog's key. Groups, and cyclic schedulers, may bring their own."""
    starts, asked = {float(it or 0) for it in loaded}, default_rate(optimizer)
    usual = inspect.signature(type(optimizer)).parameters.get("lr")
    if (
        len(starts) > 1
        or asked == (usual and usual.default)
        or "Cycl" in (watch.known.scheduler or "")
    ):
        return None
    # Without a scheduler a lower rate may be a plateau's cut, but a higher one cannot.
    return starts.pop() or (rate if asked and rate > asked and len(loaded) == 1 else None)


def _notice_bend(groups: list[Group], rate: float, watch: SchedulerWatch) -> None:
    """A function's numbers are not saved with it, so they may be others now."""
    for one in watch.given if len(watch.given) == 1 else ():
        if one.count and hasattr(one.scheduler, "lr_lambdas") and schedulers.is_pure(one.scheduler):
            own = Copies([one], groups, 0).own_rate()
            if own is not None and abs(own - rate) > 0.05 * one.scheduler.base_lrs[0]:
                watch.note(bent=(rate, own))


def _is_close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-3)
