"""Gives each series its key and its x-axis in a W&B run, and turns points into rows."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from lrlog.common.tags import digest
from lrlog.integrations.wandb import layout
from lrlog.points import Point
from lrlog.sinks.keys import SharedKeys

if TYPE_CHECKING:
    import wandb

Row = dict[str, float]

# For each run, the tag that each key belongs to. Several sinks may write to one run.
_tags_by_key: weakref.WeakKeyDictionary[wandb.Run, dict[str, str]] = weakref.WeakKeyDictionary()


class _SeriesKeys(NamedTuple):
    """The two keys that hold a point in a row."""

    value: str
    step: str


class RowBuilder:
    """Turns points into rows, and defines each series in the run before its first row.

    Args:
        run: The run that the rows are for.
        keys: Tells which tags get the prefix `lrlog/`.
        axis_of: Returns the key for a series' step, given the key for its value.
    """

    def __init__(self, run: wandb.Run, keys: SharedKeys, axis_of: Callable[[str], str]) -> None:
        self._run = run
        self._keys = keys
        self._axis_of = axis_of
        self._series: dict[str, _SeriesKeys] = {}

    def row(self, points: Iterable[Point]) -> Row:
        """Return one row with the last of each series' points."""
        row: Row = {}
        for point in points:
            if point.tag not in self._series:
                self._series[point.tag] = self._define(point.tag)
            keys = self._series[point.tag]
            row[keys.value] = point.value
            row[keys.step] = point.step
        return row

    def rows(self, points: Iterable[Point]) -> Iterator[Row]:
        """Yield a row for each update."""
        for _, update in itertools.groupby(points, key=lambda point: point.step):
            yield self.row(update)

    def _define(self, tag: str) -> _SeriesKeys:
        """Have W&B draw the series against its step, and store its tag for `lrlog.read`."""
        key = self._claim_key(tag)
        axis = self._axis_of(key)
        self._run.define_metric(axis, hidden=True)
        # With step_sync, W&B would give lrlog's step to a value that the script logs under the key.
        self._run.define_metric(key, step_metric=axis, step_sync=False)
        self._run.summary[layout.SERIES + key] = tag
        return _SeriesKeys(key, axis)

    def _claim_key(self, tag: str) -> str:
        """Return the series' key, with a digest added if another tag has that key already.

        That happens when a logger with `tag="lrlog/learning_rate"` runs beside a default logger.
        """
        key = layout.safe_key(self._keys.key_of(tag))
        owner = _tags_by_key.setdefault(self._run, {}).setdefault(key, tag)
        return key if owner == tag else f"{key}-{digest(tag)}"
