"""The values that sinks store: points, and the settings that come with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Point(NamedTuple):
    """A statement that update number `step` used `value` in the series `tag`.

    Attributes:
        step: The update's number, from 0 over the whole run.
        tag: The name of the series.
        value: The rate, or the value of an extra such as the momentum.
        wall_time: When the update was reported, in Unix seconds.
        epoch: The update's epoch. It is None where that is not known, or a tracker drops it.
    """

    step: int
    tag: str
    value: float
    wall_time: float
    epoch: int | None


# A logger's settings as plain values. `lrlog.analysis.settings.Settings` describes the keys.
StoredSettings = Mapping[str, Any]
