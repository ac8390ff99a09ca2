"""Finds the step of a series that another tool has logged to W&B.

W&B's own `_step` is only the number of the row, unless the script passed `step=`. Many scripts log
their count of updates beside the rate instead, as nanoGPT does with `iter`. So the step is chosen
after all the rows have been seen, by the same rules as in a log file.
"""

import math
from collections.abc import Iterable

import numpy as np

from lrlog.common.messages import log
from lrlog.integrations.wandb.storage import HistoryRow
from lrlog.points import Point
from lrlog.readers.axis import Axis, choose_axis
from lrlog.readers.columns import Columns
from lrlog.readers.names import counter_named
from lrlog.readers.rows import Row

ROW_COUNTER = "_step"
DEFAULT_UNIT = "update"

_NO_COUNTER = "row"  # The unit that `choose_axis` gives when no counter advances.


class ForeignSeries:
    """Collects another tool's series, with each number in its rows that could be its step.

    Args:
        key: The series' key.
        step_metric: The key of the x-axis that `define_metric` gave it, if any.
    """

    def __init__(self, key: str, step_metric: str | None) -> None:
        self._key = key
        self._step_metric = step_metric
        self._values: list[float] = []
        self._times: list[float] = []
        self._counters: dict[str, list[float | None]] = {}  # Each has an item for every value.

    def add(self, value: float, row: HistoryRow) -> None:
        """Add a value, with the possible steps from its row."""
        for name in row:
            if name not in self._counters and (name == self._step_metric or counter_named(name)):
                self._counters[name] = [None] * len(self._values)
        for name, column in self._counters.items():
            column.append(as_number(row.get(name)))
        self._values.append(value)
        self._times.append(row.get("_timestamp", 0.0))

    def choose_axis(self, are_rows_consecutive: bool) -> Axis:
        """Return the axis that the script defined, or else the best counter that advances.

        Args:
            are_rows_consecutive: Whether `_step` rises by one from each of the run's rows to the
                next. It may then be a mere row number, so any other counter that tells the values
                apart is better.
        """
        if self._step_metric in self._counters:
            defined = self._best_axis([self._step_metric])
            if defined.unit != _NO_COUNTER:
                return defined
        names = {name for name in self._counters if counter_named(name)}
        if are_rows_consecutive:
            logged = self._best_axis(names - {ROW_COUNTER})
            if logged.unit != _NO_COUNTER:
                changes_at_each_value = np.diff(logged.steps).all()
                if changes_at_each_value:
                    return logged
        return self._best_axis(names)

    def points(self, axis: Axis) -> list[Point]:
        """Return a point for each of its rows that has a step on `axis`."""
        rows = zip(axis.steps.tolist(), self._values, self._times, strict=True)
        points = [
            Point(int(step), self._key, value, wall_time, None)
            for step, value, wall_time in rows
            if not math.isnan(step)
        ]
        if skipped := len(self._values) - len(points):
            log.warning("%d W&B row(s) have %s but no step, and were skipped.", skipped, self._key)
        return points

    def _best_axis(self, names: Iterable[str]) -> Axis:
        """Choose among these counters, by the rules for a log file."""
        counters = {}
        for name in sorted(names):
            # Those rules know a counter by its name, and `define_metric` accepts any name.
            known_name = name if counter_named(name) else "step"
            counters[known_name] = self._counters[name]

        def row_at(index: int) -> Row:
            cells = {name: column[index] for name, column in counters.items()}
            return Row(index + 1, cells | {"value": self._values[index]})

        rows = map(row_at, range(len(self._values)))
        columns = Columns(f"The W&B series {self._key}", rows, lambda name: name == "value")
        return choose_axis(columns, columns.rates["value"].as_rates(), is_console_text=False)


def as_number(cell: object) -> float | None:
    """Return a cell's number, or None if it holds none. W&B gives NaN and infinity as text."""
    if not isinstance(cell, int | float | str):
        return None
    try:
        return float(cell)
    except (ValueError, OverflowError):
        return None
