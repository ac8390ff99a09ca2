"""The two ways to put points into a W&B run, which drops any row logged behind its counter."""

import contextlib
import itertools
import json
import sys
import time
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lrlog.analysis.curves import Curve, downsample, gather
from lrlog.analysis.findings import messages_in
from lrlog.analysis.runs import History, points_of
from lrlog.common.tags import belongs_to, digest
from lrlog.integrations.wandb import layout, runs
from lrlog.points import Point, StoredSettings
from lrlog.sinks.keys import SharedKeys

_MAX_KEPT = 20_000  # points, for the overview
_MAX_DRAWN = 2000  # points in the overview, or in rows that are made while `finish` waits
_SHORTEST_WAIT, _LONGEST_WAIT = 2.0, 300.0  # seconds between overviews: a third of the run so far

# The writers of each run that has no row of the user's yet.
_shared: "weakref.WeakKeyDictionary[Any, list[SharedRows]]" = weakref.WeakKeyDictionary()


class OwnRows:
    """A row for each recorded update."""

    interval = 0.5

    def __init__(self, run: Any, keys: SharedKeys) -> None:
        self._run, self._keys = run, keys
        self._names: dict[str, tuple[str, str]] = {}  # each tag's key and axis
        self._history = History()
        self._plan: dict[str, Curve] = {}
        self._has_overview, self._is_shown = False, True
        self._began = time.monotonic()
        self._show_at = self._began + _SHORTEST_WAIT

    def write(self, points: Sequence[Point]) -> None:
        self._log_rows(points)
        self._keep(points)

    def write_settings(self, settings: StoredSettings) -> None:
        name = f"{layout.SETTINGS}{digest(settings['tag'])}-{settings['first_step']}"
        self._run.summary[name] = json.dumps(settings)
        for code, message in messages_in(settings).items():
            self._run.summary[layout.FINDING + code] = message
        if "schedule" in settings:
            self._run.config.update({layout.SCHEDULE: settings["schedule"]}, allow_val_change=True)

    def write_plan(self, points: Sequence[Point]) -> None:
        self._plan |= {layout.PLAN + tag: it for tag, it in gather([list(points)]).items()}
        self._has_overview, self._is_shown, self._show_at = True, False, 0.0

    def write_held(self, now: bool, is_last: bool) -> None:
        if self._has_overview and not self._is_shown and (now or time.monotonic() >= self._show_at):
            curves = _drawn(self._curves() | self._plan)
            name = layout.key_of(min(curves).removeprefix(layout.PLAN))
            self._chart(layout.OVERVIEW, name, list(points_of(curves)))
            self._is_shown, wait = True, (time.monotonic() - self._began) / 3
            self._show_at = time.monotonic() + min(max(wait, _SHORTEST_WAIT), _LONGEST_WAIT)

    def _keep(self, points: Sequence[Point]) -> None:
        self._history.pending += points
        self._is_shown = False
        if len(self._history.pending) > _MAX_KEPT // 2:
            self._curves()

    def _curves(self) -> dict[str, Curve]:
        limit = _MAX_KEPT // max(len(self._history.collect()), 1)
        self._history.thin(max(limit, 8), max(limit // 2, 4))
        return self._history.curves

    def _log_rows(self, points: Iterable[Point], **marks: int) -> None:
        for _, update in itertools.groupby(points, key=lambda point: point.step):
            self._run.log(self._row(update) | marks)

    def _axis_of(self, key: str) -> str:
        return layout.AXIS

    def _row(self, points: Iterable[Point]) -> dict[str, float]:
        row: dict[str, float] = {}
        for point in points:
            key, axis = self._names.get(point.tag) or self._define(point.tag)
            row[key], row[axis] = point.value, point.step
        return row

    def _define(self, tag: str) -> tuple[str, str]:
        key = layout.key_of(self._keys.key_of(tag))
        axis = self._axis_of(key)
        self._run.define_metric(axis, hidden=True)
        self._run.define_metric(key, step_metric=axis)
        self._run.summary[layout.SERIES + key] = tag
        self._names[tag] = key, axis
        return key, axis

    def _chart(self, kind: str, name: str, points: Sequence[Sequence[Any]]) -> None:
        wandb = sys.modules["wandb"]
        # Given them all, a table would work out each cell's type: 0.3 ms a point.
        table = wandb.Table(columns=layout.COLUMNS, data=[list(points[0]), list(points[-1])])
        table.data = [list(point) for point in points]
        chart = wandb.plot.line(table, "step", "value", stroke="tag", title=name)
        self._run.log({kind + name: chart}, commit=False)
        # A chart draws the table in the summary, which the row would reach only with the user's.
        self._run.summary[f"{kind}{name}_table"] = table
        table.data = []  # it is in a file by now, and W&B keeps the table for the whole run


class SharedRows(OwnRows):
    """The newest point joins the user's next row, and charts hold the whole curve."""

    interval = 0.008  # so that nearly every row of the user's gets a point

    def __init__(self, run: Any, keys: SharedKeys) -> None:
        super().__init__(run, keys)
        self._has_overview = True
        self._part: list[Point] = []  # of the curve, since the last full chart
        self._parts, self._first_step, self._is_charted = 0, 0, True
        self._settings: list[StoredSettings] = []
        if run not in _shared:
            _shared[run] = []
            runs.before_finish(run, lambda: _fill_if_empty(run))
        _shared[run].append(self)

    def write(self, points: Sequence[Point]) -> None:
        self._keep(points)
        self._part += points
        self._is_charted = False

    def write_settings(self, settings: StoredSettings) -> None:
        """Until the charts are whole, a reader has only the points that found a row."""
        if settings["first_step"] and not (self._settings or self._history.collect()):
            self._first_step = settings["first_step"]
            summary = dict(self._run.summary)
            self._history.pending += _earlier_overview(self._run, summary, settings)
        super().write_settings({**settings, "gaps": True})
        self._settings.append(settings)

    def write_held(self, now: bool, is_last: bool) -> None:
        """A full part is charted for good, and forgotten. The last one is charted anew."""
        super().write_held(now, is_last)
        most = sys.modules["wandb"].Table.MAX_ROWS
        while len(self._part) >= most or (now and self._part and not self._is_charted):
            first = self._part[0]
            name = f"{layout.key_of(first.tag)}_from_{first.step}"
            self._chart(
                layout.CURVE, name + f"_{self._parts}" * bool(self._parts), self._part[:most]
            )
            if len(self._part) < most:
                self._is_charted = True
            else:
                self._part, self._parts = self._part[most:], self._parts + 1
        while is_last and self._settings:
            super().write_settings(self._settings.pop(0))
        if is_last and runs.has_rows(self._run):
            _shared.get(self._run, []).clear()

    def fill(self) -> None:
        """Give the curve rows of its own: of a long one, those that draw it."""
        self._run.define_metric(layout.COPY, hidden=True)
        own = (it for it in points_of(_drawn(self._curves())) if it.step >= self._first_step)
        self._log_rows(own, **{layout.COPY: 1})

    def write_newest(self, points: Sequence[Point]) -> None:
        if points:
            self._run.log(self._row(points), commit=False)

    def _axis_of(self, key: str) -> str:
        return layout.axis_of(key)


def _earlier_overview(run: Any, summary: dict[str, Any], settings: StoredSettings) -> list[Point]:
    """Its points before a resume. Without them, the overview only begins later."""
    points: list[Point] = []
    for key in (it for it in summary if it.startswith(layout.OVERVIEW) and it.endswith("_table")):
        with contextlib.suppress(Exception):
            if not (file := Path(run.dir, name := summary[key]["path"])).exists():
                run.restore(name, run_path=run.path).close()
            points += [Point(*row) for row in json.loads(file.read_bytes())["data"]]
    own = (it for it in points if belongs_to(settings["tag"], it.tag))
    return [it for it in own if it.step < settings["first_step"]]


def _fill_if_empty(run: Any) -> None:
    """In a run that ends without a row of the user's, the points become rows."""
    writers = [writer for writer in _shared.pop(run, ()) if writer._curves()]
    if not writers or runs.has_rows(run):
        return
    # One row of theirs may be pending. It shows once it is committed.
    run.log({}, commit=True)
    if all(key.startswith(("_", "lrlog/")) for key in run.summary.keys()):  # noqa: SIM118
        for writer in writers:
            writer.fill()


def _drawn(curves: dict[str, Curve]) -> dict[str, Curve]:
    limit = max(min(_MAX_DRAWN, sys.modules["wandb"].Table.MAX_ROWS // len(curves)), 4)
    return {tag: downsample(it[np.isfinite(it.values)], limit) for tag, it in curves.items()}
