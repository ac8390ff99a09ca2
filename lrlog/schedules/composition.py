"""`Chain`, which puts schedules one after another, and the shapes that are built as chains."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lrlog.common.arguments import FieldError, number, one_of, positive, whole
from lrlog.schedules.base import Schedule, Shape, formula_of, place
from lrlog.schedules.curves import (
    Constant,
    Cosine,
    Linear,
    LinearWarmup,
    Polynomial,
    as_schedule,
)
from lrlog.schedules.lengths import REST, Length, Placement, amount_in, as_length, in_order
from lrlog.schedules.ops import Numbers, Ops, Part

_LAST_STEP = 2**31 - 1  # Keras counts updates in int32 on JAX and torch.

# Growing cycles are listed up to `_LAST_STEP`, and each becomes a branch of a traced function.
# With this growth there are fewer than 400.
_MIN_CYCLE_GROWTH = 1.05

_RESTARTS_SHOWN = 3


class _Link(NamedTuple):
    """One schedule of a chain, with the chain's steps that it covers.

    `end` is None for the last schedule. `offset` is the schedule's own step at `start`.
    """

    schedule: Schedule
    start: int
    end: int | None
    offset: int


@dataclass(frozen=True)
class Chain(Shape):
    """One phase after another: `schedules[i + 1]` takes over at step `boundaries[i]`.

    A phase is a schedule, a number or a function of the step. Each phase counts from its own step
    0, or from `offsets[i]` if that is given. A phase of length 0 is skipped.
    """

    schedules: Sequence[Any]
    boundaries: Sequence[Length]
    offsets: Sequence[int] = ()

    def __post_init__(self) -> None:
        schedules = tuple(map(as_schedule, _as_tuple("schedules", self.schedules)))
        boundaries = _as_boundaries(self.boundaries)
        _check_phase_count("schedules", len(schedules), boundaries)
        offsets = tuple(whole("offsets", offset) for offset in _as_tuple("offsets", self.offsets))
        if offsets and len(offsets) != len(schedules):
            raise FieldError("offsets", f"{len(schedules)} steps, one for each phase", offsets)
        self._set("schedules", schedules)
        self._set("boundaries", boundaries)
        self._set("offsets", offsets if any(offsets) else ())
        super().__post_init__()

    def _finish(self) -> None:
        links = self._links(self.boundaries)
        parts = [(formula_of(link.schedule), link.offset - link.start) for link in links]
        self._parts: list[Part]  # A type checker cannot see what `_set` defines.
        self._set("_parts", parts)

    def _links(self, boundaries: Sequence[Any]) -> list[_Link]:
        """Pair each schedule with its steps, given the chain's boundaries in updates."""
        starts = [0, *boundaries]
        ends = [*boundaries, None]
        offsets = self.offsets or [0] * len(self.schedules)
        return list(map(_Link, self.schedules, starts, ends, offsets))

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return ops.branch(step, self.boundaries, self._parts, ops)  # type: ignore[arg-type]

    def _length(self) -> int | None:
        last = self._links(self.boundaries)[-1]
        if last.schedule.length is None:
            return None
        return last.start + max(last.schedule.length - last.offset, 0)

    def _span(self) -> int:
        start, curve = self.phases()[-1]
        if start and isinstance(curve, Constant):
            # A flat tail has no length, so show it for a quarter of the steps that lead up to it.
            return start + start // 4 + 1
        return start + curve.span

    def _phases(self) -> list[tuple[int, Schedule]]:
        # Of phases that start on the same step, the last one replaces the others.
        curves_by_start: dict[int, Schedule] = {}
        for link in self._links(self.boundaries):
            for inner_start, curve in link.schedule.phases():
                start = link.start + max(inner_start - link.offset, 0)
                if link.end is None or start < link.end:
                    curves_by_start[start] = curve
        return list(curves_by_start.items())

    def _contents(self) -> Iterator[Length | Schedule]:
        return iter((*self.schedules, *self.boundaries))

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        boundaries = [max(step, 0) for step in placement.boundaries(self.boundaries)]
        written_starts = [0, *self.boundaries]
        schedules = []
        for link, written_start in zip(self._links(boundaries), written_starts, strict=True):
            phase = placement.phase(link.start, link.end, link.offset, written_start)
            schedules.append(place(link.schedule, phase))
        return {"schedules": schedules, "boundaries": boundaries}


