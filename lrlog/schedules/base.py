"""`Schedule`, the base class `Shape` of the built-in schedules, and the warmup.

lrlog evaluates and resolves a schedule through methods such as `_at` and `_within`. The underscore
keeps them out of the API reference and out of the way of a user's subclass. Other modules call
them only through the functions at the end of this module.

Stored pickles name `WithWarmup`, `_refuse`, the method `_at`, and the attributes `_parts`,
`_chain` and `_nesting`, so those names must stay.
"""

import functools
import importlib.util
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NoReturn, overload

from lrlog.common.arguments import as_rate, flag, number, positive, whole
from lrlog.schedules.lengths import Length, Placement, as_length
from lrlog.schedules.ops import SCALAR, Formula, Numbers, Ops, Part, constant, line, prepare

if TYPE_CHECKING:
    from lrlog.charts.chart import Chart

TYPE_KEY = "lr_scheduler_type"

TYPE_NAMES: dict[object, str] = {}
"""For each class that can be saved, its value of `TYPE_KEY`. The registry fills it."""

MAX_NESTING = 100
"""How deep schedules may lie within schedules. It keeps clear of Python's recursion limit."""

ENDLESS_SPAN = 1000
"""How many updates to show of a schedule that has no length of its own."""

# A run with room for any schedule, in which open lengths are tried before the real run is known.
_LONG_RUN = Placement(total_steps=10**6, steps_per_epoch=1000)

_CHECKS_BY_TYPE: dict[object, Callable[[str, Any], object]] = {
    int: whole,
    float: number,
    bool: flag,
    Length: as_length,
}


class Schedule(ABC):
    """The learning rate as a function of the update's number, which counts from 0.

    To write a schedule of your own, subclass this class and define `__call__`. To save and load
    it, register the class with `lrlog.register_lr_scheduler`, and keep each argument of its
    constructor in an attribute of the same name.
    """

    is_resolved = True
    """False while a length is still in percent or epochs, or is left to the end of the run."""

    length: int | None = None
    """The number of updates after which the rate no longer changes, or None if there is none."""

    _nesting = 0  # The levels of schedules within this one.

    @abstractmethod
    def __call__(self, step: Any) -> Any:
        """Return the rate of update `step`."""

    def with_warmup(self, length: Length, start: float = 0.0) -> "Schedule":
        """Return a schedule that ramps up in a straight line, and then follows this one.

        The ramp ends at this schedule's first rate.

        Args:
            length: The ramp's length: a number of updates, `"3%"` or `"2 epochs"`.
            start: The rate of the first update.
        """
        return WithWarmup(self, length, start)

    def resolve(
        self, total_steps: int | None = None, steps_per_epoch: float | None = None
    ) -> "Schedule":
        """Return the same schedule with every length in updates. A logger does this for you.

        Args:
            total_steps: The run's length in updates.
            steps_per_epoch: The updates in an epoch.
        """
        if total_steps is not None:
            total_steps = whole("total_steps", total_steps)
        if steps_per_epoch is not None:
            steps_per_epoch = positive("steps_per_epoch", steps_per_epoch)
        return self._within(Placement(total_steps, steps_per_epoch))

    def to_dict(self) -> dict[str, Any]:
        """Return a configuration of plain values, which `lrlog.schedules.from_dict` reads."""
        return configuration_of(self)

    def phases(self) -> list[tuple[int, "Schedule"]]:
        """List each phase as its first step and the schedule that gives its curve.

        This method and `span` count in updates, so call `resolve` first if `is_resolved` is False.
        """
        return [(0, self)]

    @property
    def span(self) -> int:
        """How many updates it takes to show the shape, even of a schedule that has no end."""
        return ENDLESS_SPAN if self.length is None else self.length + 1

    def _repr_svg_(self) -> str | None:
        """Draw the schedule for a notebook, if Matplotlib is installed."""
        if importlib.util.find_spec("matplotlib") is None:
            return None
        from lrlog.charts.picture import as_svg

        return as_svg(notebook_chart(self))

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        """Compute the rate at a step that is never negative, with the operations of its library.

        A built-in shape overrides this with its formula. This default calls the user's code.

        If a user's subclass of a built-in shape overrides `__call__`, `formula_of` uses this
        default in place of the shape's formula. So the call below names `Schedule`, and not `self`.
        """
        if ops is SCALAR:
            # When a run's length changes, the schedule is stretched and steps have fractions.
            return as_rate(self._call_users_code(int(step)))
        if type(step).__module__ == "numpy":
            import numpy as np

            # The user's code gets one step at a time, so that it may use `if`.
            rate_at = np.vectorize(lambda index: Schedule._at(self, index, SCALAR), otypes=[float])
            return rate_at(step)
        return constant(self._call_users_code(step), step, ops)

    def _call_users_code(self, step: Numbers) -> Numbers:
        """Call what the user wrote: a subclass's `__call__`, or in a wrapper, the function."""
        return self(step)

    def _within(self, placement: Placement) -> "Schedule":
        """Return the schedule with every length in updates."""
        return self

    def _contents(self) -> Iterator["Length | Schedule"]:
        """Yield the schedule's lengths, and the schedules that lie directly within it."""
        return iter(())


