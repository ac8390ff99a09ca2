"""Checks the arguments of `lrlog.autolog`."""

from dataclasses import fields
from typing import Any

from lrlog.common.messages import suggest
from lrlog.options import Options
from lrlog.sinks import trackers

_CHANGE_THE_SCRIPT = {"schedule", "relative", "drive_until", "progress"}


def check_arguments(sinks: trackers.Sinks, options: dict[str, Any]) -> list[Any] | None:
    """Raise for a bad argument, and return the sinks as a list."""
    known = {option.name for option in fields(Options)} - _CHANGE_THE_SCRIPT
    for name in sorted(options.keys() - known):
        if name in _CHANGE_THE_SCRIPT:
            raise TypeError(f"autolog takes no option {name!r}, because it only watches.")
        raise TypeError(f"autolog takes no option {name!r}. {suggest(name, known)}")
    Options(**options)
    return trackers.as_sinks(sinks)
