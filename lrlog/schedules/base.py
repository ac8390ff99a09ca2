"""What a schedule is, and what lrlog's own shapes share."""

import functools
import importlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, NoReturn, overload

from lrlog.common.arguments import as_rate, flag, number, positive, whole
from lrlog.schedules.lengths import Length, Placement, as_length
from lrlog.schedules.ops import SCALAR, Ops, line, prepare

TYPE_KEY = "lr_scheduler_type"
TYPE_NAMES: dict[Any, str] = {}  # filled by the registry
MAX_NESTING = 100  # schedules within schedules

_TRIAL = Placement(10**6, 1000)  # a run with room for any schedule

_CHECKS: dict[Any, Callable[[str, Any], Any]] = {
    int: whole,
    float: number,
    bool: flag,
    Length: as_length,
}


class Schedule(ABC):
    """The learning rate as a function of the 0-based update.

    A subclass writes `__call__`. Once it is registered with `lrlog.register_lr_scheduler`, it saves
    and loads, if it keeps each argument of its constructor in an attribute of the same name.
    """

    is_resolved = True
    """False while a length is still in percent or epochs, or left open."""

    length: int | None = None
    """The number of updates after which the value no longer changes, or None if there is none."""

    _nesting = 0

    @abstractmethod
    def __call__(self, step: Any) -> Any:
        """The rate of update `step`."""

    def with_warmup(self, length: Length, start: float = 0.0) -> "Schedule":
        """This schedule, after a straight ramp to its first value.

        Args:
            length: The ramp's length: a number of updates, `"3%"` or `"2 epochs"`.
            start: The rate of the first update.
        """
        return WithWarmup(self, length, start)

    def resolve(
        self, total_steps: int | None = None, steps_per_epoch: float | None = None
    ) -> "Schedule":
        """The same schedule with every length in updates. A logger does this for you.

        Args:
            total_steps: The run's length in updates.
            steps_per_epoch: The updates in an epoch.
        """
        total = None if total_steps is None else whole("total_steps", total_steps)
        epoch = None if steps_per_epoch is None else positive("steps_per_epoch", steps_per_epoch)
        return self._within(Placement(total, epoch))

    def _repr_svg_(self) -> str | None:
        """A notebook draws it. The charts build on the schedules, so they are named only here."""
        svg: str | None = importlib.import_module("lrlog.charts.notebook").as_svg(self)
        return svg

    def to_dict(self) -> dict[str, Any]:
        """A configuration of plain values, which `lrlog.schedules.from_dict` turns back."""
        return saved(self)

    def phases(self) -> list[tuple[int, "Schedule"]]:
        """The first step of each phase, and its curve."""
        return [(0, self)]

    @property
    def span(self) -> int:
        """How many updates show the shape, even one that has no end."""
        return 1000 if self.length is None else self.length + 1

    def _at(self, step: Any, ops: Ops) -> Any:
        """The formula, for a `step` that is never negative."""
        if ops is SCALAR:
            return as_rate(self._value(int(step)))  # a stretched clock has fractions
        if type(step).__module__ == "numpy":  # one at a time, so that it may use `if`
            import numpy as np

            return np.vectorize(lambda one: Schedule._at(self, int(one), SCALAR), otypes=[float])(
                step
            )
        return self._value(step) + ops.real(step * 0)

    def _value(self, step: Any) -> Any:
        return self(step)

    def _within(self, placement: Placement) -> "Schedule":
        return self

    def _open_lengths(self) -> Iterator[str]:
        """The lengths that only the run can turn into numbers, however deeply they are nested."""
        return iter(())


