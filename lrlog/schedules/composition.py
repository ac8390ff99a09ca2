"""`Chain`, the one combinator, and the shapes that are chains of simpler ones."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lrlog.common.arguments import FieldError, number, one_of, positive, whole
from lrlog.schedules.base import Schedule, Shape, formula_of
from lrlog.schedules.curves import (
    Constant,
    Cosine,
    Linear,
    LinearWarmup,
    Polynomial,
    as_schedule,
)
from lrlog.schedules.lengths import REST, Length, Placement, as_length, in_order, percent
from lrlog.schedules.ops import Ops

_LAST_STEP = 2**31 - 1  # Keras counts in int32 on JAX and torch


@dataclass(frozen=True)
class Chain(Shape):
    """One phase after another: `schedules[i + 1]` takes over at step `boundaries[i]`.

    A phase is a schedule, a number or a function. It counts from its own step 0, or from
    `offsets[i]`. A phase of length 0 is absent.
    """

    schedules: Sequence[Any]
    boundaries: Sequence[Length]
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
        super().__post_init__()

    def _finish(self) -> None:
        self._parts: list[tuple[Any, int]]
        parts = [(formula_of(phase), offset - start) for phase, start, _, offset in self._places()]
        self._set("_parts", parts)

    def _at(self, step: Any, ops: Ops) -> Any:
        return ops.branch(step, self.boundaries, self._parts, ops)

    def _length(self) -> int | None:
        *_, (last, start, _, offset) = self._places()
        return None if (length := last.length) is None else start + max(length - offset, 0)

    @property
    def span(self) -> int:
        start, last = self.phases()[-1]
        return start + (start // 4 + 1 if start and isinstance(last, Constant) else last.span)

    def phases(self) -> list[tuple[int, Schedule]]:
        phases: dict[int, Schedule] = {}
        for schedule, start, end, offset in self._places():
            for own_start, curve in schedule.phases():
                first = start + max(own_start - offset, 0)
                if end is None or first < end:
                    phases[first] = curve
        return list(phases.items())

    def _places(self, boundaries: Any = None) -> Iterator[tuple[Schedule, int, int | None, int]]:
        """Each phase with its start, end and offset."""
        edges = self.boundaries if boundaries is None else boundaries
        offsets = self.offsets or [0] * len(self.schedules)
        return zip(self.schedules, (0, *edges), (*edges, None), offsets, strict=True)

    def _contents(self) -> Iterator[Length | Schedule]:
        return iter((*self.schedules, *self.boundaries))

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        boundaries = [max(step, 0) for step in placement.boundaries(self.boundaries)]
        places = zip(self._places(boundaries), (0, *self.boundaries), strict=True)
        schedules = [
            schedule._within(placement.phase(start, end, offset, written))
            for (schedule, start, end, offset), written in places
        ]
        return {"schedules": schedules, "boundaries": boundaries}


@dataclass(frozen=True)
class _Chained(Shape):
    """A named shape that is built as a chain."""

    def _finish(self) -> None:
        self._chain: Schedule
        self._set("_chain", self._build())

    @abstractmethod
    def _build(self) -> Schedule:
        """Check the remaining arguments, and build the chain."""

    def _at(self, step: Any, ops: Ops) -> Any:
        return self._chain._at(step, ops)

    def _length(self) -> int | None:
        return self._chain.length

    @property
    def span(self) -> int:
        return self._chain.span

    def phases(self) -> list[tuple[int, Schedule]]:
        return self._chain.phases()


class _Stepped(_Chained):
    """One whose lengths are its `boundaries`."""

    boundaries: Any

    def __post_init__(self) -> None:
        if self.boundaries is not None:
            self._set("boundaries", _boundaries(self.boundaries))
        super().__post_init__()

    def _contents(self) -> Iterator[Length]:
        return iter(self.boundaries or ())

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        # A boundary in updates still has the old value, so it is the update before its place.
        steps = placement.boundaries(self.boundaries, shift=-1)
        passed = sum(step < 0 for step in steps)
        return {"boundaries": steps[passed:], **self._after(passed)}

    @abstractmethod
    def _after(self, passed: int) -> dict[str, Any]:
        """The fields that differ once so many boundaries lie before its step 0."""


@dataclass(frozen=True)
class Piecewise(_Stepped):
    """`values[i]`, where `i` of the `boundaries` lie below the step: one has the old value."""

    boundaries: Sequence[Length]
    values: Sequence[float]

    def __post_init__(self) -> None:
        self._set("values", tuple(number("values", v) for v in _listed("values", self.values)))
        self._set("boundaries", _boundaries(self.boundaries, "values", len(self.values)))
        super().__post_init__()

    def _build(self) -> Schedule:
        return Chain(self.values, [int(boundary) + 1 for boundary in self.boundaries])

    def _after(self, passed: int) -> dict[str, Any]:
        return {"values": self.values[passed:]}


@dataclass(frozen=True)
class Zaremba(_Stepped):
    """`lr`, divided by `decay_rate` after each of `boundaries`. Constant if either is missing."""

    lr: float
    boundaries: Sequence[Length] | None = None
    decay_rate: float | None = None

    def _build(self) -> Schedule:
        if self.decay_rate is not None:
            self._set("decay_rate", positive("decay_rate", self.decay_rate))
        if self.boundaries is None or self.decay_rate is None:
            return Constant(self.lr)
        values = [self.lr / self.decay_rate**i for i in range(len(self.boundaries) + 1)]
        return Piecewise(self.boundaries, values)

    def _after(self, passed: int) -> dict[str, Any]:
        rate = 1 if self.decay_rate is None else positive("decay_rate", self.decay_rate)
        return {"lr": self.lr / rate**passed}


@dataclass(frozen=True)
class CosineRestarts(_Chained):
    """Half cosines from `lr` to `end_lr`, the first of `cycle_steps`.

    Each cycle is `cycle_mult` (1, or 1.05 or more) times as long as the last, and
    `peak_mult` times as high.
    """

    lr: float
    cycle_steps: Length
    end_lr: float = 0.0
    cycle_mult: float = 1.0
    peak_mult: float = 1.0

    def _build(self) -> Schedule:
        first = whole("cycle_steps", self.cycle_steps, minimum=1)
        if not 0 < self.peak_mult <= 1:
            raise FieldError("peak_mult", "above 0 and at most 1", self.peak_mult)
        if self.cycle_mult == 1:
            return Cosine(1.0, self.cycle_steps)
        if self.cycle_mult < 1.05:  # or the cycles would be too many to trace
            raise FieldError("cycle_mult", "1, or 1.05 or more", self.cycle_mult)
        # Restarts are listed as integers: a logarithm in float32 misses some.
        starts, length = [0, first], float(first)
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

    def _length(self) -> None:
        return None

    @property
    def span(self) -> int:
        return round(int(self.cycle_steps) * sum(self.cycle_mult**i for i in range(3)))

    def phases(self) -> list[tuple[int, Schedule]]:
        return [(0, self)]


@dataclass(frozen=True)
class OneCycle(_Chained):
    """Up a cosine from `lr / div_factor` to `lr`, then down to `final_div_factor` times less.

    Like torch's `OneCycleLR`, it reaches its final value on the last of `total_steps`.
    """

    lr: float
    total_steps: Length = REST
    warmup_fraction: float = 0.3
    div_factor: float = 25.0
    final_div_factor: float = 1e4

    def _build(self) -> Schedule:
        total = whole("total_steps", self.total_steps, minimum=1)
        if self.warmup_fraction > 1:
            raise FieldError("warmup_fraction", "between 0 and 1", self.warmup_fraction)
        first = self.lr / positive("div_factor", self.div_factor)
        final = first / positive("final_div_factor", self.final_div_factor)
        peak = max(round(self.warmup_fraction * total) - 1, 0)
        down = Cosine(self.lr, total - 1 - peak, final)
        return Chain([Cosine(first, peak, self.lr), down], [peak])


@dataclass(frozen=True)
class WarmupStableDecay(_Chained):
    """A ramp of `warmup_steps`, then `lr`, then `decay_steps` that end at `end_lr`.

    They end at `total_steps`: by default, the end of the run.
    """

    lr: float
    total_steps: Length = REST
    warmup_steps: Length = 0
    decay_steps: Length = None  # type: ignore[assignment]  # required, but after a default
    end_lr: float = 0.0
    decay_shape: Literal["linear", "cosine"] = "linear"

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        """In a run that is too short, the warmup stays as it is and the decay gives way."""
        if percent(self.warmup_steps) + percent(self.decay_steps) > 100:
            raise FieldError("decay_steps", "at most what warmup_steps leaves", self.decay_steps)
        total, warmup, decay = super()._resolved_fields(placement).values()
        decay = min(decay, max(total - warmup, min(decay, 1)))
        total = max(total, warmup + decay)
        return {"total_steps": total, "warmup_steps": warmup, "decay_steps": decay}

    def _build(self) -> Schedule:
        self._set("decay_shape", one_of("decay_shape", self.decay_shape, ("linear", "cosine")))
        total, decaying = int(self.total_steps), int(self.decay_steps)
        if (needed := int(self.warmup_steps) + decaying) > total:
            expected = f"at least warmup_steps + decay_steps ({needed})"
            raise FieldError("total_steps", expected, self.total_steps)
        decay = Linear if self.decay_shape == "linear" else Cosine
        return Chain(
            [
                LinearWarmup(self.lr, self.warmup_steps),
                self.lr,
                decay(self.lr, self.decay_steps, self.end_lr),
            ],
            [self.warmup_steps, total - decaying],
        )


@dataclass(frozen=True)
class PolynomialDecayWithWarmup(_Chained):
    """MLPerf's large-batch schedule. The batch size picks the default peak and warmup.

    It peaks at 10 after 5 epochs for batches below 16,384, at 25 after 5 below 32,768, and at 31.2
    after 25 otherwise, and ends at 1e-4. An end rate or a warmup of 0 is taken at its word.
    """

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


def _boundaries(values: Any, between: str = "", count: int | None = None) -> tuple[Length, ...]:
    boundaries = tuple(as_length("boundaries", value) for value in _listed("boundaries", values))
    if not in_order(boundaries):
        raise FieldError("boundaries", "in rising order", values)
    if count is not None and count != len(boundaries) + 1:
        raise FieldError(
            between, f"{len(boundaries) + 1} in number, one more than boundaries", count
        )
    return boundaries
