"""The shapes that a curve is tried against, as formulas whose numbers can be fitted.

A shape is an optional warmup, whose form is a `Ramp`, followed by a `Body` such as a cosine decay.
lrlog's schedules cannot be fitted directly, because their lengths are whole numbers and a search
needs to move them by fractions. So each body has its own formula, and builds the matching schedule
once the numbers are known.

The numbers have these names. Places are counted in the log's steps.

- `start`, `peak`, `middle`, `end`: the rates before the warmup, after it, between two phases of a
  decay, and after the decay. Only a curve that shows a warmup has a `start`.
- `delay`, `warmup`: the places where the warmup begins and ends. In a curve without a warmup,
  `warmup` is where the body begins.
- `origin`: the place from which a decay counts, if that is not the end of the warmup.
- `stable`, `total`: the places where the last phase of a decay begins and ends.
- `length`: the time scale of an endless decay, or the length of the first cycle.
- `lag_from`: the place from which the log shows the rate of the step before.
- `power`, `factor`, `period`, `cycle_mult`, `peak_mult`: see the bodies that use them.
"""

import enum
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lrlog import schedules
from lrlog.analysis.curves import Floats
from lrlog.schedules.base import Schedule

Numbers = dict[str, float]

# Numbers as arrays that broadcast against the steps, so that one call evaluates several trials.
Trials = Mapping[str, Floats]

RATES = ("peak", "start", "middle", "end")
PLACES = ("delay", "warmup", "origin", "stable", "total", "length")

# The values that most schedules have. A fit takes each of them if it fits as well.
DEFAULTS = {
    "end": 0.0,
    "delay": 0.0,
    "start": 0.0,
    "origin": 0.0,
    "cycle_mult": 1.0,
    "peak_mult": 1.0,
}

# A rise by this share of the peak, from one point to the next, may be a restart. It is twice the
# error that a fit may have, so no shape without restarts could follow it.
MIN_RESTART_RISE = 0.02

# A phase counts as at least this long, so that a search can pass through a length of 0.
_MIN_LENGTH = 1e-9


class Easing(enum.Enum):
    """How a rate moves from one value to another."""

    LINE = "falls in a line"
    COSINE = "follows a cosine"

    def share_done(self, progress: Floats) -> Floats:
        """Return the share of the move that is done after a share `progress` of the time."""
        # The square of the sine equals the usual (1 - cos(pi * progress)) / 2.
        return progress if self is Easing.LINE else np.sin(progress * np.pi / 2) ** 2

    def schedule(self, start: float, length: float, end: float) -> Schedule:
        """Build the schedule that makes this move."""
        schedule_class = schedules.Linear if self is Easing.LINE else schedules.Cosine
        return schedule_class(start, round(length), end)


class Ramp(enum.Enum):
    """The form of a warmup."""

    LINE = enum.auto()
    COSINE = enum.auto()  # as in a one-cycle schedule
    QUADRATIC = enum.auto()  # as in YOLOX
    # A line towards a decay that is already under way, as in Ultralytics. Its bias group starts
    # above the decay, and so comes down.
    TIMES_DECAY = enum.auto()


@dataclass(frozen=True)
class Phase:
    """A part of a body, as the description needs it.

    Attributes:
        verb: What the rate does, in words. None means that it holds.
        end: The name of the place where the phase ends, or None if it never does.
        rises: Whether the rate rises in it, if only at a restart. Otherwise it falls or holds.
    """

    verb: str | None
    end: str | None = None
    rises: bool = False


class Body(ABC):
    """What a schedule does after its warmup."""

    @property
    def depends_on_beginning(self) -> bool:
        """Whether a fit to a part of it must find where it began.

        Any part of a line is a line, but a part of a cosine is not a whole cosine.
        """
        return False

    @property
    @abstractmethod
    def phases(self) -> tuple[Phase, ...]:
        """Its phases, in order."""

    @abstractmethod
    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Evaluate the formula."""

    @abstractmethod
    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Yield starting numbers for a search, from the points that follow the warmup.

        `beginning` is a guess of the place where the body began.
        """

    @abstractmethod
    def schedule(self, numbers: Numbers) -> Schedule:
        """Build the schedule, counting from the end of the warmup. The places must be whole."""


