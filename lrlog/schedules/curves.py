"""The formulas. Each is written here once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lrlog.checks import FieldError, as_rate, is_number, positive, whole
from lrlog.schedules.base import Schedule
from lrlog.schedules.ops import SCALAR, Ops

_UNKNOWN_LENGTH = 1000
_QUARTER_TURN = math.pi / 2


@dataclass(frozen=True)
class Constant(Schedule):
    """`lr` at every step."""

    lr: float

    def _at(self, step: Any, ops: Ops) -> Any:
        return self.lr + ops.real(step * 0)

    @property
    def _length(self) -> int:
        return _UNKNOWN_LENGTH


@dataclass(frozen=True)
class LinearWarmup(Schedule):
    """A straight line from 0 to `lr` at `warmup_steps`."""

    lr: float
    warmup_steps: int

    def _at(self, step: Any, ops: Ops) -> Any:
        return _line(0.0, self.lr, self.warmup_steps, step, ops)

    @property
    def _length(self) -> int:
        return self.warmup_steps + 1


@dataclass(frozen=True)
class _Decay(Schedule):
    lr: float
    decay_steps: int
    end_lr: float = 0.0

    @property
    def _length(self) -> int:
        return self.decay_steps + 1


@dataclass(frozen=True)
class Linear(_Decay):
    """A straight line from `lr` to `end_lr` at `decay_steps`."""

    def _at(self, step: Any, ops: Ops) -> Any:
        return _line(self.lr, self.end_lr, self.decay_steps, step, ops)


@dataclass(frozen=True)
class Cosine(_Decay):
    """Half a cosine from `lr` to `end_lr` at `decay_steps`."""

    def _at(self, step: Any, ops: Ops) -> Any:
        length = self.decay_steps
        if not length or self.lr == self.end_lr:
            return self.end_lr + ops.real(step * 0)
        done, angle = ops.at_most(step, length), _QUARTER_TURN / length
        # As sin² rather than 1 + cos, which in float32 is a fifth off near the end.
        before, after = ops.sin(ops.real(length - done) * angle), ops.sin(ops.real(done) * angle)
        return self.lr * before * before + self.end_lr * after * after


@dataclass(frozen=True)
class Polynomial(_Decay):
    """From `lr` to `end_lr` at `decay_steps`, as the remaining fraction to the `power`."""

    power: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        positive("power", self.power)

    def _at(self, step: Any, ops: Ops) -> Any:
        left = _line(1.0, 0.0, self.decay_steps, step, ops)
        return self.end_lr + (self.lr - self.end_lr) * left**self.power


@dataclass(frozen=True)
class _Endless(Schedule):
    lr: float
    decay_steps: int

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("decay_steps", self.decay_steps, minimum=1)

    def _periods(self, step: Any, ops: Ops, staircase: bool = False) -> Any:
        if staircase:
            return ops.real(step // self.decay_steps)
        return ops.real(step) / self.decay_steps

    @property
    def _length(self) -> int:
        return 5 * self.decay_steps


@dataclass(frozen=True)
class Exponential(_Endless):
    """`lr`, times `decay_rate` every `decay_steps`: smoothly, or at once with `staircase`."""

    decay_rate: float
    staircase: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        positive("decay_rate", self.decay_rate)

    def _at(self, step: Any, ops: Ops) -> Any:
        return self.lr * ops.power(self.decay_rate, self._periods(step, ops, self.staircase))


@dataclass(frozen=True)
class InverseTime(_Endless):
    """`lr / (1 + decay_rate·t)`, with `t = step / decay_steps`, floored with `staircase`."""

    decay_rate: float
    staircase: bool = False

    def _at(self, step: Any, ops: Ops) -> Any:
        return self.lr / (1 + self.decay_rate * self._periods(step, ops, self.staircase))


@dataclass(frozen=True)
class InverseSqrt(_Endless):
    """`lr / √(1 + step / decay_steps)`. After a warmup as long, it is the Transformer's decay."""

    def _at(self, step: Any, ops: Ops) -> Any:
        return self.lr * (1 + self._periods(step, ops)) ** -0.5


@dataclass(frozen=True)
class Triangular(_Endless):
    """A triangle wave: `lr` at 0, `max_lr` at `decay_steps`, `lr` at twice that."""

    max_lr: float

    def _at(self, step: Any, ops: Ops) -> Any:
        from_peak = abs(step % (2 * self.decay_steps) - self.decay_steps)
        return _line(self.max_lr, self.lr, self.decay_steps, from_peak, ops)


@dataclass(frozen=True)
class Sawtooth(Schedule):
    """Cycles that each run from `lr` on their first step to `end_lr` on their last."""

    lr: float
    cycle_steps: int
    end_lr: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        whole("cycle_steps", self.cycle_steps, minimum=1)

    def _at(self, step: Any, ops: Ops) -> Any:
        return _line(
            self.lr, self.end_lr, max(self.cycle_steps - 1, 1), step % self.cycle_steps, ops
        )

    @property
    def _length(self) -> int:
        return 4 * self.cycle_steps


@dataclass(frozen=True)
class _Function(Schedule):
    """A user's function of the step."""

    function: Callable[[Any], Any]

    def _at(self, step: Any, ops: Ops) -> Any:
        if ops is SCALAR:
            return as_rate(self.function(step))
        if type(step).__module__ == "numpy":  # one at a time, so that it may use `if`
            import numpy as np

            return np.vectorize(self, otypes=[float])(step)
        return self.function(step) + ops.real(step * 0)

    @property
    def _length(self) -> int:
        return _UNKNOWN_LENGTH

    def __repr__(self) -> str:
        return repr(self.function)


def as_schedule(schedule: Any) -> Schedule:
    """A schedule from a schedule, a number or a function of the step."""
    if isinstance(schedule, Schedule):
        return schedule
    if is_number(schedule):
        return Constant(schedule)
    if callable(schedule) and not isinstance(schedule, type):
        return _Function(schedule)
    raise FieldError(
        "schedule",
        "a number, a function of the step or one of lrlog.schedules "
        "(a logger also takes lrlog.Recipe.load(path))",
        schedule,
    )


def _line(start: float, end: float, length: int, step: Any, ops: Ops) -> Any:
    """From `start` to `end` at `length`. Weighing both ends makes it exact at each."""
    if not length or start == end:
        return end + ops.real(step * 0)
    done = ops.at_most(step, length)
    return start * (ops.real(length - done) / length) + end * (ops.real(done) / length)
