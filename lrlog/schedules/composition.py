"""`Chain`, the one combinator, and the shapes that are chains of simpler ones."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lrlog.checks import FieldError, number, positive, whole
from lrlog.schedules.base import Schedule
from lrlog.schedules.curves import (
    Constant,
    Cosine,
    Linear,
    LinearWarmup,
    Polynomial,
    as_schedule,
)
from lrlog.schedules.ops import Ops

_LAST_STEP = 2**31 - 1  # Keras counts in int32 on JAX and torch


@dataclass(frozen=True)
class Chain(Schedule):
    """One phase after another: `schedules[i + 1]` takes over at step `boundaries[i]`.

    A phase is a schedule, a number or a function. It counts from its own step 0, or from
    `offsets[i]`. A phase of length 0 is absent.
    """

    schedules: Sequence[Any]
    boundaries: Sequence[int]
    offsets: Sequence[int] = ()

    def __post_init__(self) -> None:
        schedules = tuple(map(as_schedule, _listed("schedules", self.schedules)))
        boundaries = _boundaries(self.boundaries, "schedules", len(schedules))
        offsets = tuple(whole("offsets", offset) for offset in _listed("offsets", self.offsets))
        if offsets and len(offsets) != len(schedules):
            raise FieldError("offsets", f"{len(schedules)} steps, one for each phase", offsets)
        self._set("schedules", schedules)
        self._set("boundaries", boundaries)
        self._set("offsets", offsets if any(offsets) else ())
        parts = itertools.zip_longest(schedules, (0, *boundaries), offsets, fillvalue=0)
        self._parts: list[tuple[Any, int]]
        self._set("_parts", [(s._at, offset - start) for s, start, offset in parts])  # type: ignore[union-attr]

    def _at(self, step: Any, ops: Ops) -> Any:
        return ops.branch(step, self.boundaries, self._parts, ops)

    @property
    def _length(self) -> int:
        start, last = self._phases()[-1]
        return start + (start // 4 + 1 if start and isinstance(last, Constant) else last._length)

    def _phases(self) -> list[tuple[int, Schedule]]:
        offsets = self.offsets or [0] * len(self.schedules)
        starts, ends = (0, *self.boundaries), (*self.boundaries, _LAST_STEP)
        phases: dict[int, Schedule] = {}
        for schedule, start, end, offset in zip(self.schedules, starts, ends, offsets, strict=True):
            for own_start, curve in schedule._phases():
                if (first := start + max(own_start - offset, 0)) < end:
                    phases[first] = curve
        return list(phases.items())


@dataclass(frozen=True)
class _Chained(Schedule):
    """A named shape that is built as a chain."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._chain: Schedule
        self._set("_chain", self._build())

    @abstractmethod
    def _build(self) -> Schedule:
        """Check the remaining arguments, and build the chain."""

    def _at(self, step: Any, ops: Ops) -> Any:
        return self._chain._at(step, ops)

    @property
    def _length(self) -> int:
        return self._chain._length

    def _phases(self) -> list[tuple[int, Schedule]]:
        return self._chain._phases()


@dataclass(frozen=True)
class Piecewise(_Chained):
    """`values[i]`, where `i` boundaries lie below the step: a boundary has the old value."""

    boundaries: Sequence[int]
    values: Sequence[float]

    def _build(self) -> Schedule:
        self._set("values", tuple(number("values", v) for v in _listed("values", self.values)))
        self._set("boundaries", _boundaries(self.boundaries, "values", len(self.values)))
        return Chain(self.values, [boundary + 1 for boundary in self.boundaries])


@dataclass(frozen=True)
class Zaremba(_Chained):
    """`lr`, divided by `decay_rate` after each boundary. Constant if either is missing."""

    lr: float
    boundaries: Sequence[int] | None = None
    decay_rate: float | None = None

    def _build(self) -> Schedule:
        if self.boundaries is not None:
            self._set("boundaries", _boundaries(self.boundaries))
        if self.decay_rate is not None:
            self._set("decay_rate", positive("decay_rate", self.decay_rate))
        if self.boundaries is None or self.decay_rate is None:
            return Constant(self.lr)
        values = [self.lr / self.decay_rate**i for i in range(len(self.boundaries) + 1)]
        return Piecewise(self.boundaries, values)