class Constant(Body):
    """The rate stays at `peak`."""

    @property
    def phases(self) -> tuple[Phase, ...]:
        """No phases, since a hold at the end of a log is described from the points alone."""
        return ()

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Return `peak` for each step."""
        return numbers["peak"] * np.ones_like(steps)

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Yield an empty guess, since a constant has no number besides the peak."""
        yield {}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build a `Constant`."""
        return schedules.Constant(numbers["peak"])


@dataclass(frozen=True)
class Decay(Body):
    """The rate moves from `peak` to `end` at the place `total`, and stays there.

    Attributes:
        easing: The form of the move.
        begins_at: The name of the place where it begins. With `stable`, the rate holds first.
            With `origin`, the warmup hides the beginning of the decay, as it does in timm.
    """

    easing: Easing
    begins_at: str = "warmup"

    @property
    def depends_on_beginning(self) -> bool:
        """True for a plain cosine. The other kinds fit their beginning anyway."""
        return self.easing is Easing.COSINE and self.begins_at == "warmup"

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The decay, after a hold if there is one."""
        decay = Phase(self.easing.value, "total")
        return (Phase(None, "stable"), decay) if self.begins_at == "stable" else (decay,)

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Ease from `peak` to `end`."""
        done = self.easing.share_done(_progress(steps, numbers[self.begins_at], numbers["total"]))
        return _between(numbers["peak"], numbers["end"], done)

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Guess that the decay ends at the lowest point, and that it goes on to 0 after the log."""
        guess: Numbers = {}
        first_step = steps[0]
        if self.begins_at == "stable":
            first_step = steps[values >= values[0]][-1]
            guess["stable"] = first_step
        elif self.begins_at == "origin":
            guess["origin"] = 0.0
        # Half a step keeps a corner off the points, where the formula has no derivative.
        yield guess | {"total": steps[values.argmin()] + 0.5, "end": values.min()}

        # Look up how much of a decay to 0 must have passed for the rate to fall as far as it has.
        progress = np.geomspace(1e-4, 1, 200)
        share_fallen = 1 - values[-1] / values[0]
        covered = progress[np.abs(self.easing.share_done(progress) - share_fallen).argmin()]
        yield guess | {"total": first_step + (steps[-1] - first_step) / covered + 0.5, "end": 0.0}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build a `Linear` or a `Cosine`, in a `Chain` if it does not begin with the body."""
        beginning = numbers[self.begins_at]
        decay = self.easing.schedule(numbers["peak"], numbers["total"] - beginning, numbers["end"])
        return _delayed(decay, round(beginning - numbers["warmup"]))


class Polynomial(Body):
    """The distance from `end` shrinks as the remaining share of the time, to the `power`."""

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The decay."""
        return (Phase("follows a polynomial", "total"),)

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Move from `peak` to `end` at the place `total`."""
        remaining = 1 - _progress(steps, numbers["warmup"], numbers["total"])
        return _between(numbers["end"], numbers["peak"], remaining ** numbers["power"])

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Guess as for a line, with a power of 2."""
        for guess in Decay(Easing.LINE).guesses(steps, values, beginning):
            yield guess | {"power": 2.0}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build a `Polynomial`."""
        length = round(numbers["total"] - numbers["warmup"])
        return schedules.Polynomial(numbers["peak"], length, numbers["end"], numbers["power"])


@dataclass(frozen=True)
class Exponential(Body):
    """The rate is multiplied by `factor` every `period` steps. The period is chosen, not fitted.

    Attributes:
        rises: Whether the factor is above 1, as in a search for the best rate.
    """

    rises: bool = False

    @property
    def phases(self) -> tuple[Phase, ...]:
        """A single phase, which has no end."""
        verb = "rises exponentially" if self.rises else "decays exponentially"
        return (Phase(verb, rises=self.rises),)

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Multiply `peak` by `factor` for each period that has passed."""
        periods = _elapsed(numbers, steps) / numbers["period"]
        return numbers["peak"] * numbers["factor"] ** periods

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Take the factor from the first three decades, since later values may be rounded to 0."""
        usable = np.flatnonzero(values > values[0] / 1000)
        if values[0] > 0 and len(usable) > 1:
            last = usable[-1]
            span = steps[last] - steps[0]
            # A power of ten that fits into the log 10 to 100 times gives a readable factor.
            period = 10 ** max(int(math.log10(span)) - 1, 0)
            yield {"period": period, "factor": (values[last] / values[0]) ** (period / span)}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build an `Exponential`."""
        return schedules.Exponential(numbers["peak"], round(numbers["period"]), numbers["factor"])