@dataclass(frozen=True)
class _Chained(Shape):
    """A shape with a name and arguments of its own, which delegates to a chain that it builds."""

    def _finish(self) -> None:
        self._chain: Schedule  # A type checker cannot see what `_set` defines.
        self._set("_chain", self._build())

    @abstractmethod
    def _build(self) -> Schedule:
        """Check the remaining arguments, and build the chain."""

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return formula_of(self._chain)(step, ops)

    def _length(self) -> int | None:
        return self._chain.length

    def _span(self) -> int:
        return self._chain.span

    def _phases(self) -> list[tuple[int, Schedule]]:
        return self._chain.phases()


class _Stepped(_Chained):
    """A shape that holds one rate after another, and changes after each of its `boundaries`."""

    boundaries: Sequence[Length] | None

    def __post_init__(self) -> None:
        if self.boundaries is not None:
            self._set("boundaries", _as_boundaries(self.boundaries))
        super().__post_init__()

    def _contents(self) -> Iterator[Length]:
        return iter(self.boundaries or ())

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        # A boundary in updates is the last update at the old rate, but an open boundary such as
        # "30 epochs" is the first at the new rate. So an open boundary moves back by one.
        steps = placement.boundaries(self.boundaries or (), shift=-1)
        passed = sum(step < 0 for step in steps)  # These boundaries lie before the shape's start.
        return {"boundaries": steps[passed:], **self._rates_after(passed)}

    @abstractmethod
    def _rates_after(self, passed: int) -> dict[str, Any]:
        """Return the fields that change when the first `passed` boundaries lie before step 0."""


@dataclass(frozen=True)
class Piecewise(_Stepped):
    """Constant `values`, one after another, with a change after each of the `boundaries`.

    A boundary in updates is the last step that has the old value, as in Keras. So there is one
    more value than there are boundaries.
    """

    boundaries: Sequence[Length]
    values: Sequence[float]

    def __post_init__(self) -> None:
        values = tuple(number("values", value) for value in _as_tuple("values", self.values))
        boundaries = _as_boundaries(self.boundaries)
        _check_phase_count("values", len(values), boundaries)
        self._set("values", values)
        self._set("boundaries", boundaries)
        super().__post_init__()

    def _build(self) -> Schedule:
        return Chain(self.values, [int(boundary) + 1 for boundary in self.boundaries])

    def _rates_after(self, passed: int) -> dict[str, Any]:
        return {"values": self.values[passed:]}


@dataclass(frozen=True)
class Zaremba(_Stepped):
    """The rate `lr`, divided by `decay_rate` after each of the `boundaries`.

    Without `boundaries` or without `decay_rate`, the rate stays at `lr`.
    """

    lr: float
    boundaries: Sequence[Length] | None = None
    decay_rate: float | None = None

    def _build(self) -> Schedule:
        if self.decay_rate is not None:
            self._set("decay_rate", positive("decay_rate", self.decay_rate))
        if self.boundaries is None or self.decay_rate is None:
            return Constant(self.lr)
        values = [self.lr / self.decay_rate**drops for drops in range(len(self.boundaries) + 1)]
        return Piecewise(self.boundaries, values)

    def _rates_after(self, passed: int) -> dict[str, Any]:
        divisor = 1 if self.decay_rate is None else positive("decay_rate", self.decay_rate)
        return {"lr": self.lr / divisor**passed}