@dataclass(frozen=True)
class Shape(Schedule):
    """One of lrlog's own: a checked, immutable value, whose one formula serves tensors too."""

    def __post_init__(self) -> None:
        """Check each field by its type: no length or rate may be negative."""
        for field in fields(self):
            if check := _CHECKS.get(field.type):
                self._set(field.name, check(field.name, getattr(self, field.name)))
        parts = list(self._contents())
        inner = [part for part in parts if isinstance(part, Schedule)]
        if inner:
            self._set("_nesting", 1 + max(part._nesting for part in inner))
            if self._nesting > MAX_NESTING:
                raise too_deep()
        if any(isinstance(part, str) for part in parts) or not all(s.is_resolved for s in inner):
            self._set("is_resolved", False)
            self._set("_at", functools.partial(_refuse, repr(self)))
            self._within(_TRIAL)  # which finds a bad argument now
        else:
            self._finish()

    @overload
    def __call__(self, step: int) -> float: ...
    @overload
    def __call__(self, step: Any) -> Any: ...

    def __call__(self, step: Any = None) -> Any:
        """A float for an int; for an array or traced tensor of steps, one of the same kind."""
        if type(step) is int and step >= 0:
            return self._at(step, SCALAR)
        return self._at(*prepare(step))

    @abstractmethod
    def _at(self, step: Any, ops: Ops) -> Any: ...

    @property
    def length(self) -> int | None:  # type: ignore[override]  # a user's class may assign its own
        return self._length() if self.is_resolved else None

    def _length(self) -> int | None:
        return None

    def _finish(self) -> None:
        """Check and prepare the rest, now that every length is a number."""

    def _contents(self) -> Iterator[Length | Schedule]:
        """Its lengths, and the schedules within it."""
        return (getattr(self, field.name) for field in fields(self) if field.type == Length)

    def _within(self, placement: Placement) -> Schedule:
        return self if self.is_resolved else replace(self, **self._resolved_fields(placement))

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        names = [field.name for field in fields(self) if field.type == Length]
        return {name: placement.updates(name, getattr(self, name)) for name in names}

    def _open_lengths(self) -> Iterator[str]:
        for part in self._contents():
            if isinstance(part, Schedule):
                yield from part._open_lengths()
            elif isinstance(part, str):
                yield part

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


@dataclass(frozen=True, repr=False)
class WithWarmup(Shape):
    """What `Schedule.with_warmup` returns.

    `peak` keeps the first value as written, where resolving left `schedule` with another: as when
    a boundary lay inside the warmup.
    """

    schedule: Schedule
    warmup_steps: Length
    start: float = 0.0
    peak: float | None = None

    def _finish(self) -> None:
        warmup = int(self.warmup_steps)
        ramp: Callable[[Any, Ops], Any]
        if self.peak is not None:
            ramp = functools.partial(line, self.start, number("peak", self.peak), warmup)
        elif is_pure(self.schedule):
            ramp = functools.partial(line, self.start, self._first_rate, warmup)
        else:
            ramp = self._deferred_ramp
        self._parts: list[tuple[Any, int]]
        self._set("_parts", [(ramp, 0), (formula_of(self.schedule), -warmup)])

    @functools.cached_property
    def _first_rate(self) -> float:
        return float(formula_of(self.schedule)(0, SCALAR))

    def _deferred_ramp(self, step: Any, ops: Ops) -> Any:
        """Compute the ramp to a user's schedule, which is not called until a rate is needed."""
        if ops is SCALAR:
            return line(self.start, self._first_rate, self.warmup_steps, step, ops)
        # Inside a traced function, the user's code cannot return a Python float.
        peak = formula_of(self.schedule)(step * 0, ops)
        progress = line(0.0, 1.0, self.warmup_steps, step, ops)
        return self.start * (1 - progress) + peak * progress

    def _length(self) -> int | None:
        length = self.schedule.length
        return None if length is None else int(self.warmup_steps) + length

    def _at(self, step: Any, ops: Ops) -> Any:
        return ops.branch(step, (self.warmup_steps,), self._parts, ops)

    def phases(self) -> list[tuple[int, Schedule]]:
        later = [(int(self.warmup_steps) + start, part) for start, part in self.schedule.phases()]
        return [(0, self), *later] if self.warmup_steps else later

    @property
    def span(self) -> int:
        return int(self.warmup_steps) + self.schedule.span

    def _contents(self) -> Iterator[Length | Schedule]:
        return iter((self.schedule, self.warmup_steps))

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        warmup = placement.updates("warmup_steps", self.warmup_steps)
        rest = self.schedule._within(placement.phase(warmup, None, 0, self.warmup_steps))
        fields = {"warmup_steps": warmup, "schedule": rest}
        if warmup and self._has_other_first_rate(rest):
            return fields | {"peak": self._written_peak}
        return fields

    def _has_other_first_rate(self, placed: Schedule) -> bool:
        """Return whether resolving changed the rate at which the inner schedule starts."""
        if placed is self.schedule:
            return False
        if is_pure(placed):
            return placed(0) != self._written_peak  # type: ignore[no-any-return]
        return len(placed.phases()) != len(place(self.schedule, _TRIAL).phases())

    @functools.cached_property
    def _written_peak(self) -> float:
        first = place(self.schedule, _TRIAL)(0)
        return float(first if self.peak is None else self.peak)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in saved(self).items() if value is not None}

    def __repr__(self) -> str:
        if self.peak is not None:
            ramp = f"Linear({self.start!r}, {self.warmup_steps!r}, {self.peak!r})"
            return f"Chain([{ramp}, {self.schedule!r}], [{self.warmup_steps!r}])"
        start = f", start={self.start!r}" if self.start else ""
        return f"{self.schedule!r}.with_warmup({self.warmup_steps!r}{start})"