@dataclass(frozen=True)
class Shape(Schedule):
    """A built-in schedule: a checked, immutable value with one formula for numbers and tensors.

    A subclass declares its arguments as fields, and writes its formula in `_at`. The formula runs
    only once the shape is resolved, so there every `Length` is an int.

    A subclass overrides `_length`, `_span` and `_phases`, and not their public forms, so that the
    API reference does not repeat those for every shape.
    """

    def __post_init__(self) -> None:
        """Check each field by its type, and prepare the formula if no length is open."""
        for field in fields(self):
            if check := _CHECKS_BY_TYPE.get(field.type):
                self._set(field.name, check(field.name, getattr(self, field.name)))

        contents = list(self._contents())
        inner_schedules = [item for item in contents if isinstance(item, Schedule)]
        if inner_schedules:
            self._set("_nesting", 1 + max(inner._nesting for inner in inner_schedules))
        if self._nesting > MAX_NESTING:
            raise nesting_error()

        has_open_length = any(isinstance(item, str) for item in contents)
        if has_open_length or not all(inner.is_resolved for inner in inner_schedules):
            self._set("is_resolved", False)
            # This hides the formula, so that no call needs to check `is_resolved`.
            self._set("_at", functools.partial(_refuse, repr(self)))
            # This trial runs the remaining checks, so a bad argument fails where it was written.
            self._within(_LONG_RUN)
        else:
            self._finish()

    @overload
    def __call__(self, step: int) -> float: ...
    @overload
    def __call__(self, step: Any) -> Any: ...

    def __call__(self, step: Any = None) -> Any:
        """Return a float for an int, and an array or tensor of rates for one of steps."""
        if type(step) is int and step >= 0:
            return self._at(step, SCALAR)
        return self._at(*prepare(step))

    @property
    def length(self) -> int | None:  # type: ignore[override]  # A user's class may assign its own.
        """The number of updates after which the rate is constant. None until it is resolved."""
        return self._length() if self.is_resolved else None

    @property
    def span(self) -> int:
        """How many updates it takes to show the shape."""
        return self._span()

    def phases(self) -> list[tuple[int, Schedule]]:
        """List the phases, which for a shape that is built of others are those of its parts."""
        return self._phases()

    @abstractmethod
    def _at(self, step: Numbers, ops: Ops) -> Numbers: ...

    def _finish(self) -> None:
        """Check and prepare what depends on the lengths, now that all of them are in updates."""

    def _length(self) -> int | None:
        return None

    def _span(self) -> int:
        return super().span

    def _phases(self) -> list[tuple[int, Schedule]]:
        return super().phases()

    def _contents(self) -> Iterator[Length | Schedule]:
        return iter(self._length_fields().values())

    def _within(self, placement: Placement) -> Schedule:
        if self.is_resolved:
            return self
        return replace(self, **self._resolved_fields(placement))

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        """Return the new value of each field that changes when the shape is resolved."""
        lengths = self._length_fields()
        return {name: placement.updates(name, length) for name, length in lengths.items()}

    def _length_fields(self) -> dict[str, Length]:
        names = [field.name for field in fields(self) if field.type == Length]
        return {name: getattr(self, name) for name in names}

    def _set(self, name: str, value: object) -> None:
        """Set an attribute during construction, which a frozen dataclass otherwise forbids."""
        object.__setattr__(self, name, value)


