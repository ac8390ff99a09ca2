"""The options that every logger takes, checked once."""

import numbers
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from lrlog.checks import CODES
from lrlog.common.arguments import FieldError, as_step, flag, is_whole, whole
from lrlog.common.messages import suggest
from lrlog.common.tags import DEFAULT_TAG, EXTRAS, SHARED_PREFIX
from lrlog.recipes.sources import Source, as_sources
from lrlog.rule import Cadence, OnChange, UpdateFreq
from lrlog.schedules.lengths import Length, as_length
from lrlog.sinks.journal import JournalSink

RateReader = Callable[[Any, Mapping[str, Any]], Any]
Journal = bool | str | os.PathLike[str]
Checks = bool | str | Sequence[str] | Mapping[str, str]

EVERY_STEP = range(sys.maxsize)


@dataclass
class Options:
    """What `lrlog.attach` describes. An adapter reads them as `recorder.options`."""

    start_step: int | None = None
    end_step: int | None = None
    update_freq: UpdateFreq | None = None
    on_change: OnChange | None = None
    corners: bool = False
    steps_per_epoch: int | None = None
    total_steps: int | None = None
    tag: str = None  # type: ignore[assignment]  # The default is filled in on construction.
    journal: Journal | JournalSink = True
    schedule: Source | dict[str, Source] | None = None
    relative: bool = False
    drive_until: Length | None = None
    plan: Any = False
    checks: Checks = True
    extras: Sequence[str] = ()
    rate_reader: RateReader | None = None
    step: int | None = None
    progress: bool = False

    only_watches = False  # under autolog, which leaves no key in a checkpoint

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """From the `locals()` of a function that spells the options out."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})

    def __post_init__(self) -> None:
        update_freq = "epoch" if self.update_freq is None else self.update_freq
        on_change = True if self.on_change is None else self.on_change
        self.cadence = Cadence.of(update_freq, on_change, self.corners)
        self.window = as_window(self.start_step, self.end_step)
        for name in ("steps_per_epoch", "total_steps"):
            if (value := getattr(self, name)) is not None:
                setattr(self, name, whole(name, value, minimum=1))
        if self.step is not None:
            self.step = as_step(whole("step", self.step))
        self.key_prefix = SHARED_PREFIX if self.tag is None else ""
        if self.tag is None:
            self.tag = DEFAULT_TAG
        if not isinstance(self.tag, str) or not self.tag:
            raise FieldError("tag", "a name such as 'lr'", self.tag)
        is_word = isinstance(self.journal, str) and self.journal.lower() in ("", "true", "false")
        if is_word or not isinstance(self.journal, bool | str | os.PathLike | JournalSink):
            raise FieldError("journal", "True, False or the path of a file", self.journal)
        if self.rate_reader is not None and not callable(self.rate_reader):
            raise FieldError("rate_reader", "a function of (optimizer, group)", self.rate_reader)
        self.extras = _names("extra", self.extras, EXTRAS)
        _actions(self.checks)
        flag("progress", self.progress)
        if isinstance(self.plan, str | numbers.Number) and not isinstance(self.plan, bool):
            raise FieldError("plan", "True, False or, for attach, a scheduler", self.plan)
        self._check_driving()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle. One of an earlier version lacks the options that were added since."""
        key_prefix = SHARED_PREFIX if state["tag"] == DEFAULT_TAG else ""
        vars(self).update({"key_prefix": key_prefix} | state)

    def _check_driving(self) -> None:
        flag("relative", self.relative)
        if self.drive_until is not None:
            self.drive_until = as_length("drive_until", self.drive_until)
        if self.schedule is not None:
            self.schedule = as_sources(self.schedule)
        elif self.relative or self.drive_until is not None:
            raise ValueError("relative= and drive_until= say how to apply schedule=; give that too")

    @property
    def actions(self) -> dict[str, str]:
        """For each check's code, what a finding leads to."""
        return _actions(self.checks)


def as_window(start_step: int | None, end_step: int | None) -> range:
    start = 0 if start_step is None else whole("start_step", start_step)
    if end_step is None or (is_whole(end_step) and end_step == -1):
        return EVERY_STEP[start:]
    if (end := whole("end_step", end_step)) <= start:
        raise ValueError(
            f"the window from start_step={start} up to end_step={end} is empty; "
            "make end_step larger than start_step, or None for no end"
        )
    return range(start, end)


def _actions(checks: Checks) -> dict[str, str]:
    if isinstance(checks, bool):
        checks = "warn" if checks else "ignore"
    if isinstance(checks, str) and checks not in CODES:
        checks = {"default": checks}
    if not isinstance(checks, Mapping):
        checks = dict.fromkeys(_names("check", checks, CODES), "ignore")
    _names("check", list(checks), (*CODES, "default"))
    _names("action", list(checks.values()), ("ignore", "warn", "raise"))
    return {code: checks.get(code, checks.get("default", "warn")) for code in CODES}


def _names(kind: str, given: Any, known: Collection[str]) -> tuple[str, ...]:
    if not isinstance(given, Collection):
        raise FieldError(f"{kind}s", f"a list of any of {', '.join(known)}", given)
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        if name not in known:
            raise ValueError(f"unknown {kind} {name!r}. {suggest(str(name), known)}")
    return names
