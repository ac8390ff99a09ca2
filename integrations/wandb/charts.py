"""The charts that show a whole curve in a W&B run without adding rows to it.

A chart is a table of points with a line plot. It joins the run's pending row, and so leaves the
row counter alone.
"""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lrlog.analysis.curves import Curve, downsample, gather
from lrlog.analysis.runs import History, points_of
from lrlog.common.packages import require
from lrlog.common.tags import belongs_to
from lrlog.integrations.wandb import _compat, layout
from lrlog.points import Point

if TYPE_CHECKING:
    import wandb

_MAX_KEPT = 20_000  # Points that an overview keeps in memory, over all its series.
_MAX_DRAWN = 1000  # Points of one series in an overview, which is about one for each pixel.
_MIN_DRAWN = 4  # The first, last, lowest and highest point, however many series there are.

# An overview costs about 25 ms of CPU for each series, so it is redrawn less often as the run gets
# longer: after this share of the time so far, within these limits in seconds.
_REDRAW_SHARE = 0.5
_SHORTEST_REDRAW_WAIT = 2.0
_LONGEST_REDRAW_WAIT = 300.0

# For `_PausingRow`. W&B serializes this many table rows in about 4 ms. A pause is as long as
# Python lets a thread keep the GIL by default.
_ROWS_BETWEEN_PAUSES = 250
_PAUSE_SECONDS = 0.005


