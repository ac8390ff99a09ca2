"""A W&B run's history, from its file or from the server."""

import fnmatch
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lrlog.common.packages import require
from lrlog.integrations.wandb import layout, runs
from lrlog.points import Point, StoredSettings
from lrlog.readers.base import Readable

if TYPE_CHECKING:
    from typing_extensions import Self

HistoryRow = Mapping[str, Any]


class WandbRun(Readable):
    """The program's `run`, or one that is stored."""

    run: Any = None
    _stored: Path | str | None = None  # a run's file, or its path on the server

    def read(self, tags: Container[str] | None = None) -> Iterator[Point]:
        return (point for segment in self._segments() for point in segment.points(tags))

    def read_settings(self) -> Iterator[StoredSettings]:
        return (it for segment in self._segments() for it in settings_in(segment.summary))

    def read_plan(self) -> Iterator[Point]:
        return (point for segment in self._segments() for point in segment.plan())

    def run_address(self) -> str | None:
        stored = self._stored or (self.run and self.run.settings.sync_file)
        return f"{layout.SCHEME}{stored}" if stored else None

    @classmethod
    def at(cls, address: str) -> Sequence["Self"]:
        name = address.removeprefix(layout.SCHEME)
        path = Path(name).expanduser()
        is_online = name != address and name.count("/") == 2 and not path.exists()
        if not (stored := name if is_online else _run_file(path)):
            return []
        found = cls()
        found._stored = stored
        return [found]

    def _segments(self) -> Iterable["_Segment"]:
        stored = self._stored or (self.run and Path(self.run.settings.sync_file).resolve())
        if not stored:
            return ()
        return _on_disk(stored) if isinstance(stored, Path) else _online(stored)


class _Segment(NamedTuple):
    """Of a run's history. Each time that a run on disk is resumed, another begins."""

    rows: Iterable[HistoryRow]
    summary: HistoryRow
    axes: Mapping[str, str]  # the step metric of each name or pattern
    fetch: Callable[[str], Path]  # one of the run's files

    def points(self, tags: Container[str] | None) -> Iterator[Point]:
        ours = {key: tag for key, tag in _entries(self.summary, layout.SERIES) if tag}
        series = {key: tag for key, tag in ours.items() if tags is None or tag in tags}
        taken = {*ours, *ours.values()}
        # Once a shared run's charts are whole, its rows can only repeat them.
        settings = settings_in(self.summary)
        is_charted = bool(settings) and not any(it.get("gaps") for it in settings)
        for row in (row for row in self.rows if layout.COPY not in row):
            others = {key: key for key in row if tags is not None and key in tags}
            wanted = {key: key for key in others.keys() - taken} | series
            for key in sorted(wanted.keys() & row.keys()):
                defined = (a for name, a in self.axes.items() if fnmatch.fnmatchcase(key, name))
                axes = [layout.axis_of(key), layout.AXIS] if key in ours else [*defined]
                step = next(row[axis] for axis in [*axes, "_step"] if row.get(axis) is not None)
                if row[key] is not None and not (is_charted and layout.axis_of(key) in row):
                    yield Point(int(step), wanted[key], float(row[key]), row["_timestamp"], None)
            # A chart holds all points from its first on, and so replaces those that came before.
            parts = sorted(
                self._charted(row, layout.CURVE), key=lambda it: (it[0].wall_time, it[0])
            )
            yield from (p for part in parts for p in part if tags is None or p.tag in tags)

    def plan(self) -> list[Point]:
        overviews = [row for row in self.rows if any(it.startswith(layout.OVERVIEW) for it in row)]
        return [
            point._replace(tag=point.tag.removeprefix(layout.PLAN))
            for row in overviews[-1:]
            for part in self._charted(row, layout.OVERVIEW)
            for point in part
            if point.tag.startswith(layout.PLAN)
        ]

    def _charted(self, row: HistoryRow, prefix: str) -> Iterator[list[Point]]:
        for key, value in row.items():
            # The log file's reader flattens a row.
            is_table = isinstance(value, dict) or key.endswith("_table.path")
            if key.startswith(prefix) and is_table:
                table = self.fetch(value["path"] if isinstance(value, dict) else value)
                yield [
                    Point(step, tag, math.nan if rate is None else float(rate), time, epoch)
                    for step, tag, rate, time, epoch in json.loads(table.read_bytes())["data"]
                ]


def settings_in(summary: HistoryRow) -> list[StoredSettings]:
    found = [json.loads(text) for _, text in _entries(summary, layout.SETTINGS)]
    return sorted(found, key=lambda settings: settings["time"])


def _entries(summary: HistoryRow, prefix: str) -> Iterator[tuple[str, Any]]:
    return ((key.removeprefix(prefix), it) for key, it in summary.items() if key.startswith(prefix))


def _run_file(path: Path) -> Path | None:
    """Of a run's `.wandb` file or its folder; of the `wandb` folder or its parent, the latest."""
    patterns = "*.wandb", "*run-*/*.wandb", "wandb/*run-*/*.wandb"
    found = [file for it in patterns for file in path.glob(it)] if path.is_dir() else [path]
    files = [file for file in found if file.suffix == ".wandb" and file.is_file()]
    return max(files, key=_started).resolve() if files else None


def _on_disk(path: Path) -> Iterator[_Segment]:
    runs.need_version((0, 31), "reading a run's local files")
    # Each time that a run is resumed it gets a new folder, with a file of the same name.
    for file in sorted({path, *path.parent.parent.glob(f"*run-*/{path.name}")}, key=_started):
        summary: dict[str, Any] = {}
        axes = {}
        for record in _records(file):
            if record["type"] == "summary":
                summary |= record["summary"].get("update", {})
            elif record["type"] == "metric" and (axis := record["metric"].get("step_metric")):
                axes[record["metric"].get("name") or record["metric"]["glob_name"]] = axis
        rows = (r["history"].get("item", {}) for r in _records(file) if r["type"] == "history")
        yield _Segment(rows, summary, axes, (file.parent / "files").joinpath)


def _online(run_path: str) -> Iterator[_Segment]:
    """The run `entity/project/id` on W&B's server."""
    run = require("wandb").Api().run(run_path)
    with tempfile.TemporaryDirectory() as folder:

        def download(name: str) -> Path:
            run.file(name).download(folder, replace=True).close()
            return Path(folder, name)

        yield _Segment(run.scan_history(), dict(run.summary_metrics), _axes(run), download)


def _axes(run: Any) -> dict[str, str]:
    """The server keeps each `define_metric` in the config, by the numbers of its fields."""
    own = run.rawconfig.get("_wandb", {})
    metrics = own.get("value", own).get("m", [])
    return {
        it.get("1") or it["2"]: it.get("4") or metrics[it["5"] - 1]["1"]
        for it in metrics
        if it.keys() & {"4", "5"} and it.keys() & {"1", "2"}
    }


def _started(file: Path) -> tuple[str, float]:
    return file.parent.name.partition("run-")[2][:15], file.stat().st_mtime


def _records(file: Path) -> Iterator[HistoryRow]:
    """Through W&B's own reader of its log files, which is a command."""
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(file)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=file.parent
    ) as process:
        assert process.stdout is not None
        complaint = b""
        for line in process.stdout:
            if line.startswith(b"{"):
                yield json.loads(line)
            else:
                complaint = line
    if process.returncode:
        raise ValueError(f"W&B cannot read {file}: {complaint.decode(errors='replace').strip()}")
