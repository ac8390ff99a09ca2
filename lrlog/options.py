"""The options that every logger takes, checked once."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from lrlog.checks import FieldError, is_whole, whole
from lrlog.driving import Plan, as_plan
from lrlog.messages import suggest
from lrlog.rule import Cadence, UpdateFreq
from lrlog.sinks.base import Sink
from lrlog.tags import DEFAULT_STEM

Sinks = Sink | Iterable[Sink] | None
RateReader = Callable[[Any, Mapping[str, Any]], Any]

_EXTRAS = ("momentum", "weight_decay", "layer_rates")


@dataclass
class Options:
    """Described in docs/rule.md."""

    start_step: int = 0
    end_step: int | None = None
    update_freq: UpdateFreq = "epoch"
    on_change: bool | float = True
    corners: bool = False
    steps_per_epoch: int | None = None
    tag: str = DEFAULT_STEM
    journal: bool | str | os.PathLike[str] = True
    schedule: Plan | None = None
    extras: Sequence[str] = ()
    rate_reader: RateReader | None = None

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        for name in keywords:
            if name not in known:
                raise TypeError(f"unknown option {name!r}; {suggest(name, known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        self.cadence = Cadence(self.update_freq, self.on_change, self.corners)
        self.window = as_window(self.start_step, self.end_step)
        if self.steps_per_epoch is not None:
            self.steps_per_epoch = whole("steps_per_epoch", self.steps_per_epoch, minimum=1)
        if not isinstance(self.tag, str) or not self.tag:
            raise FieldError("tag", "a name such as 'lr'", self.tag)
        if not isinstance(self.journal, bool | str | os.PathLike) or self.journal == "":
            raise FieldError("journal", "True, False or the path of a file", self.journal)
        if self.schedule is not None:
            self.schedule = as_plan(self.schedule)
        self.extras = (self.extras,) if isinstance(self.extras, str) else tuple(self.extras)
        for extra in self.extras:
            if extra not in _EXTRAS:
                raise ValueError(f"unknown extra {extra!r}; {suggest(str(extra), _EXTRAS)}")
        if self.rate_reader is not None and not callable(self.rate_reader):
            raise FieldError("rate_reader", "a function of (optimizer, group)", self.rate_reader)


def as_window(start_step: int, end_step: int | None) -> range:
    start = whole("start_step", start_step)
    if end_step is None or (is_whole(end_step) and end_step == -1):
        return range(start, sys.maxsize)
    if (end := whole("end_step", end_step)) <= start:
        raise ValueError(
            f"the window from start_step={start} up to end_step={end} is empty; "
            "make end_step larger than start_step, or None for no end"
        )
    return range(start, end)


def as_sinks(sinks: Sinks) -> list[Sink] | None:
    if sinks is None:
        return None
    listed = list(sinks) if isinstance(sinks, Iterable) and not isinstance(sinks, str) else [sinks]
    checked: dict[int, Sink] = {}
    for sink in listed:
        if not isinstance(sink, Sink):
            raise TypeError(
                f"sinks must be one lrlog.Sink or a list of them, got {sink!r}; "
                'for example: lrlog.TensorBoardSink("runs/a")'
            )
        checked[id(sink)] = sink
    return list(checked.values())
