"""The formulas. Each is written here once, and is called only when its lengths are numbers."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lrlog.common.arguments import FieldError, is_number, positive, whole
from lrlog.schedules.base import Schedule, Shape, saved
from lrlog.schedules.base import is_pure as is_pure
from lrlog.schedules.lengths import REST, Length
from lrlog.schedules.ops import Ops, line, prepare

_QUARTER_TURN = math.pi / 2


@dataclass(frozen=True)
class Constant(Shape):
    """`lr` at every step."""

    lr: float

    def _length(self) -> int:
        return 0

    def _at(self, step: Any, ops: Ops) -> Any:
        return self.lr + ops.real(step * 0)

    @property
    def span(self) -> int:
        return 1000


@dataclass(frozen=True)
class LinearWarmup(Shape):
    """A straight line from 0 to `lr` at `warmup_steps`."""

    lr: float
    warmup_steps: Length

    def _at(self, step: Any, ops: Ops) -> Any:
        return line(0.0, self.lr, self.warmup_steps, step, ops)

    def _length(self) -> int:
        return int(self.warmup_steps)


@dataclass(frozen=True)
class _Decay(Shape):
    lr: float
    decay_steps: Length = REST
    end_lr: float = 0.0

    def _length(self) -> int:
        return int(self.decay_steps)


@dataclass(frozen=True)
class Linear(_Decay):
    """A straight line from `lr` to `end_lr` at `decay_steps`: by default, the end of the run."""

    def _at(self, step: Any, ops: Ops) -> Any:
        return line(self.lr, self.end_lr, self.decay_steps, step, ops)


@dataclass(frozen=True)
class Cosine(_Decay):
    """Half a cosine from `lr` to `end_lr` at `decay_steps`: by default, the end of the run."""

    def _at(self, step: Any, ops: Ops) -> Any:
        length: Any = self.decay_steps
        if not length or self.lr == self.end_lr:
            return self.end_lr + ops.real(step * 0)
        done, angle = ops.at_most(step, length), _QUARTER_TURN / length
        # As sin² rather than 1 + cos, which in float32 is a fifth off near the end.
        before, after = ops.sin(ops.real(length - done) * angle), ops.sin(ops.real(done) * angle)
        return self.lr * before * before + self.end_lr * after * after


@dataclass(frozen=True)
class CosineCycles(_Decay):
    """`cycles` half cosines from `lr` to `end_lr`, which share `decay_steps` equally."""

    cycles: int = 1

    def _finish(self) -> None:
        whole("cycles", self.cycles, minimum=1)

    def _at(self, step: Any, ops: Ops) -> Any:
        length: Any = self.decay_steps
        left = 1 - (self.cycles * line(0.0, 1.0, length, step, ops)) % 1.0
        is_on = ops.real(ops.at_most(length - ops.at_most(step, length), 1))
        return self.end_lr + (self.lr - self.end_lr) * is_on * ops.sin(left * _QUARTER_TURN) ** 2


@dataclass(frozen=True)
class Polynomial(_Decay):
    """From `lr` to `end_lr` at `decay_steps`, as the remaining fraction to the `power`."""

    power: float = 2.0

    def _finish(self) -> None:
        positive("power", self.power)

    def _at(self, step: Any, ops: Ops) -> Any:
        left = line(1.0, 0.0, self.decay_steps, step, ops)
        return self.end_lr + (self.lr - self.end_lr) * left**self.power


@dataclass(frozen=True)
class _Endless(Shape):
    lr: float
    decay_steps: Length

    def _finish(self) -> None:
        whole("decay_steps", self.decay_steps, minimum=1)

    def _periods(self, step: Any, ops: Ops, staircase: bool = False) -> Any:
        if staircase:
            return ops.real(step // self.decay_steps)
        return ops.real(step) / self.decay_steps

    @property
    def span(self) -> int:
        return 5 * int(self.decay_steps)


@dataclass(frozen=True)
class Exponential(_Endless):
    """`lr`, times `decay_rate` every `decay_steps`: smoothly, or at once with `staircase`."""

    decay_rate: float
    staircase: bool = False

    def _finish(self) -> None:
        super()._finish()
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
        return line(self.max_lr, self.lr, self.decay_steps, from_peak, ops)


@dataclass(frozen=True)
class Sawtooth(Shape):
    """Cycles of `cycle_steps`, each from `lr` on its first step to `end_lr` on its last."""

    lr: float
    cycle_steps: Length
    end_lr: float = 0.0

    def _finish(self) -> None:
        whole("cycle_steps", self.cycle_steps, minimum=1)

    def _at(self, step: Any, ops: Ops) -> Any:
        cycle: Any = self.cycle_steps
        return line(self.lr, self.end_lr, max(cycle - 1, 1), step % cycle, ops)

    @property
    def span(self) -> int:
        return 4 * int(self.cycle_steps)


@dataclass(frozen=True)
class _Function(Schedule):
    """A user's function of the step."""

    function: Callable[[Any], Any]

    def __call__(self, step: Any) -> Any:
        return self._at(*prepare(step))

    def _value(self, step: Any) -> Any:
        return self.function(step)

    def to_dict(self) -> dict[str, Any]:
        return saved(self.function)

    def __repr__(self) -> str:
        return repr(self.function)


def as_schedule(schedule: Any) -> Schedule:
    """A schedule from a schedule, a number or a function of the step."""
    if isinstance(schedule, Schedule):
        return schedule
    if is_number(schedule):
        return Constant(schedule)
    if not callable(schedule) or isinstance(schedule, type):
        expected = "a number, a function of the step or one of lrlog.schedules"
        raise FieldError("schedule", expected, schedule)
    try:
        inspect.signature(schedule).bind(0)
    except TypeError:
        raise TypeError(
            "a schedule's function takes the update's number alone, as in lambda step: 0.1; "
            "one of (epoch, lr) belongs in keras.callbacks.LearningRateScheduler"
        ) from None
    except ValueError:  # it has no signature to ask
        pass
    return _Function(schedule)


def as_resolved(schedule: Any) -> Schedule:
    """The same, for a place that cannot learn the run's length."""
    checked = as_schedule(schedule)
    if not checked.is_resolved:
        checked(0)  # raises, with the way out
    return checked