def place(schedule: Schedule, placement: Placement) -> Schedule:
    """Return `schedule` with every length in updates, for the given place in a run."""
    return schedule._within(placement)


def open_lengths(schedule: Schedule) -> list[str]:
    """List the lengths, such as "3%", that only a run can turn into numbers of updates.

    The list includes the lengths of nested schedules.
    """
    return list(schedule._open_lengths())


def formula_of(schedule: Schedule) -> Callable[[Any, Ops], Any]:
    """Return the function that computes `schedule`'s rate as a part of another schedule."""
    if isinstance(schedule, Shape) and type(schedule).__call__ is not Shape.__call__:
        # A user's subclass of a built-in shape has the last word on its rate.
        return functools.partial(Schedule._at, schedule)
    return schedule._at


def is_pure(schedule: Schedule) -> bool:
    """Return whether `schedule` runs only lrlog's own code, so that calling it has no effect.

    A user's function or subclass may draw random numbers or keep state. It must not be called
    ahead of its update unless the user asked for a plan.
    """
    is_built_in = type(schedule).__module__.startswith("lrlog.schedules.")
    if not (is_built_in and isinstance(schedule, Shape)):
        return False
    return all(is_pure(part) for part in schedule._contents() if isinstance(part, Schedule))


def saved(schedule: Any) -> dict[str, Any]:
    """The configuration of an instance of a registered class."""
    if (type_name := TYPE_NAMES.get(type(schedule))) is None:
        raise TypeError(
            f"{schedule!r} cannot be saved as a dict; build it from lrlog.schedules, "
            "or register its class with lrlog.register_lr_scheduler"
        )
    config = {TYPE_KEY: type_name}
    for name, parameter in inspect.signature(type(schedule)).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if not hasattr(schedule, name):
            raise TypeError(f"{type_name!r} cannot be saved; keep its argument as self.{name}")
        config[name] = _plain(getattr(schedule, name))
    return config


def too_deep() -> ValueError:
    return ValueError(
        f"schedules are nested deeper than the limit of {MAX_NESTING} levels; "
        "list the phases in one Chain instead"
    )


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.to_dict() if isinstance(value, Schedule) else value


def _refuse(schedule: str, *arguments: object) -> NoReturn:
    raise ValueError(
        f"{schedule} depends on the run's length; give it to a logger as schedule=, "
        "or call its resolve(total_steps=..., steps_per_epoch=...) first"
    )