class InverseSqrt(Body):
    """The rate is `peak / sqrt(1 + t / length)`, at `t` steps after the warmup."""

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The decay, which has no end."""
        return (Phase("falls as the inverse square root"),)

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Divide `peak` by the square root."""
        return numbers["peak"] * (1 + _elapsed(numbers, steps) / numbers["length"]) ** -0.5

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Solve the formula for `length` at the last point."""
        if 0 < values[-1] < values[0]:
            yield {"length": (steps[-1] - steps[0]) / ((values[0] / values[-1]) ** 2 - 1)}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build an `InverseSqrt`."""
        return schedules.InverseSqrt(numbers["peak"], round(numbers["length"]))


class InverseTime(Body):
    """The rate is `peak / (1 + t / length)`, at `t` steps after the warmup."""

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The decay, which has no end."""
        return (Phase("falls as the inverse of time"),)

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Divide `peak` by a line."""
        return numbers["peak"] / (1 + _elapsed(numbers, steps) / numbers["length"])

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Solve the formula for `length` at the last point."""
        if 0 < values[-1] < values[0]:
            yield {"length": (steps[-1] - steps[0]) / (values[0] / values[-1] - 1)}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build an `InverseTime`."""
        return schedules.InverseTime(numbers["peak"], round(numbers["length"]), 1.0)


@dataclass(frozen=True)
class TwoDecays(Body):
    """The rate moves to `middle` at the place `stable`, and on to `end` at `total`.

    This is what follows the warmup in torch's `OneCycleLR(three_phase=True)`.
    """

    easing: Easing

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The two decays."""
        return Phase(self.easing.value, "stable"), Phase(self.easing.value, "total")

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Ease to `middle`, and from there to `end`."""
        first = self.easing.share_done(_progress(steps, numbers["warmup"], numbers["stable"]))
        second = self.easing.share_done(_progress(steps, numbers["stable"], numbers["total"]))
        return _between(_between(numbers["peak"], numbers["middle"], first), numbers["end"], second)

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Guess that the first decay is as long as the warmup, as it is in torch."""
        stable = 2 * beginning
        if 0 < stable < steps[-1]:
            middle = float(np.interp(stable, steps, values))
            yield {"stable": stable, "middle": middle, "total": steps[-1] + 0.5, "end": values[-1]}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build a `Chain` of the two decays."""
        first_length = numbers["stable"] - numbers["warmup"]
        second_length = numbers["total"] - numbers["stable"]
        first = self.easing.schedule(numbers["peak"], first_length, numbers["middle"])
        second = self.easing.schedule(numbers["middle"], second_length, numbers["end"])
        return schedules.Chain([first, second], [round(first_length)])


