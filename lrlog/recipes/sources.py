"""Converts whatever `schedule=` was given to a source of rates: a schedule, recipe or modifier."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lrlog.recipes.modifiers import Modifier
from lrlog.recipes.recipe import Recipe
from lrlog.schedules.base import TYPE_KEY, Schedule
from lrlog.schedules.curves import as_schedule
from lrlog.schedules.registry import from_config

Source = Schedule | Recipe | Modifier
ScheduleLike = (
    float
    | str
    | dict[str, Any]
    | Schedule
    | Recipe
    | Modifier
    | Sequence[Modifier]
    | os.PathLike[str]
    | Callable[[int], Any]
)


def as_sources(given: object) -> Source | dict[str, Source]:
    """Convert the value of `schedule=` to one source, or to a source for each optimizer's key."""
    if isinstance(given, Mapping) and given and not _is_configuration(given):
        return {str(key): as_source(value) for key, value in given.items()}
    return as_source(given)


def as_source(given: object) -> Source:
    """Convert what was given for one optimizer, reading a file if it is a path."""
    if isinstance(given, Schedule | Recipe | Modifier):
        return given
    if isinstance(given, Mapping):
        return from_config(given)
    if isinstance(given, list | tuple):
        return Recipe(given)
    if isinstance(given, str | os.PathLike):
        from lrlog.recipes.files import load  # It loads the YAML parser.

        return load(given)
    return as_schedule(given)


def _is_configuration(given: Mapping[object, object]) -> bool:
    return any(str(key).strip().lower() in (TYPE_KEY, "learning_rate") for key in given)