@dataclass(frozen=True)
class CosineRestarts(_Chained):
    """Endless cycles, each half a cosine down to `end_lr`.

    The first cycle starts at `lr` and lasts `cycle_steps`. Each later one is `cycle_mult` times as
    long as the one before, and starts `peak_mult` times as far above `end_lr`. `cycle_mult` is 1,
    or 1.05 or more.
    """

    lr: float
    cycle_steps: Length
    end_lr: float = 0.0
    cycle_mult: float = 1.0
    peak_mult: float = 1.0

    def _build(self) -> Schedule:
        """Build the relative height, which is 1 at `lr` and 0 at `end_lr`. `_at` scales it.

        If the cycles have equal lengths, this is one cycle, which `_at` repeats. If they grow, it
        is a chain of all of them.
        """
        whole("cycle_steps", self.cycle_steps, minimum=1)
        if not 0 < self.peak_mult <= 1:
            raise FieldError("peak_mult", "above 0 and at most 1", self.peak_mult)
        if self.cycle_mult == 1:
            return Cosine(1.0, self.cycle_steps)
        if self.cycle_mult < _MIN_CYCLE_GROWTH:
            raise FieldError("cycle_mult", f"1, or {_MIN_CYCLE_GROWTH} or more", self.cycle_mult)

        edges = self._cycle_edges()
        cycles = [
            Cosine(self.peak_mult**index, end - start)
            for index, (start, end) in enumerate(itertools.pairwise(edges))
        ]
        return Chain(cycles, edges[1:-1])

    def _cycle_edges(self) -> list[int]:
        """List step 0 and the step at which each growing cycle ends.

        A logarithm could find the cycle of a step, but in float32 it misses some restarts.
        """
        edges = [0, int(self.cycle_steps)]
        length = float(self.cycle_steps) * self.cycle_mult
        end = float(self.cycle_steps) + length
        while end < _LAST_STEP:
            edges.append(round(end))
            length *= self.cycle_mult
            end += length
        return edges

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        height_at = super()._at
        if self.cycle_mult == 1:
            cycles_done = ops.to_float(step // self.cycle_steps)
            peak = ops.power(self.peak_mult, cycles_done)
            height = peak * height_at(step % self.cycle_steps, ops)
        else:
            height = height_at(step, ops)
        return self.end_lr + (self.lr - self.end_lr) * height

    def _length(self) -> None:
        return None

    def _span(self) -> int:
        relative_lengths = [self.cycle_mult**index for index in range(_RESTARTS_SHOWN)]
        return round(int(self.cycle_steps) * sum(relative_lengths))

    def _phases(self) -> list[tuple[int, Schedule]]:
        return [(0, self)]


@dataclass(frozen=True)
class OneCycle(_Chained):
    """A cosine up from `lr / div_factor` to `lr`, and a cosine down from there.

    The rise takes `warmup_fraction` of `total_steps`. The final rate is the first one divided by
    `final_div_factor`. As in torch's `OneCycleLR`, the last of the `total_steps` updates has it.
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
        first_lr = self.lr / positive("div_factor", self.div_factor)
        final_lr = first_lr / positive("final_div_factor", self.final_div_factor)
        peak_step = max(round(self.warmup_fraction * total) - 1, 0)
        rise = Cosine(first_lr, peak_step, self.lr)
        fall = Cosine(self.lr, total - 1 - peak_step, final_lr)
        return Chain([rise, fall], [peak_step])


@dataclass(frozen=True)
class WarmupStableDecay(_Chained):
    """A ramp from 0 to `lr` over `warmup_steps`, a stretch at `lr`, and a decay to `end_lr`.

    The decay lasts `decay_steps`, which is required. It ends at `total_steps`, which by default is
    the end of the run. `decay_shape` is "linear" or "cosine".
    """

    lr: float
    total_steps: Length = REST
    warmup_steps: Length = 0
    # A field after one with a default needs a default too. The check of lengths refuses None.
    decay_steps: Length = None  # type: ignore[assignment]
    end_lr: float = 0.0
    decay_shape: Literal["linear", "cosine"] = "linear"

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        """Resolve the lengths. In a run that is too short, keep the warmup and cut the decay.

        If the warmup alone fills the run, `total_steps` grows to hold it and one update of decay.
        """
        if amount_in("%", self.warmup_steps) + amount_in("%", self.decay_steps) > 100:
            raise FieldError("decay_steps", "at most what warmup_steps leaves", self.decay_steps)
        lengths = super()._resolved_fields(placement)
        room_for_decay = max(lengths["total_steps"] - lengths["warmup_steps"], 1)
        decay = min(lengths["decay_steps"], room_for_decay)
        total = max(lengths["total_steps"], lengths["warmup_steps"] + decay)
        return lengths | {"total_steps": total, "decay_steps": decay}

    def _build(self) -> Schedule:
        self._set("decay_shape", one_of("decay_shape", self.decay_shape, ("linear", "cosine")))
        warmup_steps = int(self.warmup_steps)
        decay_start = int(self.total_steps) - int(self.decay_steps)
        if decay_start < warmup_steps:
            needed = warmup_steps + int(self.decay_steps)
            expected = f"at least warmup_steps + decay_steps ({needed})"
            raise FieldError("total_steps", expected, self.total_steps)

        decay_class = Linear if self.decay_shape == "linear" else Cosine
        warmup = LinearWarmup(self.lr, warmup_steps)
        decay = decay_class(self.lr, self.decay_steps, self.end_lr)
        return Chain([warmup, self.lr, decay], [warmup_steps, decay_start])


@dataclass(frozen=True)
class PolynomialDecayWithWarmup(_Chained):
    """MLPerf's schedule for large batches: a straight warmup, and then a quadratic decay.

    The batch size picks the default peak and warmup:

    | `batch_size` | `initial_learning_rate`, the peak | `warmup_epochs` |
    |---|---|---|
    | Below 16,384 | 10 | 5 |
    | Below 32,768 | 25 | 5 |
    | Any other | 31.2 | 25 |

    `end_learning_rate` is 1e-4 by default. Only None selects a default, so 0 means 0.
    """

    batch_size: int
    steps_per_epoch: int
    train_steps: int
    initial_learning_rate: float | None = None
    end_learning_rate: float | None = None
    warmup_epochs: float | None = None

    def _build(self) -> Schedule:
        whole("batch_size", self.batch_size, minimum=1)
        whole("steps_per_epoch", self.steps_per_epoch, minimum=1)
        default_peak, default_warmup_epochs = _mlperf_defaults(self.batch_size)
        peak = self._checked_or_default("initial_learning_rate", default_peak)
        end_lr = self._checked_or_default("end_learning_rate", 1e-4)
        warmup_epochs = self._checked_or_default("warmup_epochs", default_warmup_epochs)

        warmup = round(warmup_epochs * self.steps_per_epoch)
        if warmup > self.train_steps:
            raise FieldError("train_steps", f"at least the warmup's {warmup}", self.train_steps)
        # As in MLPerf's code, the decay ends one update after `train_steps`.
        decay = Polynomial(peak, self.train_steps - warmup + 1, end_lr, power=2)
        return Chain([LinearWarmup(peak, warmup), decay], [warmup])

    def _checked_or_default(self, name: str, default: float) -> float:
        """Return an optional field's value, which is checked and stored as a float if given."""
        if getattr(self, name) is None:
            return default
        value = number(name, getattr(self, name))
        self._set(name, value)
        return value


def _mlperf_defaults(batch_size: int) -> tuple[float, float]:
    """Return the peak rate and the epochs of warmup that MLPerf's ResNet uses at a batch size."""
    if batch_size < 16_384:
        return 10.0, 5.0
    if batch_size < 32_768:
        return 25.0, 5.0
    return 31.2, 25.0


def _as_tuple(field: str, values: object) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise FieldError(field, "a list", values)
    return tuple(values)


def _as_boundaries(values: object) -> tuple[Length, ...]:
    boundaries = tuple(as_length("boundaries", value) for value in _as_tuple("boundaries", values))
    if not in_order(boundaries):
        raise FieldError("boundaries", "in rising order", values)
    return boundaries


def _check_phase_count(field: str, count: int, boundaries: Sequence[Length]) -> None:
    needed = len(boundaries) + 1
    if count != needed:
        raise FieldError(field, f"{needed} in number, one more than boundaries", count)