class Restarts(Body):
    """Cosines down to `end`, each `cycle_mult` times as long and `peak_mult` times as high."""

    # The usual values of `cycle_mult`. The formula jumps at each restart, so a search finds only
    # what it starts close to.
    _CYCLE_MULTS = (1.0, 2.0, 1.5, 3.0)

    # A guess uses this many restarts, which keeps the powers of `cycle_mult` in range.
    _MAX_RESTARTS = 50

    @property
    def depends_on_beginning(self) -> bool:
        """True, as for any cosine."""
        return True

    @property
    def phases(self) -> tuple[Phase, ...]:
        """All the cycles, as one phase without an end."""
        return (Phase("follows cosines", rises=True),)

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Find each step's cycle, and evaluate that cycle's cosine.

        With `m` for `cycle_mult`, the first `k` cycles are `(m**k - 1) / (m - 1)` times as long as
        the first. Solving that for `k` gives the cycle. `m` is kept just above 1, where the
        quotient is undefined.
        """
        growth = np.maximum(numbers["cycle_mult"] - 1, 1e-12)
        time = _elapsed(numbers, steps) / numbers["length"]  # in lengths of the first cycle
        # A restart is on a whole step. Assigning the cycles half a step ahead lets a search miss
        # that step on either side, without moving its point into the cycle before.
        time_ahead = time + 0.5 / numbers["length"]
        cycle = np.floor(np.log1p(time_ahead * growth) / np.log1p(growth))
        cycle_start = np.expm1(cycle * np.log1p(growth)) / growth
        progress = (time - cycle_start).clip(0) / (1 + growth) ** cycle
        height = numbers["peak_mult"] ** cycle * (1 - Easing.COSINE.share_done(progress))
        return _between(numbers["end"], numbers["peak"], height)

    def guesses(self, steps: Floats, values: Floats, beginning: float) -> Iterator[Numbers]:
        """Choose the first cycle so that each restart falls into the gap where the log rises."""
        rises = np.flatnonzero(np.diff(values) > MIN_RESTART_RISE * values.max()) + 1
        restarts = rises[: self._MAX_RESTARTS]
        if not len(restarts):
            return
        earliest = steps[restarts - 1] + 1
        latest = steps[restarts]
        heights = {"end": values.min(), "peak_mult": min(values[restarts[0]] / values[0], 1)}
        for cycle_mult in self._CYCLE_MULTS:
            guess = heights | {"cycle_mult": cycle_mult}
            times = np.cumsum(cycle_mult ** np.arange(len(restarts)))  # in first cycles
            # Each restart allows a range of lengths. These bound what all the ranges share.
            shortest = ((earliest - beginning) / times).max()
            longest = ((latest - beginning) / times).min()
            yield guess | {"length": (shortest + longest) / 2}
            if len(restarts) > 1:
                # `beginning` may be wrong, so also work it out from the restarts alone.
                length, first_cycle_start = np.polyfit(times, (earliest + latest) / 2, 1)
                yield guess | {"length": length, "warmup": first_cycle_start}

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build a `CosineRestarts`."""
        return schedules.CosineRestarts(
            numbers["peak"],
            round(numbers["length"]),
            numbers["end"],
            numbers["cycle_mult"],
            numbers["peak_mult"],
        )


@dataclass(frozen=True)
class Shape:
    """A warmup and a body, under the name that `Explanation.shape` gives them.

    Attributes:
        name: The public name. Several shapes may share one.
        body: What follows the warmup.
        ramp: The form of the warmup.
        needs_warmup: Whether it is tried only on a curve that shows a warmup. Without one, it
            would repeat another shape.
    """

    name: str
    body: Body
    ramp: Ramp = Ramp.LINE
    needs_warmup: bool = False

    def rates(self, numbers: Trials, steps: Floats) -> Floats:
        """Evaluate the warmup and the body at `steps`."""
        body_steps = steps
        if "lag_from" in numbers:
            body_steps = np.where(steps >= numbers["lag_from"], steps - 1, steps)
        body = self.body.rates(numbers, body_steps)
        if "start" not in numbers:
            return body

        done = _progress(steps, numbers["delay"], numbers["warmup"])
        if self.ramp is Ramp.COSINE:
            done = Easing.COSINE.share_done(done)
        elif self.ramp is Ramp.QUADRATIC:
            done = done**2
        target = body if self.ramp is Ramp.TIMES_DECAY else numbers["peak"]
        return np.where(steps < numbers["warmup"], _between(numbers["start"], target, done), body)

    def schedule(self, numbers: Numbers) -> Schedule:
        """Build the schedule, with the places rounded to whole steps.

        Raises:
            ValueError: If lrlog has no schedule of this form, or none that takes these numbers.
        """
        numbers = numbers | {name: round(numbers[name]) for name in PLACES if name in numbers}
        warmup = round(numbers["warmup"])
        body = self.body.schedule(numbers)
        if "start" not in numbers:
            return _delayed(body, warmup)
        if self.ramp not in (Ramp.LINE, Ramp.COSINE):
            raise ValueError("No schedule has a warmup of this form.")

        delay = round(numbers["delay"])
        if self.ramp is Ramp.LINE and delay == 0 and body(0) == numbers["peak"]:
            return body.with_warmup(warmup, numbers["start"])
        easing = Easing.LINE if self.ramp is Ramp.LINE else Easing.COSINE
        ramp = easing.schedule(numbers["start"], warmup - delay, numbers["peak"])
        return schedules.Chain([_delayed(ramp, delay), body], [warmup])