@dataclass(frozen=True, repr=False)
class WithWarmup(Shape):
    """A straight ramp, followed by another schedule. `Schedule.with_warmup` builds it.

    Attributes:
        schedule: The schedule after the ramp, where it counts from its own step 0.
        warmup_steps: The ramp's length.
        start: The rate at the start of the ramp.
        peak: The rate at the end of the ramp. None stands for the first rate of `schedule`.
            Resolving sets it if that first rate changes. For example, resolving
            `Piecewise(["5%"], [1, 0.1]).with_warmup("10%")` drops the value 1, whose time is over
            before the warmup ends. With `peak=1`, the ramp still rises to the 1 that was written.
    """

    schedule: Schedule
    warmup_steps: Length
    start: float = 0.0
    peak: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the configuration, without `peak` unless it is set."""
        return {name: value for name, value in super().to_dict().items() if value is not None}

    def __repr__(self) -> str:
        """Return code that builds the same curve from public names."""
        if self.peak is not None:
            ramp = f"Linear({self.start!r}, {self.warmup_steps!r}, {self.peak!r})"
            return f"Chain([{ramp}, {self.schedule!r}], [{self.warmup_steps!r}])"
        start = f", start={self.start!r}" if self.start else ""
        return f"{self.schedule!r}.with_warmup({self.warmup_steps!r}{start})"

    def _finish(self) -> None:
        warmup = int(self.warmup_steps)
        ramp: Formula
        if self.peak is not None or is_pure(self.schedule):
            ramp = functools.partial(line, self.start, self._written_peak, warmup)
        else:
            ramp = self._deferred_ramp
        self._parts: list[Part]  # A type checker cannot see what `_set` defines.
        self._set("_parts", [(ramp, 0), (formula_of(self.schedule), -warmup)])

    def _deferred_ramp(self, step: Numbers, ops: Ops) -> Numbers:
        """Compute the ramp to a user's schedule, which is not called until a rate is needed."""
        warmup = int(self.warmup_steps)
        if ops is SCALAR:
            return line(self.start, self._written_peak, warmup, step, ops)
        # Inside a traced function, the user's code may be unable to return a Python float.
        step_zero = step * 0  # It has the library and the shape of `step`.
        peak = formula_of(self.schedule)(step_zero, ops)
        progress = line(0.0, 1.0, warmup, step, ops)
        return self.start * (1 - progress) + peak * progress

    @functools.cached_property
    def _written_peak(self) -> float:
        """The rate at the end of the ramp, in a run that is long enough to cut nothing short."""
        if self.peak is not None:
            return number("peak", self.peak)
        return float(formula_of(place(self.schedule, _LONG_RUN))(0, SCALAR))

    def _at(self, step: Numbers, ops: Ops) -> Numbers:
        return ops.branch(step, [int(self.warmup_steps)], self._parts, ops)

    def _length(self) -> int | None:
        length = self.schedule.length
        return None if length is None else int(self.warmup_steps) + length

    def _span(self) -> int:
        return int(self.warmup_steps) + self.schedule.span

    def _phases(self) -> list[tuple[int, Schedule]]:
        warmup = int(self.warmup_steps)
        later = [(warmup + start, curve) for start, curve in self.schedule.phases()]
        return [(0, self), *later] if warmup else later

    def _contents(self) -> Iterator[Length | Schedule]:
        return iter((self.schedule, self.warmup_steps))

    def _resolved_fields(self, placement: Placement) -> dict[str, Any]:
        warmup = placement.updates("warmup_steps", self.warmup_steps)
        after_warmup = placement.phase(warmup, end=None, offset=0, written_start=self.warmup_steps)
        placed = place(self.schedule, after_warmup)
        resolved: dict[str, Any] = {"warmup_steps": warmup, "schedule": placed}
        if warmup and self._may_start_elsewhere(placed):
            resolved["peak"] = self._written_peak
        return resolved

    def _may_start_elsewhere(self, placed: Schedule) -> bool:
        """Return whether resolving the inner schedule may have changed its first rate."""
        if placed is self.schedule:
            return False
        if is_pure(self.schedule):
            return bool(placed(0) != self._written_peak)
        # A user's code must not be called to find out. But the first rate changes only if a phase
        # was dropped, so compare with a run that has room for every phase.
        return len(placed.phases()) != len(place(self.schedule, _LONG_RUN).phases())


