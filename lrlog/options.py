"""The options that every logger takes, checked once. Pickled callbacks hold an `Options`."""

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

_ACTIONS = ("ignore", "warn", "raise")


@dataclass
class Options:
    """The arguments that `lrlog.attach` describes. An adapter reads them as `recorder.options`.

    Attributes:
        cadence: `update_freq`, `on_change` and `corners`, with their defaults filled in.
        window: The steps from `start_step` up to `end_step`.
        key_prefix: What precedes a tag in a place that the script logs to as well.
    """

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

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Options":
        """Take the options from the `locals()` of a function that has them as its arguments."""
        names = [option.name for option in fields(cls) if option.name in arguments]
        return cls(**{name: arguments[name] for name in names})

    def __post_init__(self) -> None:
        self.cadence = Cadence.of(self.update_freq, self.on_change, self.corners)
        self.window = as_window(self.start_step, self.end_step)
        self.key_prefix = SHARED_PREFIX if self.tag is None else ""
        if self.tag is None:
            self.tag = DEFAULT_TAG
        self._check_counts()
        self._check_logging()
        self._check_driving()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load a pickle. One of an earlier version lacks `key_prefix`."""
        key_prefix = SHARED_PREFIX if state["tag"] == DEFAULT_TAG else ""
        vars(self).update({"key_prefix": key_prefix} | state)

    @property
    def actions(self) -> dict[str, str]:
        """What a finding leads to, for each check's code."""
        return _actions_of(self.checks)

    def _check_counts(self) -> None:
        if self.steps_per_epoch is not None:
            self.steps_per_epoch = whole("steps_per_epoch", self.steps_per_epoch, minimum=1)
        if self.total_steps is not None:
            self.total_steps = whole("total_steps", self.total_steps, minimum=1)
        if self.step is not None:
            self.step = as_step(whole("step", self.step))

    def _check_logging(self) -> None:
        if not isinstance(self.tag, str) or not self.tag:
            raise FieldError("tag", "a name such as 'lr'", self.tag)
        # A configuration file may give a flag as text, which must not become a file's name.
        is_flag_as_text = str(self.journal).lower() in ("", "true", "false")
        is_path = isinstance(self.journal, str | os.PathLike) and not is_flag_as_text
        if not (is_path or isinstance(self.journal, bool | JournalSink)):
            raise FieldError("journal", "True, False or the path of a file", self.journal)
        if self.rate_reader is not None and not callable(self.rate_reader):
            raise FieldError("rate_reader", "a function of (optimizer, group)", self.rate_reader)
        if isinstance(self.plan, str | numbers.Number) and not isinstance(self.plan, bool):
            raise FieldError("plan", "True, False or, for attach, a scheduler", self.plan)
        self.extras = _as_names("extra", self.extras, EXTRAS)
        _actions_of(self.checks)  # This raises for an unknown code or action.
        flag("progress", self.progress)

    def _check_driving(self) -> None:
        flag("relative", self.relative)
        if self.drive_until is not None:
            self.drive_until = as_length("drive_until", self.drive_until)
        if self.schedule is not None:
            self.schedule = as_sources(self.schedule)
        elif self.relative or self.drive_until is not None:
            raise ValueError(
                "relative= and drive_until= say how to apply schedule=. Give that too."
            )


def as_window(start_step: int | None, end_step: int | None) -> range:
    """Return the steps from `start_step` up to `end_step`, where None or -1 is no end."""
    start = 0 if start_step is None else whole("start_step", start_step)
    if end_step is None or (is_whole(end_step) and end_step == -1):
        return EVERY_STEP[start:]
    end = whole("end_step", end_step)
    if end <= start:
        raise ValueError(
            f"The window from start_step={start} up to end_step={end} is empty. Either make "
            "end_step larger than start_step, or pass None for no end."
        )
    return range(start, end)


def _actions_of(checks: Checks) -> dict[str, str]:
    """Turn any form of the option `checks` into an action for each code."""
    if isinstance(checks, bool):
        chosen = {"default": "warn" if checks else "ignore"}
    elif isinstance(checks, Mapping):
        chosen = dict(checks)
    elif isinstance(checks, str) and checks not in CODES:  # It is an action, such as "raise".
        chosen = {"default": checks}
    else:  # These are the codes to ignore.
        chosen = dict.fromkeys(_as_names("check", checks, CODES), "ignore")
    _as_names("check", list(chosen), (*CODES, "default"))
    _as_names("action", list(chosen.values()), _ACTIONS)
    default = chosen.get("default", "warn")
    return {code: chosen.get(code, default) for code in CODES}


def _as_names(kind: str, given: object, known: Collection[str]) -> tuple[str, ...]:
    """Check that `given` is one of the known names, or a collection of them."""
    if not isinstance(given, Collection):
        raise FieldError(f"{kind}s", f"a list of any of {', '.join(known)}", given)
    names = (given,) if isinstance(given, str) else tuple(given)
    for name in names:
        if name not in known:
            raise ValueError(f"There is no {kind} {name!r}. {suggest(str(name), known)}")
    return names
