"""Turns the rows and the summary of a stored W&B run into points and settings."""

import fnmatch
import json
from collections.abc import Iterator, Mapping, Sequence

from lrlog.integrations.wandb import layout
from lrlog.integrations.wandb.charts import read_table
from lrlog.integrations.wandb.steps import DEFAULT_UNIT, ROW_COUNTER, ForeignSeries, as_number
from lrlog.integrations.wandb.storage import HistoryRow, Segment
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Tags


class RunHistory:
    """All the segments of one run.

    Attributes:
        unit: What the steps count in the last series that `points` has yielded.
    """

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.unit = DEFAULT_UNIT
        self._segments = segments

    def points(self, tags: Tags) -> Iterator[Point]:
        """Yield lrlog's series, or any tool's that are in `tags`, each in the order of writing."""
        foreign = _ForeignSeriesCollector(tags, self._lrlog_names())
        for segment in self._segments:
            lrlog_series = _LrlogSeriesReader(segment, tags)
            for row in segment.read_rows():
                yield from lrlog_series.points_in(row)
                foreign.add(row, segment.step_metrics)
        for series in foreign.series.values():
            axis = series.choose_axis(foreign.are_rows_consecutive)
            self.unit = axis.unit
            yield from series.points(axis)

    def settings(self) -> list[StoredSettings]:
        """Return lrlog's settings in the order of writing."""
        return [stored for segment in self._segments for stored in settings_in(segment.summary)]

    def plan(self) -> Iterator[Point]:
        """Yield the planned points, from the last overview that each segment has logged."""
        for segment in self._segments:
            table_names: list[str] = []
            for row in segment.read_rows():
                table_names = _table_names(row, layout.OVERVIEW) or table_names
            for name in table_names:
                for point in read_table(segment.fetch(name)):
                    if point.tag.startswith(layout.PLAN):
                        yield point._replace(tag=point.tag.removeprefix(layout.PLAN))

    def _lrlog_names(self) -> set[str]:
        """Return the keys and the tags of lrlog's series in any segment."""
        names: set[str] = set()
        for segment in self._segments:
            tags_by_key = _tags_by_key(segment.summary)
            names.update(tags_by_key.keys(), tags_by_key.values())
        return names


class _LrlogSeriesReader:
    """Reads those of lrlog's series that are in `tags`, or all of them, from one segment."""

    def __init__(self, segment: Segment, tags: Tags) -> None:
        self._segment = segment
        self._tags = tags
        keys_and_tags = sorted(_tags_by_key(segment.summary).items())
        self._tags_by_key = {key: tag for key, tag in keys_and_tags if self._is_wanted(tag)}
        settings = settings_in(segment.summary)
        self._are_charts_whole = bool(settings) and not any(item.get("gaps") for item in settings)

    def points_in(self, row: HistoryRow) -> Iterator[Point]:
        """Yield the points in the row itself, and then those in its charts.

        A chart holds every point from its first on. Its steps go back to that one, so it replaces
        the points that earlier rows gave, as a resume does.
        """
        if layout.COPY in row:
            return
        for key, tag in self._tags_by_key.items():
            value = as_number(row.get(key))
            step = self._step_in(row, key)
            if value is not None and step is not None:
                yield Point(int(step), tag, value, row["_timestamp"], None)

        charts = [read_table(self._segment.fetch(name)) for name in _table_names(row, layout.CURVE)]
        for chart in sorted(charts, key=lambda points: (points[0].wall_time, points[0].step)):
            yield from (point for point in chart if self._is_wanted(point.tag))

    def _step_in(self, row: HistoryRow, key: str) -> float | None:
        """Return the step of the row's value for `key`, or None if that value is not to be read.

        A row from `OwnRows` has one step for all its series. A row from `SharedRows` has a step for
        each, and is skipped if the charts hold every point. A value with neither is the script's.
        """
        shared_step = as_number(row.get(layout.axis_of(key)))
        if shared_step is None:
            return as_number(row.get(layout.AXIS))
        return None if self._are_charts_whole else shared_step

    def _is_wanted(self, tag: str) -> bool:
        return self._tags is None or tag in self._tags


class _ForeignSeriesCollector:
    """Collects the series in `tags` that other tools have logged.

    Args:
        tags: The wanted keys. None asks for lrlog's series alone.
        lrlog_names: Keys to leave out. The script's `learning_rate` must not blend with lrlog's.

    Attributes:
        series: What it has collected, by key.
        are_rows_consecutive: Whether the row counter has never skipped a number.
    """

    def __init__(self, tags: Tags, lrlog_names: set[str]) -> None:
        self.series: dict[str, ForeignSeries] = {}
        self.are_rows_consecutive = True
        self._tags = tags
        self._lrlog_names = lrlog_names
        self._last_row_number: float | None = None

    def add(self, row: HistoryRow, step_metrics: Mapping[str, str]) -> None:
        """Take the wanted values from a row."""
        if self._tags is None:
            return
        self._note_row_number(as_number(row.get(ROW_COUNTER)))
        for key in row:
            is_wanted = key in self._tags and key not in self._lrlog_names
            value = as_number(row[key]) if is_wanted else None
            if value is None:
                continue
            if key not in self.series:
                self.series[key] = ForeignSeries(key, _step_metric_of(key, step_metrics))
            self.series[key].add(value, row)

    def _note_row_number(self, number: float | None) -> None:
        previous = self._last_row_number
        if number is not None and previous is not None and number > previous + 1:
            self.are_rows_consecutive = False
        self._last_row_number = number


def settings_in(summary: HistoryRow) -> list[StoredSettings]:
    """Return the settings that lrlog has stored in a run's summary, in the order of writing."""
    stored = [json.loads(text) for key, text in summary.items() if key.startswith(layout.SETTINGS)]
    return sorted(stored, key=lambda settings: settings["time"])


def _tags_by_key(summary: HistoryRow) -> dict[str, str]:
    """Return the tag of each series that lrlog has defined."""
    return {
        key.removeprefix(layout.SERIES): tag
        for key, tag in summary.items()
        if key.startswith(layout.SERIES) and tag
    }


def _step_metric_of(key: str, step_metrics: Mapping[str, str]) -> str | None:
    """Return the step metric that was defined for `key` itself, or else for a pattern it fits."""
    if key in step_metrics:
        return step_metrics[key]
    for pattern, step_metric in step_metrics.items():
        if fnmatch.fnmatchcase(key, pattern):
            return step_metric
    return None


def _table_names(row: HistoryRow, prefix: str) -> list[str]:
    """Return the file names of the row's tables whose keys begin with `prefix`.

    The server describes a table with a dict. The reader of local files flattens that into the row.
    """
    names = []
    for key, value in row.items():
        if not key.startswith(prefix):
            continue
        if isinstance(value, dict):
            names.append(value["path"])
        elif key.endswith(f"{layout.TABLE_SUFFIX}.path"):
            names.append(value)
    return names