def _progress(steps: Floats, beginning: Floats, end: Floats) -> Floats:
    """Return the share of a phase that has passed at each step, from 0 to 1."""
    progress: Floats = (steps - beginning) / np.maximum(end - beginning, _MIN_LENGTH)
    return progress.clip(0, 1)


def _elapsed(numbers: Trials, steps: Floats) -> Floats:
    """Return the number of steps since the body began."""
    return (steps - numbers["warmup"]).clip(0)


def _between(first: Floats, second: Floats, share: Floats) -> Floats:
    return first + (second - first) * share


def _delayed(schedule: Schedule, steps: int) -> Schedule:
    """Make a schedule begin `steps` later, holding its first rate until then, or earlier."""
    if steps > 0:
        return schedules.Chain([schedule(0), schedule], [steps])
    if steps < 0:
        # The third argument makes the schedule begin at its own step `-steps`.
        return schedules.Chain([schedule], [], [-steps])
    return schedule


# A straight warmup that is still under way at the last point.
WARMUP = Shape("warmup", Constant(), needs_warmup=True)

# A range test, which raises the rate from its first step to its last. That is no warmup.
EXPONENTIAL_RISE = Shape("exponential", Exponential(rises=True))

# The rate holds after a warmup of any form. A rate that never changes needs no fit.
CONSTANTS = (
    Shape("constant", Constant(), needs_warmup=True),
    Shape("constant", Constant(), Ramp.QUADRATIC, needs_warmup=True),
    Shape("constant", Constant(), Ramp.COSINE, needs_warmup=True),
)

# Simplest first, because the first shape that fits is taken.
SHAPES = (
    WARMUP,
    *CONSTANTS,
    Shape("linear", Decay(Easing.LINE)),
    Shape("cosine", Decay(Easing.COSINE)),
    Shape("exponential", Exponential()),
    EXPONENTIAL_RISE,
    Shape("inverse-sqrt", InverseSqrt()),
    Shape("inverse-time", InverseTime()),
    Shape("one-cycle", Decay(Easing.COSINE), Ramp.COSINE, needs_warmup=True),
    Shape("cosine", Decay(Easing.COSINE, "origin"), needs_warmup=True),
    Shape("cosine", Decay(Easing.COSINE), Ramp.QUADRATIC, needs_warmup=True),
    Shape("warmup-stable-decay", Decay(Easing.LINE, "stable")),
    Shape("warmup-stable-decay", Decay(Easing.COSINE, "stable")),
    Shape("polynomial", Polynomial()),
    Shape("linear", Decay(Easing.LINE, "origin"), Ramp.TIMES_DECAY, needs_warmup=True),
    Shape("cosine", Decay(Easing.COSINE, "origin"), Ramp.TIMES_DECAY, needs_warmup=True),
    Shape("one-cycle", TwoDecays(Easing.LINE), needs_warmup=True),
    Shape("one-cycle", TwoDecays(Easing.COSINE), Ramp.COSINE, needs_warmup=True),
    Shape("restarts", Restarts()),
)
