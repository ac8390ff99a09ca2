"""The schedules that are a single formula, and the wrapper for a user's function."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lrlog.common.arguments import FieldError, is_number, positive, whole
from lrlog.schedules.base import ENDLESS_SPAN, Schedule, Shape, configuration_of, unresolved_error
from lrlog.schedules.lengths import REST, Length
from lrlog.schedules.ops import Numbers, Ops, constant, line, prepare

_QUARTER_TURN = math.pi / 2

# How much of a curve without an end is shown: enough for the eye to see how it goes on.
_PERIODS_SHOWN = 5
_CYCLES_SHOWN = 4


@dataclass(frozen=True)
class Constant(Shape):
    """The rate `lr` at every step."""

    lr: float

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return constant(self.lr, step, ops)

    def _length(self) -> int:
        return 0

    def _span(self) -> int:
        return ENDLESS_SPAN


@dataclass(frozen=True)
class LinearWarmup(Shape):
    """A straight line from 0 at step 0 to `lr` at `warmup_steps`, where the rate then stays."""

    lr: float
    warmup_steps: Length

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return line(0.0, self.lr, int(self.warmup_steps), step, ops)

    def _length(self) -> int:
        return int(self.warmup_steps)


@dataclass(frozen=True)
class _Decay(Shape):
    """A curve from `lr` to `end_lr`, which it reaches at `decay_steps` and then holds."""

    lr: float
    decay_steps: Length = REST
    end_lr: float = 0.0

    def _length(self) -> int:
        return int(self.decay_steps)


@dataclass(frozen=True)
class Linear(_Decay):
    """A straight line from `lr` at step 0 to `end_lr` at `decay_steps`.

    By default, it reaches `end_lr` at the end of the run.
    """

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return line(self.lr, self.end_lr, int(self.decay_steps), step, ops)


@dataclass(frozen=True)
class Cosine(_Decay):
    """Half a cosine from `lr` at step 0 to `end_lr` at `decay_steps`.

    The rate is `end_lr + (lr − end_lr) · (1 + cos(π · step / decay_steps)) / 2`. By default, it
    reaches `end_lr` at the end of the run.
    """

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        """Weigh `lr` and `end_lr` by squared sines, which add up to 1.

        That equals the usual formula. But near the end, `1 + cos` subtracts two almost equal
        numbers, which in float32 leaves few correct digits.
        """
        length = int(self.decay_steps)
        if not length or self.lr == self.end_lr:
            return constant(self.end_lr, step, ops)
        done = ops.at_most(step, length)
        angle_per_step = _QUARTER_TURN / length
        sine_left = ops.sin(ops.to_float(length - done) * angle_per_step)
        sine_done = ops.sin(ops.to_float(done) * angle_per_step)
        return self.lr * sine_left * sine_left + self.end_lr * sine_done * sine_done


@dataclass(frozen=True)
class CosineCycles(_Decay):
    """A number of `cycles` that share `decay_steps` equally, each half a cosine.

    Each cycle falls from `lr` to `end_lr`. After the last one, the rate stays at `end_lr`.
    """

    cycles: int = 1

    def _finish(self) -> None:
        whole("cycles", self.cycles, minimum=1)

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        length = int(self.decay_steps)
        cycles_done = self.cycles * line(0.0, 1.0, length, step, ops)
        left_of_cycle = 1 - cycles_done % 1.0
        height = ops.sin(left_of_cycle * _QUARTER_TURN) ** 2
        # At the end, the height would jump back to 1. Traced code cannot use `if`, so the height is
        # multiplied by the steps left, capped at 1. That is 1 before the end, and 0 from there on.
        steps_left = length - ops.at_most(step, length)
        before_end = ops.to_float(ops.at_most(steps_left, 1))
        return self.end_lr + (self.lr - self.end_lr) * before_end * height


@dataclass(frozen=True)
class Polynomial(_Decay):
    """A decay from `lr` at step 0 to `end_lr` at `decay_steps`, along a power.

    The rate is `end_lr + (lr − end_lr) · (1 − step / decay_steps) ** power`.
    """

    power: float = 2.0

    def _finish(self) -> None:
        positive("power", self.power)

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        share_left = line(1.0, 0.0, int(self.decay_steps), step, ops)
        return self.end_lr + (self.lr - self.end_lr) * share_left**self.power


@dataclass(frozen=True)
class _Endless(Shape):
    """A curve that starts at `lr` and never ends. `decay_steps` is the length of one period."""

    lr: float
    decay_steps: Length

    def _finish(self) -> None:
        whole("decay_steps", self.decay_steps, minimum=1)

    def _periods(self, step: Numbers, ops: Ops, staircase: bool = False) -> Numbers:
        """Count the periods up to `step`. With `staircase`, only whole ones count."""
        if staircase:
            return ops.to_float(step // self.decay_steps)
        return ops.to_float(step) / self.decay_steps

    def _span(self) -> int:
        return _PERIODS_SHOWN * int(self.decay_steps)


@dataclass(frozen=True)
class Exponential(_Endless):
    """The rate `lr · decay_rate ** (step / decay_steps)`.

    With `staircase`, the exponent is rounded down, so the rate drops once every `decay_steps`.
    """

    decay_rate: float
    staircase: bool = False

    def _finish(self) -> None:
        super()._finish()
        positive("decay_rate", self.decay_rate)

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return self.lr * ops.power(self.decay_rate, self._periods(step, ops, self.staircase))


@dataclass(frozen=True)
class InverseTime(_Endless):
    """The rate `lr / (1 + decay_rate · step / decay_steps)`.

    With `staircase`, `step / decay_steps` is rounded down.
    """

    decay_rate: float
    staircase: bool = False

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return self.lr / (1 + self.decay_rate * self._periods(step, ops, self.staircase))


@dataclass(frozen=True)
class InverseSqrt(_Endless):
    """The rate `lr / √(1 + step / decay_steps)`.

    After a warmup of `decay_steps` updates, this is the decay of the original Transformer.
    """

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return self.lr * (1 + self._periods(step, ops)) ** -0.5


@dataclass(frozen=True)
class Triangular(_Endless):
    """A triangle wave that goes from `lr` to `max_lr` in `decay_steps`, and back in as many."""

    max_lr: float

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        half_cycle = int(self.decay_steps)
        steps_from_peak = abs(step % (2 * half_cycle) - half_cycle)
        return line(self.max_lr, self.lr, half_cycle, steps_from_peak, ops)


@dataclass(frozen=True)
class Sawtooth(Shape):
    """Endless cycles of `cycle_steps` updates.

    Each cycle is a straight line from `lr` on its first step to `end_lr` on its last.
    """

    lr: float
    cycle_steps: Length
    end_lr: float = 0.0

    def _finish(self) -> None:
        whole("cycle_steps", self.cycle_steps, minimum=1)

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        cycle = int(self.cycle_steps)
        return line(self.lr, self.end_lr, max(cycle - 1, 1), step % cycle, ops)

    def _span(self) -> int:
        return _CYCLES_SHOWN * int(self.cycle_steps)


@dataclass(frozen=True)
class _Function(Schedule):
    """A user's function of the step, or another callable that is not a `Schedule`."""

    function: Callable[[Any], Any]

    def __call__(self, step: Any) -> Any:
        return self._at(*prepare(step))

    def _call_users_code(self, step: Numbers) -> Numbers:
        return self.function(step)

    def to_dict(self) -> dict[str, Any]:
        """Return the callable's configuration, which it has only if its class is registered."""
        return configuration_of(self.function)

    def __repr__(self) -> str:
        return repr(self.function)


def as_schedule(schedule: Any) -> Schedule:
    """Convert a number or a function of the step to a `Schedule`, and return a `Schedule` as is."""
    if isinstance(schedule, Schedule):
        return schedule
    if is_number(schedule):
        return Constant(schedule)
    if not callable(schedule) or isinstance(schedule, type):
        expected = "a number, a function of the step or one of lrlog.schedules"
        raise FieldError("schedule", expected, schedule)
    if not _takes_one_argument(schedule):
        raise TypeError(
            "The schedule's function cannot be called with the update's number alone. Write it as "
            "in lambda step: 0.1. A function of (epoch, lr) belongs in "
            "keras.callbacks.LearningRateScheduler."
        )
    return _Function(schedule)


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(0)
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-in functions have no signature to inspect.
    return True


def as_resolved(schedule: Any) -> Schedule:
    """Convert as `as_schedule` does, for a caller that cannot learn the length of the run."""
    checked = as_schedule(schedule)
    if not checked.is_resolved:
        raise unresolved_error(repr(checked))
    return checked
