"""The two ways to put points into a W&B run.

A run has one row counter, and drops any row that is logged behind it. So rows of lrlog's own would
cost the rows of a script that passes `step=` to `wandb.log`. `SharedRows` adds none, and is the
default. `OwnRows` is for scripts that leave the counter to W&B.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lrlog.analysis.findings import messages_in
from lrlog.common.tags import digest
from lrlog.integrations.wandb import layout
from lrlog.integrations.wandb.charts import Overview, WholeCurve
from lrlog.integrations.wandb.series import Row, RowBuilder
from lrlog.points import Point, StoredSettings
from lrlog.sinks.keys import SharedKeys

if TYPE_CHECKING:
    import wandb


class OwnRows:
    """Writes a row for each recorded update.

    `WandbSink` passes its calls on to this class or to `SharedRows`, with the same arguments.
    """

    interval = 0.5  # Seconds between rounds of writing, as for any sink.

    def __init__(self, run: wandb.Run, keys: SharedKeys) -> None:
        self._run = run
        self._builder = RowBuilder(run, keys, axis_of=lambda key: layout.AXIS)
        self._overview = Overview(run)

    def write(self, points: Sequence[Point]) -> None:
        """Log the rows, and keep the points in case a plan arrives to draw them beside."""
        for row in self._builder.rows(points):
            self._run.log(row)
        self._overview.add(points)

    def write_settings(self, settings: StoredSettings) -> None:
        """Store the settings in the run."""
        _store_settings(self._run, settings)

    def write_plan(self, points: Sequence[Point]) -> None:
        """Add the plan to the overview."""
        self._overview.add_plan(points)

    def write_held(self, now: bool, is_last: bool) -> None:
        """Redraw the overview if there is a plan. Without one, the rows show all that it would."""
        if self._overview.has_plan:
            self._overview.redraw(now)


class SharedRows:
    """Adds the newest points to the user's next row, and keeps all points in charts."""

    # Seconds between rounds. The training thread calls `write_newest` itself about every 20 ms (see
    # `lrlog.delivery.handover`), so a round only has to add the last point before training pauses.
    interval = 0.1

    def __init__(self, run: wandb.Run, keys: SharedKeys) -> None:
        self._run = run
        self._builder = RowBuilder(run, keys, axis_of=layout.axis_of)
        self._overview = Overview(run)
        self._whole_curve = WholeCurve(run)
        self._first_step: int | None = None  # It is known from the first settings on.
        self._final_settings: dict[str, StoredSettings] = {}  # By their key in the summary.

    def write(self, points: Sequence[Point]) -> None:
        """Keep the points for the charts."""
        self._overview.add(points)
        self._whole_curve.add(points)

    def write_newest(self, points: Sequence[Point]) -> None:
        """Put the points into the pending row, which the user's next `log` completes."""
        if points:
            self._run.log(self._builder.row(points), commit=False)

    def write_settings(self, settings: StoredSettings) -> None:
        """Store the settings with `gaps` set, until the charts are whole.

        If the program is killed before that, a reader has only the points that found a row.
        """
        if self._first_step is None:
            self._first_step = settings["first_step"]
            if settings["first_step"] > 0:
                self._overview.restore(settings["tag"], settings["first_step"])
        _store_settings(self._run, {**settings, "gaps": True})
        self._final_settings[_key_of_settings(settings)] = settings

    def write_plan(self, points: Sequence[Point]) -> None:
        """Add the plan to the overview."""
        self._overview.add_plan(points)

    def write_held(self, now: bool, is_last: bool) -> None:
        """Log the charts that are due. After the last ones, store the settings as they came."""
        self._overview.redraw(now)
        self._whole_curve.log_charts(now)
        if is_last:
            for settings in self._final_settings.values():
                _store_settings(self._run, settings)
            self._final_settings.clear()

    def curve_as_rows(self) -> list[Row]:
        """Return rows that draw the curve, without the part from before a resume."""
        first_step = self._first_step or 0
        points = [point for point in self._overview.drawn_points() if point.step >= first_step]
        return list(self._builder.rows(points))


def _store_settings(run: wandb.Run, settings: StoredSettings) -> None:
    """Put the settings and their findings into the summary, and the schedule into the config."""
    entries = {_key_of_settings(settings): json.dumps(settings)}
    for code, message in messages_in(settings).items():
        entries[layout.FINDING + code] = message
    run.summary.update(entries)
    if "schedule" in settings:
        run.config.update({layout.SCHEDULE: settings["schedule"]}, allow_val_change=True)


def _key_of_settings(settings: StoredSettings) -> str:
    """Return a key that differs for each logger's tag, and for each resume."""
    return f"{layout.SETTINGS}{digest(settings['tag'])}-{settings['first_step']}"
