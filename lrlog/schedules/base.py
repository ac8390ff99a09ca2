"""What a schedule is."""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, overload

from lrlog.checks import flag, number, whole
from lrlog.schedules.ops import SCALAR, Ops, prepare

TYPE_KEY = "lr_scheduler_type"

_CHECKS: dict[Any, Callable[[str, Any], Any]] = {int: whole, float: number, bool: flag}


@dataclass(frozen=True)
class Schedule(ABC):
    """The learning rate as a function of the 0-based update.

    Call it with an int for a float, or with an array or traced tensor of steps for the same kind.
    """

    _type_names: ClassVar[dict[type, str]] = {}  # filled by the registry

    def __post_init__(self) -> None:
        """Check each field by its type: no length or rate may be negative."""
        for field in fields(self):
            if check := _CHECKS.get(field.type):
                self._set(field.name, check(field.name, getattr(self, field.name)))

    @overload
    def __call__(self, step: int) -> float: ...
    @overload
    def __call__(self, step: Any) -> Any: ...

    def __call__(self, step: Any) -> Any:
        if type(step) is int and step >= 0:
            return self._at(step, SCALAR)
        return self._at(*prepare(step))

    def to_dict(self) -> dict[str, Any]:
        """A configuration of plain values, which `lrlog.schedules.from_dict` turns back."""
        if (name := self._type_names.get(type(self))) is None:
            raise TypeError(
                f"{self!r} cannot be saved as a dict; build it from lrlog.schedules instead"
            )
        return {TYPE_KEY: name} | {f.name: _plain(getattr(self, f.name)) for f in fields(self)}

    @abstractmethod
    def _at(self, step: Any, ops: Ops) -> Any:
        """The formula. `step` is never negative."""

    @property
    @abstractmethod
    def _length(self) -> int:
        """How many updates show the whole shape."""

    def _phases(self) -> list[tuple[int, "Schedule"]]:
        """The first step of each phase, and its curve."""
        return [(0, self)]

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _repr_svg_(self) -> str | None:
        """A notebook shows the curve, if Matplotlib is installed."""
        if importlib.util.find_spec("matplotlib") is None:
            return None
        from lrlog.charts.chart import Chart, line_of
        from lrlog.charts.picture import svg

        return svg(Chart([line_of(self, self._length, type(self).__name__)]))


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.to_dict() if isinstance(value, Schedule) else value
