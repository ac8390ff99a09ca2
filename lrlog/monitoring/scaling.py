"""Warns where `schedule=` gives a group an absolute rate, though a relative one seems meant."""

from collections.abc import Mapping, Sequence

from lrlog.common.messages import Warnings
from lrlog.options import Options
from lrlog.planning.binding import Rate

_ROUNDING = 1.001  # A peak within this factor of the starting rate is that rate.

_ADVICE = (
    "%s. To scale each group's own starting rate instead, pass relative=True, with a schedule that "
    "peaks at 1."
)


class ScalingAdvice:
    """Compares each optimizer's starting rates with what the schedule will give it."""

    def __init__(self, options: Options, warnings: Warnings) -> None:
        # With a schedule for each optimizer, the user has chosen each one's rate on purpose.
        self._applies = not options.relative and not isinstance(options.schedule, dict)
        self._warnings = warnings
        self._first_group_starts: set[float] = set()

    def consider(
        self, rates: Mapping[str, Rate], starts: Sequence[float | None], steps: Sequence[int]
    ) -> None:
        """Look at one optimizer, whose groups have these `rates` and began at `starts`."""
        started = [(tag, start) for tag, start in zip(rates, starts, strict=False) if start]
        if not self._applies or not started:
            return
        for tag, start in started:
            rate = rates[tag]
            if rate.is_implied and rate.factor > 1:
                peak = max(map(rate, steps), default=0)
                if peak > start * _ROUNDING:
                    fact = (
                        f"schedule= lifts {tag} from {start:.6g} to {peak:.6g}, above its own peak"
                    )
                    self._warnings.once(_ADVICE, fact)
                    break
        self._first_group_starts.add(started[0][1])
        if len(self._first_group_starts) > 1:
            listed = " and ".join(f"{start:.6g}" for start in sorted(self._first_group_starts))
            fact = f"schedule= gives one rate to optimizers that start at {listed}"
            self._warnings.once(_ADVICE, fact)