class Overview:
    """One live chart of the whole curve, thinned, and of the plan if there is one."""

    def __init__(self, run: wandb.Run) -> None:
        self._run = run
        self._history = History()
        self._plan: dict[str, Curve] = {}
        self._is_stale = False
        self._start_time = time.monotonic()
        self._redraw_time = self._start_time + _SHORTEST_REDRAW_WAIT

    @property
    def has_plan(self) -> bool:
        """Whether it was given a plan."""
        return bool(self._plan)

    def add(self, points: Sequence[Point]) -> None:
        """Add points of the real curve."""
        self._history.pending += points
        self._is_stale = True
        if len(self._history.pending) > _MAX_KEPT // 2:
            self._thin()

    def add_plan(self, points: Sequence[Point]) -> None:
        """Add planned series, and have the next `redraw` show them at once."""
        for tag, curve in gather([points]).items():
            self._plan[layout.PLAN + tag] = curve
        self._is_stale = True
        self._redraw_time = -math.inf

    def restore(self, tag: str, first_step: int) -> None:
        """Take over the points that the run's overview had of a logger before it resumed."""
        for key, table in _compat.summary_entries(self._run, layout.OVERVIEW).items():
            if not key.endswith(layout.TABLE_SUFFIX):
                continue
            # If the file cannot be had, the overview merely begins at the resume.
            with contextlib.suppress(Exception):
                points = read_table(self._fetch(table["path"]))
                earlier = [point for point in points if point.step < first_step]
                self._history.pending += [point for point in earlier if belongs_to(tag, point.tag)]

    def drawn_points(self) -> list[Point]:
        """Return the points that draw the real curve, in step order."""
        return _points_to_draw(self._thinned_curves())

    def redraw(self, now: bool) -> None:
        """Log the chart if it has changed, and it is due or someone waits for it `now`."""
        is_due = now or time.monotonic() >= self._redraw_time
        if not (self._is_stale and is_due):
            return
        curves = self._thinned_curves() | self._plan
        if points := _points_to_draw(curves):
            title = layout.safe_key(min(curves).removeprefix(layout.PLAN))
            _log_chart(self._run, layout.OVERVIEW, title, points, is_urgent=now)
        self._is_stale = False
        wait = (time.monotonic() - self._start_time) * _REDRAW_SHARE
        wait = min(max(wait, _SHORTEST_REDRAW_WAIT), _LONGEST_REDRAW_WAIT)
        self._redraw_time = time.monotonic() + wait

    def _thin(self) -> None:
        """Move the pending points into the curves, and halve any beyond its share of memory."""
        series_count = max(len(self._history.collect()), 1)
        limit = max(_MAX_KEPT // series_count, 2 * _MIN_DRAWN)
        self._history.thin(limit, limit // 2)

    def _thinned_curves(self) -> dict[str, Curve]:
        self._thin()
        return self._history.curves

    def _fetch(self, name: str) -> Path:
        """Return the path of a file of the run, which after a resume is only on the server."""
        path = Path(self._run.dir, name)
        if not path.exists():
            self._run.restore(name, run_path=self._run.path).close()
        return path


class WholeCurve:
    """Every point, in as many charts as it takes.

    A full chart is logged once and then forgotten. The last chart, which still has room, is logged
    whenever someone waits for it, and replaces its earlier form.
    """

    def __init__(self, run: wandb.Run) -> None:
        self._run = run
        self._points: list[Point] = []  # Those that are not in a full chart.
        self._full_charts = 0
        self._is_stale = False

    def add(self, points: Sequence[Point]) -> None:
        """Add points, in the order of writing."""
        self._points += points
        self._is_stale = True

    def log_charts(self, now: bool) -> None:
        """Log each chart that is full, and the last one too if someone waits for it `now`."""
        capacity = _table_capacity()
        while len(self._points) >= capacity:
            self._log(self._points[:capacity], now)
            del self._points[:capacity]
            self._full_charts += 1
        if now and self._is_stale and self._points:
            self._log(self._points, now)
            self._is_stale = False

    def _log(self, points: Sequence[Point], is_urgent: bool) -> None:
        title = f"{layout.safe_key(points[0].tag)}_from_{points[0].step}"
        if self._full_charts:  # If the steps rewind, two charts may begin at the same step.
            title += f"_{self._full_charts}"
        _log_chart(self._run, layout.CURVE, title, points, is_urgent)


def read_table(path: Path) -> list[Point]:
    """Return the points in the file of a chart's table, where W&B stores NaN as null."""
    rows = json.loads(path.read_bytes())["data"]
    return [
        Point(step, tag, math.nan if value is None else float(value), wall_time, epoch)
        for step, tag, value, wall_time, epoch in rows
    ]


class _PausingRow(list[object]):
    """A table row that makes its reader's thread sleep for a moment.

    W&B serializes a table in one call, which takes 0.2 s of pure Python for a full one. Training
    gives up the GIL at each tensor operation and must then wait to get it back, so one update
    would last as long as that call. During the pauses, training runs freely.
    """

    def __iter__(self) -> Iterator[object]:
        time.sleep(_PAUSE_SECONDS)
        return super().__iter__()


def _log_chart(
    run: wandb.Run, prefix: str, title: str, points: Sequence[Point], is_urgent: bool
) -> None:
    """Log a line chart of `points`. Unless it is urgent, leave time for training meanwhile."""
    client = require("wandb")
    rows: list[list[object]] = [list(point) for point in points]
    # The constructor works out the type of each cell, at 0.3 ms a row. Two rows tell it enough.
    table = client.Table(columns=layout.COLUMNS, data=[rows[0], rows[-1]])
    if not is_urgent:
        for index in range(_ROWS_BETWEEN_PAUSES, len(rows), _ROWS_BETWEEN_PAUSES):
            rows[index] = _PausingRow(rows[index])
    table.data = rows

    table_key = prefix + title + layout.TABLE_SUFFIX
    _compat.keep_table_offline(run, table, table_key)
    chart = client.plot.line(table, "step", "value", stroke="tag", title=title)
    run.log({prefix + title: chart}, commit=False)
    # A chart draws the table in the summary, which the pending row reaches only once it is done.
    run.summary[table_key] = table
    table.data = []  # The rows are in a file by now, and W&B holds the table until the run ends.


def _points_to_draw(curves: Mapping[str, Curve]) -> list[Point]:
    """Return the curves' finite points in step order, downsampled so that one table holds them."""
    share_of_table = _table_capacity() // max(len(curves), 1)
    limit = max(min(share_of_table, _MAX_DRAWN), _MIN_DRAWN)
    finite = {tag: curve[np.isfinite(curve.values)] for tag, curve in curves.items()}
    return list(points_of({tag: downsample(curve, limit) for tag, curve in finite.items()}))


def _table_capacity() -> int:
    """Return the most rows that W&B keeps of a chart's table. A program may change that limit."""
    return int(require("wandb").Table.MAX_ROWS)