@dataclass(frozen=True)
class CosineRestarts(_Chained):
    """Half cosines from `lr` to `end_lr`, the first of `cycle_steps`.

    Each cycle is `cycle_mult` times as long as the last, and `peak_mult` times as high.
    """

    lr: float
    cycle_steps: int
    end_lr: float = 0.0
    cycle_mult: float = 1.0
    peak_mult: float = 1.0

    def _build(self) -> Schedule:
        whole("cycle_steps", self.cycle_steps, minimum=1)
        if not 0 < self.peak_mult <= 1:
            raise FieldError("peak_mult", "above 0 and at most 1", self.peak_mult)
        if self.cycle_mult == 1:
            return Cosine(1.0, self.cycle_steps)
        if self.cycle_mult < 1.05:  # or the cycles would be too many to trace
            raise FieldError("cycle_mult", "1, or 1.05 or more", self.cycle_mult)
        # Restarts are listed as integers: a logarithm in float32 misses some.
        starts, length = [0, self.cycle_steps], float(self.cycle_steps)
        end = length
        while (end := end + (length := length * self.cycle_mult)) < _LAST_STEP:
            starts.append(round(end))
        cycles = [
            Cosine(self.peak_mult**i, stop - start)
            for i, (start, stop) in enumerate(itertools.pairwise(starts))
        ]
        return Chain(cycles, starts[1:-1])

    def _at(self, step: Any, ops: Ops) -> Any:
        if self.cycle_mult == 1:
            peak = ops.power(self.peak_mult, ops.real(step // self.cycle_steps))
            height = peak * self._chain._at(step % self.cycle_steps, ops)
        else:
            height = self._chain._at(step, ops)
        return self.end_lr + (self.lr - self.end_lr) * height

    @property
    def _length(self) -> int:
        return round(self.cycle_steps * sum(self.cycle_mult**i for i in range(3)))

    def _phases(self) -> list[tuple[int, Schedule]]:
        return [(0, self)]


@dataclass(frozen=True)
class OneCycle(_Chained):
    """Up a cosine from `lr / div_factor` to `lr`, then down to `final_div_factor` times less.

    Like torch's `OneCycleLR`, it reaches its final value on the last of `total_steps`.
    """

    lr: float
    total_steps: int
    warmup_fraction: float = 0.3
    div_factor: float = 25.0
    final_div_factor: float = 1e4

    def _build(self) -> Schedule:
        whole("total_steps", self.total_steps, minimum=1)
        if self.warmup_fraction > 1:
            raise FieldError("warmup_fraction", "between 0 and 1", self.warmup_fraction)
        first = self.lr / positive("div_factor", self.div_factor)
        final = first / positive("final_div_factor", self.final_div_factor)
        peak = max(round(self.warmup_fraction * self.total_steps) - 1, 0)
        down = Cosine(self.lr, self.total_steps - 1 - peak, final)
        return Chain([Cosine(first, peak, self.lr), down], [peak])


@dataclass(frozen=True)
class WarmupStableDecay(_Chained):
    """A linear warmup, then `lr`, then a decay that reaches `end_lr` at `total_steps`."""

    lr: float
    total_steps: int
    warmup_steps: int
    decay_steps: int
    end_lr: float = 0.0
    decay_shape: Literal["linear", "cosine"] = "linear"

    def _build(self) -> Schedule:
        if self.decay_shape not in ("linear", "cosine"):
            raise FieldError("decay_shape", '"linear" or "cosine"', self.decay_shape)
        if (needed := self.warmup_steps + self.decay_steps) > self.total_steps:
            expected = f"at least warmup_steps + decay_steps ({needed})"
            raise FieldError("total_steps", expected, self.total_steps)
        decay = Linear if self.decay_shape == "linear" else Cosine
        return Chain(
            [
                LinearWarmup(self.lr, self.warmup_steps),
                self.lr,
                decay(self.lr, self.decay_steps, self.end_lr),
            ],
            [self.warmup_steps, self.total_steps - self.decay_steps],
        )


@dataclass(frozen=True)
class PolynomialDecayWithWarmup(_Chained):
    """MLPerf's large-batch schedule. The batch size picks the default peak and warmup."""

    batch_size: int
    steps_per_epoch: int
    train_steps: int
    initial_learning_rate: float | None = None
    end_learning_rate: float | None = None
    warmup_epochs: float | None = None

    def _build(self) -> Schedule:
        size = whole("batch_size", self.batch_size, minimum=1)
        whole("steps_per_epoch", self.steps_per_epoch, minimum=1)
        peak, epochs = (
            (10.0, 5.0) if size < 16_384 else (25.0, 5.0) if size < 32_768 else (31.2, 25.0)
        )
        peak = self._or_default("initial_learning_rate", peak)
        end = self._or_default("end_learning_rate", 1e-4)
        warmup = round(self._or_default("warmup_epochs", epochs) * self.steps_per_epoch)
        if warmup > self.train_steps:
            raise FieldError("train_steps", f"at least the warmup's {warmup}", self.train_steps)
        decay = Polynomial(peak, self.train_steps - warmup + 1, end, power=2)
        return Chain([LinearWarmup(peak, warmup), decay], [warmup])

    def _or_default(self, name: str, default: float) -> float:
        if getattr(self, name) is None:
            return default
        self._set(name, value := number(name, getattr(self, name)))
        return value


def _listed(field: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise FieldError(field, "a list", values)
    return tuple(values)


def _boundaries(values: Any, between: str = "", count: int | None = None) -> tuple[int, ...]:
    boundaries = tuple(whole("boundaries", value) for value in _listed("boundaries", values))
    if list(boundaries) != sorted(boundaries):
        raise FieldError("boundaries", "in rising order", values)
    if count is not None and count != len(boundaries) + 1:
        raise FieldError(
            between, f"{len(boundaries) + 1} in number, one more than boundaries", count
        )
    return boundaries