def place(schedule: Schedule, placement: Placement) -> Schedule:
    """Return `schedule` with every length in updates, for the given place in a run."""
    return schedule._within(placement)


def formula_of(schedule: Schedule) -> Formula:
    """Return the function that computes the rates of `schedule` as a part of another schedule."""
    overrides_call = isinstance(schedule, Shape) and type(schedule).__call__ is not Shape.__call__
    if overrides_call:
        # The built-in formula would bypass what the user's subclass does to the rate.
        return functools.partial(Schedule._at, schedule)
    return schedule._at


def _walk(schedule: Schedule) -> Iterator[Length | Schedule]:
    """Yield `schedule`, and every length and schedule within it, at any depth."""
    yield schedule
    for item in schedule._contents():
        if isinstance(item, Schedule):
            yield from _walk(item)
        else:
            yield item


def open_lengths(schedule: Schedule) -> list[str]:
    """List the lengths, such as "3%", that only a run can turn into updates, at any depth."""
    return [item for item in _walk(schedule) if isinstance(item, str)]


def is_pure(schedule: Schedule) -> bool:
    """Return whether `schedule` runs only lrlog's own code, so that calling it has no effect.

    A user's function or subclass may draw random numbers or keep state. It must not be called
    ahead of its update unless the user asked for a plan.
    """
    return all(_is_built_in(item) for item in _walk(schedule) if isinstance(item, Schedule))


def _is_built_in(schedule: Schedule) -> bool:
    return isinstance(schedule, Shape) and type(schedule).__module__.startswith("lrlog.schedules.")


def notebook_chart(schedule: Schedule) -> "Chart":
    """Return the chart by which a notebook shows `schedule`."""
    from lrlog.schedules.notebook import chart_of  # It loads NumPy.

    label = type(schedule).__name__
    if isinstance(schedule, WithWarmup):
        label = f"{type(schedule.schedule).__name__} with a warmup"
    lengths = [item for item in _walk(schedule) if not isinstance(item, Schedule)]
    return chart_of(schedule, label, lengths, has_users_code=not is_pure(schedule))


def configuration_of(schedule: Callable[..., Any]) -> dict[str, Any]:
    """Return the type name and the constructor's arguments of an instance of a registered class."""
    type_name = TYPE_NAMES.get(type(schedule))
    if type_name is None:
        raise TypeError(
            f"{schedule!r} cannot be saved as a dict, because its class is not registered. Build "
            "it from lrlog.schedules, or register its class with lrlog.register_lr_scheduler."
        )
    config: dict[str, Any] = {TYPE_KEY: type_name}
    for name, parameter in inspect.signature(type(schedule)).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if not hasattr(schedule, name):
            raise TypeError(
                f"The schedule {type_name!r} cannot be saved, because it has no attribute for its "
                f"argument {name!r}. Keep that argument as self.{name}."
            )
        config[name] = _as_plain_value(getattr(schedule, name))
    return config


def _as_plain_value(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_as_plain_value(item) for item in value]
    if isinstance(value, Schedule):
        return value.to_dict()
    return value


def nesting_error() -> ValueError:
    """Return the error for schedules that are nested deeper than `MAX_NESTING`."""
    return ValueError(
        f"The schedules are nested deeper than the limit of {MAX_NESTING} levels. "
        "List the phases in one Chain instead."
    )


def unresolved_error(description: str) -> ValueError:
    """Return the error for using a schedule with open lengths where no run can resolve them."""
    return ValueError(
        f"The schedule {description} depends on the length of the run. Give it to a logger as "
        "schedule=, or first call its resolve(total_steps=..., steps_per_epoch=...)."
    )


def _refuse(description: str, step: Numbers, ops: Ops) -> NoReturn:
    """Stand in for the formula of a shape that is not resolved."""
    raise unresolved_error(description)
